"""YAML as lists, mappings and strings that remember their lines. An alias is shared, never expanded."""

import re
from typing import NamedTuple

import yaml

from hotshape.errors import InputError
from hotshape.workload import limits
from hotshape.workload.readers.log import CUT_OFF
from hotshape.workload.source import Source
from hotshape.workload.tally import Findings
from hotshape.workload.values import quoted

_FENCE = re.compile(r"(?m)^```.*")  # around YAML that was copied from an issue
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Node(NamedTuple):
    line: int
    text: str | None  # of a scalar, which stays text: YAML 1.1 would read the key N as false
    children: list["Node"]  # of a mapping, its keys and values in turn
    is_mapping: bool = False

    def scalar(self, name: str) -> str:
        if not self.text:
            raise ValueError(f"{quoted(name)} does not have one value")
        return self.text

    def pairs(self) -> list[tuple[str, "Node"]]:
        """Raises ValueError unless this is a small mapping. Keys brought in by `<<` give way to its own."""
        own, merged = {}, {}
        for key, value in self._own_pairs():
            if key in own:
                raise ValueError("a key is given twice")
            own[key] = value
        if base := own.pop("<<", None):
            merged = dict(base._own_pairs())
        return list((merged | own).items())

    def _own_pairs(self) -> list[tuple[str, "Node"]]:
        keys, values = self.children[:512:2], self.children[1:512:2]
        if not self.is_mapping or len(self.children) > 512 or not all(key.text for key in keys):
            raise ValueError("the record is not a mapping of up to 256 names")
        return [(key.text or "", value) for key, value in zip(keys, values, strict=True)]


class _InvalidYamlError(InputError):
    pass


def load(source: Source, findings: Findings) -> list[Node]:
    """Each document of the file. Raises InputError for one that is too large or not YAML."""
    text, open_line = "", None
    for block in source.blocks():
        text += _FENCE.sub("", block.text)
        open_line = block if block.unterminated else None
        if len(text) > limits.YAML_CHARACTERS:
            raise InputError(f"{findings.file} is larger than the limit of 8 MiB for YAML; split it.")
    try:
        return _documents(text, findings.file)
    except _InvalidYamlError:
        if open_line is None or open_line.first_line == 1:
            raise
    documents = _documents(text.removesuffix(open_line.text), findings.file)
    findings.skip(open_line.first_line, CUT_OFF)
    return documents


def _documents(text: str, file: str) -> list[Node]:
    open_nodes = [Node(0, None, [])]
    anchors: dict[str | None, Node] = {}
    line = 1
    try:
        for event in yaml.parse(text, _Loader):
            line = event.start_mark.line + 1 if event.start_mark else line
            if isinstance(event, yaml.CollectionEndEvent):
                open_nodes.pop()
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise InputError(f"{file}, line {line}: the alias has no anchor; mend it.")
                open_nodes[-1].children.append(anchors[event.anchor])
            elif isinstance(event, yaml.NodeEvent):
                scalar = event.value.strip() if isinstance(event, yaml.ScalarEvent) else None
                if scalar and len(scalar) > 4096:  # or each alias of it would cost its length
                    scalar = scalar[:4096] + "..."
                node = Node(line, scalar, [], isinstance(event, yaml.MappingStartEvent))
                open_nodes[-1].children.append(node)
                anchors[event.anchor] = node
                open_nodes += [node] if scalar is None else []
            if len(open_nodes) > limits.NESTING + 1:
                raise limits.too_deep(file, line)
    except (yaml.YAMLError, ValueError) as error:
        if "nesting depth" in str(error):  # libyaml looks ahead, and can reach its own limit first
            raise limits.too_deep(file, line) from None
        mark = getattr(error, "problem_mark", None)
        raise _InvalidYamlError(
            f"{file}, line {mark.line + 1 if mark else line}: the YAML is not valid; mend it."
        ) from None
    return open_nodes[0].children
