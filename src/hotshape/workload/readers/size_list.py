"""GEKO's lists of sizes: a YAML file with one set of types and transposes, and `[M, N, batch, K]` rows."""

import re

from hotshape.errors import InputError
from hotshape.workload import yaml_tree
from hotshape.workload.readers.fields import call_from
from hotshape.workload.source import Source
from hotshape.workload.tally import Findings

NAME = "GEKO size list"
_KEYS = [re.compile(rf"(?im)(?:^|[{{,]) {{0,16}}[\"']?{key}[\"']? *:") for key in ("Sizes", "DataType")]
_REQUIRED = {
    "transa": "trans_a",
    "transb": "trans_b",
    "datatype": "a_type",
    "destdatatype": "d_type",
    "computedatatype": "compute_type",
}
_UNSET = ("", "~", "null", "none", "false", "0")
_MIXED_TYPES = re.compile(r"([fb]8)([fb]8)(n?)")


def matches(head: str) -> bool:
    return "datatype" in head.lower() and all(key.search(head) for key in _KEYS)


def read(source: Source, findings: Findings) -> None:
    findings.why_empty = "lists no GEMMs; add [M, N, batch, K] under Sizes"
    for document in yaml_tree.load(source, findings):
        _read_sizes(document, findings)


def _read_sizes(document: yaml_tree.Node, findings: Findings) -> None:
    try:
        settings = {key.lower(): value for key, value in document.pairs()}
        shared = _shared_fields(settings)
    except ValueError as error:
        raise InputError(
            f"{findings.file}, line {document.line}: {error}; mend this list of sizes."
        ) from None
    for size in settings["sizes"].children:
        try:
            if len(size.children) != 4 or size.is_mapping:
                raise ValueError("a size must be [M, N, batch, K]")
            named = zip(("m", "n", "batch", "k"), size.children, strict=True)
            findings.tally(NAME).add(call_from(shared | {name: node.scalar(name) for name, node in named}))
            findings.note("A list of sizes has no counts, so each size is taken as one call.")
        except ValueError as error:
            findings.skip(size.line, error)


def _shared_fields(settings: dict[str, yaml_tree.Node]) -> dict[str, str]:
    if missing := [key for key in (*_REQUIRED, "sizes") if key not in settings]:
        raise ValueError(f"the key {missing[0]} is missing")
    if "size_option" in settings and settings["size_option"].text != "0":
        raise ValueError("SIZE_OPTION asks for a generated grid in place of Sizes")
    fields = {name: settings[key].scalar(key).lower() for key, name in _REQUIRED.items()}
    if mixed := _MIXED_TYPES.fullmatch(fields["a_type"]):
        fields.update(a_type=mixed[1] + mixed[3], b_type=mixed[2] + mixed[3])
    if fields["a_type"] == "x":
        fields["compute_type"] = "x"
    block_scales = {key: (node.text or "").lower() for key, node in settings.items() if key.startswith("mx")}
    return fields | {key: text for key, text in block_scales.items() if text not in _UNSET}
