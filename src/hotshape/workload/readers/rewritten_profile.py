"""AMD profile logs that a YAML library has rewritten: in block style, wrapped, or with aliases."""

import re

from hotshape.workload import yaml_tree
from hotshape.workload.readers.amd_profile import ProfileLines, profile_call
from hotshape.workload.readers.log import CUT_OFF
from hotshape.workload.source import Source
from hotshape.workload.tally import Findings

_LIST = re.compile(
    r"(?:[ \t]*(?:#.*|```.*|---[ \t]*|%.*)?\n)*+ *-[ \t]+(?:[&{]|(?P<block_style>[\"']?\w+[\"']?:))"
)
_NOT_ON_ONE_LINE = re.compile(r"- (?:&\w+\s|\*\w+\n|\{[^{}\n]*,\n +\w)")
_KEYS = [re.compile(rf"(?i)\b{key}[\"']? *:") for key in ("M", "K")]


def matches(head: str) -> bool:
    start = _LIST.match(head)
    rewritten = start and (start["block_style"] or _NOT_ON_ONE_LINE.search(head))
    return bool(rewritten) and all(key.search(head) for key in _KEYS)


def read(source: Source, findings: Findings) -> None:
    records = [record for document in yaml_tree.load(source, findings) for record in document.children]
    # What is left of a record in block style is still valid YAML.
    if source.unterminated and len(records) > 1 and len(records[-1].children) < len(records[-2].children):
        findings.skip(records.pop().line, CUT_OFF)
    for record in records:
        try:
            if call := profile_call([(key, value.scalar(key)) for key, value in record.pairs()], findings):
                findings.tally(ProfileLines.name).add(call)
        except ValueError as error:
            findings.skip(record.line, error)
