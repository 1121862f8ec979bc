"""A C++17 header that picks a configuration by architecture and type. Its ENTRY comments are its database."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from hotshape.backends.source.builtin.primitives import cub_code
from hotshape.backends.source.definition import NAME, NO_VALUE, plain_type
from hotshape.backends.source.outputs.tuned_config import TunedConfig, check_names
from hotshape.errors import InputError
from hotshape.records.space import Value

VERSION = 1
_MARK = re.compile(r"// (\w+): written by `hotshape kernel export`, format (\d{1,6})\.")
_KEYWORDS = ("bool", "char", "short", "int", "long", "float", "double")
_ENTRY = "// ENTRY: "
# What declares the types that are a vendor's own.
_CUDA_HEADERS = {"half": "cuda_fp16.h", "nv_bfloat16": "cuda_bf16.h"}
_HIP_HEADERS = {"half": "hip/hip_fp16.h"}


class HeaderEntry(msgspec.Struct, frozen=True):
    arch: str
    types: dict[str, str]
    language: str
    tuned: bool
    least_bytes: int
    params: dict[str, Value]
    default: dict[str, Value]


def header(name: str, choices: Sequence[TunedConfig], earlier: Mapping[Path, str]) -> str:
    """Entries of `earlier` headers stay, unless a choice is for the same architecture and types."""
    entries = [entry for path, text in earlier.items() for entry in _entries(name, path, text)]
    for choice in choices:
        d = choice.verdict
        tuned = d.winner is not None
        entries.append(
            HeaderEntry(
                choice.arch, d.types, d.language, tuned, d.least_bytes, d.winner or d.default, d.default
            )
        )
    type_names, default = list(entries[-1].types), entries[-1].default
    if odd := next((entry for entry in entries if list(entry.types) != type_names), None):
        raise InputError(
            f"{name} has other types on {odd.arch} than {type_names}; export it to a new header."
        )
    by_target = {(entry.arch, *entry.types.values()): entry for entry in entries}
    entries = [by_target[target] for target in sorted(by_target)]
    includes = {(macro, each) for macro, headers in map(_needs, entries) for each in headers}
    # Triton's types have no C++ counterpart, so they are tags.
    tags = {s for e in entries if e.language == "triton" for s in e.types.values() if s not in _KEYWORDS}
    calls = cub_code(name) if any(entry.language == "nvcc" for entry in entries) else ""
    lines = [
        f"// {name}: written by `hotshape kernel export`, format {VERSION}.",
        "// An update keeps the ENTRY comments and writes all else anew.",
        "#pragma once",
        "#include <cstdint>",
        *(f"#ifdef {macro}\n#include <{each}>\n#endif" for macro, each in sorted(includes)),
        *(["#ifdef __NVCC__", calls, "#endif"] if calls else []),
        "\nnamespace hotshape {\n",
        *(f"struct {tag};" for tag in sorted(filter(NAME.fullmatch, {NO_VALUE, *tags}))),
        "namespace arch {",
        *(f"struct {arch};" for arch in sorted({entry.arch for entry in entries})),
        "}\n",
        "// Any other architecture or type keeps the default.",
        f"template <{', '.join(f'class {each}' for each in ('Arch', *type_names))}>",
        f"struct {name}_config {_members(False, 0, default)}",
    ]
    for entry in entries:
        arguments = ", ".join([f"arch::{entry.arch}", *entry.types.values()])
        body = _members(entry.tuned, entry.least_bytes, entry.params)
        code = f"template <>\nstruct {name}_config<{arguments}> {body}"
        macro, headers = _needs(entry)
        if headers:
            code = f"#ifdef {macro}\n{code}\n#endif"
        lines += ["", _ENTRY + json.dumps(msgspec.to_builtins(entry)), code]
    return "\n".join([*lines, "", "}  // namespace hotshape", ""])


def is_ours(text: str) -> bool:
    return bool(_MARK.match(text))


def _needs(entry: HeaderEntry) -> tuple[str, list[str]]:
    """The compiler's macro and the headers, if its types need any: one header serves every vendor."""
    on_amd = entry.arch.startswith("gfx")
    known = _HIP_HEADERS if on_amd else _CUDA_HEADERS if entry.language != "triton" else {}
    headers = (
        "rocprim/types.hpp" if spelling.startswith("rocprim::") else known.get(plain_type(spelling))
        for spelling in entry.types.values()
    )
    return "__HIPCC__" if on_amd else "__CUDACC__", list(filter(None, headers))


def _members(tuned: bool, least_bytes: int, params: Mapping[str, Value]) -> str:
    members: dict[str, Value] = {"tuned": tuned, "least_bytes": least_bytes}
    for name, value in params.items():
        member = name
        while member in members or (member != name and member in params):  # the header's own names come first
            member += "_"
        members[member] = value
    lines = (f"    static constexpr auto {name} = {_literal(value)};\n" for name, value in members.items())
    return "{\n" + "".join(lines) + "};"


def _literal(value: Value) -> str:
    """JSON's escapes are not all C++'s, so any byte that could mean something is written in octal."""
    if not isinstance(value, str):
        return json.dumps(value)
    safe = (
        chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}"
        for b in value.encode(errors="replace")
    )
    return f'"{"".join(safe)}"'


def _entries(name: str, path: Path, text: str) -> Iterator[HeaderEntry]:
    if not (mark := _MARK.search(text)) or mark[1] != name:
        raise InputError(f"{path} is not a header that hotshape wrote for {name}; choose another place.")
    if int(mark[2]) > VERSION:
        raise InputError(f"{path} has format {mark[2]}, from a newer hotshape; upgrade to update it.")
    for number, line in enumerate(text.splitlines(), start=1):
        if line.startswith(_ENTRY):
            try:
                entry = msgspec.json.decode(line.removeprefix(_ENTRY), type=HeaderEntry)
                check_names([entry.arch, *entry.params, *entry.default], entry.types)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}; mend or delete that comment.") from error
            yield entry
