"""GEKO's lists of sizes, and AMD profile logs that a YAML library has spread over several lines."""

import re
from typing import TYPE_CHECKING

from hotshape.errors import InputError
from hotshape.workload import values
from hotshape.workload.readers.amd_profile import ProfileLines, profile_call
from hotshape.workload.readers.fields import call_from
from hotshape.workload.readers.log import CUT_OFF
from hotshape.workload.source import Source
from hotshape.workload.tally import Findings

if TYPE_CHECKING:
    from hotshape.workload.yaml_tree import Node

NAME = "GEKO size list"
_SIZE_LIST = [
    re.compile(rb"(?im)(?:^|[{,]) {0,16}[\"']?%b[\"']? *:" % key) for key in (b"Sizes", b"DataType")
]
# A list whose first record is in block style, has an anchor, or goes on in the next line.
_SPREAD_RECORD = re.compile(
    rb"(?:[ \t]*(?:#.*|---[ \t]*|%.*)?\n)*+ *-[ \t]+(?:&|[\"']?\w+[\"']?:|\{[^}\n]*\n +[^-\s])"
)
_PROFILE_KEYS = [re.compile(rb"(?i)\b%b[\"']? *:" % key) for key in (b"M", b"K", b"trans(?:pose)?_?A")]
_REQUIRED = {
    "transa": "trans_a",
    "transb": "trans_b",
    "datatype": "a_type",
    "destdatatype": "d_type",
    "computedatatype": "compute_type",
}
_UNSET = ("", "~", "null", "none", "false", "0")
_MIXED_TYPES = re.compile(r"([fb]8)([fb]8)(n?)")


def matches(head: bytes) -> bool:
    wanted = _PROFILE_KEYS if _SPREAD_RECORD.match(head) else _SIZE_LIST
    return all(key.search(head) for key in wanted)


def read(source: Source, findings: Findings) -> None:
    from hotshape.workload import yaml_tree  # PyYAML is slow to import

    findings.why_empty = "lists no GEMMs; add [M, N, batch, K] under Sizes, or give a profile log"
    for document in yaml_tree.load(source, findings):
        if document.is_mapping:
            _read_sizes(document, findings)
        else:
            _read_profile(document.children, findings, source.unterminated)


def _read_profile(records: list["Node"], findings: Findings, unterminated: bool) -> None:
    # What is left of a record in block style is still valid YAML.
    if unterminated and len(records) > 1 and len(records[-1].children) < len(records[-2].children):
        findings.skip(records.pop().line, CUT_OFF)
    for record in records:
        try:
            pairs = [(key, _scalar(key, value)) for key, value in record.pairs()]
            if call := profile_call(pairs, findings):
                findings.tally(ProfileLines.name).add(call)
        except ValueError as error:
            findings.skip(record.line, error)


def _read_sizes(document: "Node", findings: Findings) -> None:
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
            findings.tally(NAME).add(call_from(shared | {name: _scalar(name, node) for name, node in named}))
            findings.note("A list of sizes has no counts, so each size is taken as one call.")
        except ValueError as error:
            findings.skip(size.line, error)


def _shared_fields(settings: dict[str, "Node"]) -> dict[str, str]:
    if missing := [key for key in (*_REQUIRED, "sizes") if key not in settings]:
        raise ValueError(f"the key {missing[0]} is missing")
    if "size_option" in settings and settings["size_option"].text != "0":
        raise ValueError("SIZE_OPTION asks for a generated grid in place of Sizes")
    fields = {name: _scalar(key, settings[key]).lower() for key, name in _REQUIRED.items()}
    if mixed := _MIXED_TYPES.fullmatch(fields["a_type"]):
        fields.update(a_type=mixed[1] + mixed[3], b_type=mixed[2] + mixed[3])
    if fields["a_type"] == "x":
        fields["compute_type"] = "x"
    block_scales = {key: (node.text or "").lower() for key, node in settings.items() if key.startswith("mx")}
    return fields | {key: text for key, text in block_scales.items() if text not in _UNSET}


def _scalar(name: str, node: "Node") -> str:
    if not node.text:
        raise ValueError(f"{values.quoted(name)} does not have one value")
    return node.text
