"""What a shell does to a script before a bench sees it: comments go, and variables get their values."""

import re
from collections import Counter

from hotshape.workload.source import Block

REMEDY = "`bash -x` prints a script's lines as they run"
# `#12 3.4 ` starts each line of a Docker build, and `step # 3` is a count.
_COMMENT = re.compile(r"#(?:(?<![^\n]#)(?!\d+ \d+\.\d)|(?<=[ \t]#)(?! ?\d)).*")
# The comments of batch files and of C, and the shell's ways to put a block of lines aside.
_OTHER_COMMENT = re.compile(
    r"""(?m)^[ \t]*+(?:(?:(?i:@?rem) |::|//).*"""
    r"""|: +'[^']*'|(?:: *)?<<-? *["']?(\w+)["']?\n(?:.*\n){0,2000}?\t*\1$)"""
)
_ASSIGNMENT = re.compile(
    r"""(?m)^(?:export +)?(\w+)=(?:"([^"`\\\n]*)"|'([^'\n]*)'|([^\s"'`\\;()]*))[ \t]*$"""
)
# An assignment of any kind, a loop's variable, or one that is read.
_CHANGE = re.compile(r"(?<![\w$-])(\w++)(?: ?[-+*/]?=|\+\+|--| in\b)|\bread (?:-\w+ )*(\w[\w ]*)")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_LONGEST_VALUE = 300
_COMMAND = re.compile(
    r"(?m)^(?<!\\\n)(?P<before>.{0,200}?)(?P<variable>\$(?:\w++|[@*]|\{[^}\s]{1,200}\}|\(\w++\)))"
    r"""(?P<arguments>["']?[ \t]+(?:\\\n\s*)?-.*(?:(?<=\\)\n.*)*)"""
)
_BEFORE_AN_ARGUMENT = re.compile(r"""(?i)(?:\s--?[a-z]\w*|-bench\b.*) +["']?$""")
_PROGRAMS = {
    "rocblas-bench": re.compile(r"(?i)rocblas|--transposeA\b|(?:-f|--function) +gemm"),
    "hipblaslt-bench": re.compile(r"(?i)hipblaslt|--transA\b|--api_method\b"),
}


def without_comments(block: Block) -> tuple[Block, str]:
    """The block with its lines in place, and the comments."""
    comments: list[str] = []

    def blank(comment: re.Match[str]) -> str:
        comments.append(comment[0])
        return "\n" * comment[0].count("\n")

    text = _COMMENT.sub(blank, block.text) if "#" in block.text else block.text
    if block.first_line == 1 or block.unterminated:  # which spares large logs the search
        text = _OTHER_COMMENT.sub(blank, text)
    return Block(text, block.first_line, block.unterminated), "\n".join(comments)


class Variables:
    """Those that a script sets once, outside any loop or branch. Others stay as they are written."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def expand(self, block: Block) -> Block:
        if block.first_line == 1:  # a script fits in its first block, which spares large logs the search
            self._learn(block.text)
        if "$" not in block.text:
            return block
        text = _VARIABLE.sub(lambda use: self._values.get(use[1] or use[2], use[0]), block.text)
        return Block(_COMMAND.sub(_with_program, text), block.first_line, block.unterminated)

    def _learn(self, text: str) -> None:
        values = {found[1]: "".join(found.groups("")[1:]) for found in _ASSIGNMENT.finditer(text)}
        if values:
            changes = Counter(
                name for one, several in _CHANGE.findall(text) for name in [one, *several.split()]
            )
            self._values = {
                name: value
                for name, value in values.items()
                if changes[name] == 1 and len(value) <= _LONGEST_VALUE
            }


def _with_program(command: re.Match[str]) -> str:
    """A variable that starts a command stands for the bench that its name or its flags point to."""
    before, variable, arguments = command.groups()
    if not _BEFORE_AN_ARGUMENT.search(before):
        variable = next(
            (name for name, sign in _PROGRAMS.items() if sign.search(variable + arguments)), variable
        )
    return before + variable + arguments
