"""rocPRIM's own form of header, whose TARGET and CONFIG comments are its database."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hotshape.backends.source.cases import type_bytes
from hotshape.backends.source.definition import NO_VALUE, Case, plain_type
from hotshape.backends.source.outputs.tuned_config import TunedConfig, check_names
from hotshape.errors import InputError

MARK = "// Written by `hotshape kernel export`."
_GENERATIONS = {
    "gfx803": "gcn3",
    "gfx90[06]": "gcn5",
    "gfx908": "cdna1",
    "gfx90a": "cdna2",
    "gfx94.": "cdna3",
    "gfx95.": "cdna4",
    "gfx101.": "rdna1",
    "gfx103.": "rdna2",
    "gfx11..": "rdna3",
    "gfx12..": "rdna4",
}
_PARAMETERS = ("block_size_x", "ipt")
_FLOATS = ("half", "bfloat16", "float", "double")
_MARGIN = 1.05  # by which an unconfirmed time must beat that of the shipped entry
_COMMENT = re.compile(r"//\s*(TARGET|CONFIG):(.*(?:\n\s*//(?!\s*(?:TARGET|CONFIG):).*)*)")
_INCLUDES = ("../../../config", "../../../type_traits", "../../config_types", "../device_config_helper")

Config = dict[str, Any]  # the types and the parameters


class Target(NamedTuple):
    gen: str
    arch: str
    gpu: str
    rep: str = "amdgcn"

    @property
    def code(self) -> str:
        return f"comp_target<gen::{self.gen}, target_arch::{self.arch}, gpu::{self.gpu}, rep::{self.rep}>"


_UNKNOWN = Target("unknown", "unknown", "generic")


def header(name: str, choices: Sequence[TunedConfig], earlier: Mapping[Path, str], gpu: str | None) -> str:
    """Entries of `earlier` headers stay, unless a winner has beaten them."""
    targets: dict[Target, dict[tuple[str, ...], Config]] = {}
    for path, text in earlier.items():
        for target, config in _read(path, text):
            configs = targets.setdefault(target, {})
            if config:
                configs[tuple(_types(config).values())] = config
    for choice in choices:
        if not choice.arch.startswith("gfx"):
            raise InputError(f"{choice.path} is for {choice.arch}, which rocPRIM lacks; use --format cpp.")
        if winner := choice.verdict.winner:
            config = _checked({**choice.verdict.types, **winner}, str(choice.path))
            configs = targets.setdefault(_target(choice, gpu), {})
            if _beats(choice, configs.get(key := tuple(_types(config).values()))):
                configs[key] = config
    # An unknown target that has entries of its own keeps them.
    if not targets.get(_UNKNOWN):
        targets.pop(_UNKNOWN, None)
    known = [config for configs in targets.values() for config in configs.values()]
    type_names = list(_types(known[0]) if known else choices[0].verdict.types)
    if any(list(_types(config)) != type_names for config in known):
        raise InputError(f"The entries for {name} do not all have the types {type_names}; export it anew.")
    return _text(name, type_names, {target: list(configs.values()) for target, configs in targets.items()})


def _text(name: str, type_names: list[str], targets: dict[Target, list[Config]]) -> str:
    short, guard = name.removeprefix("device_"), f"ROCPRIM_DEVICE_DETAIL_CONFIG_{name.upper()}_HPP_"
    types, ordered = ", ".join(type_names), sorted(targets, key=_number)
    lines = [f"{MARK}\n\n#ifndef {guard}\n#define {guard}\n"]
    lines += [*(f'#include "{path}.hpp"' for path in _INCLUDES), "\n#include <type_traits>\n"]
    lines += ["BEGIN_ROCPRIM_NAMESPACE\n\nnamespace detail\n{\n"]
    donor = next((target for target in ordered if target.gen != "gcn5"), None)
    everything = list(dict.fromkeys([*ordered, _UNKNOWN]))
    for target in everything:
        lines += [
            f"// TARGET: {dict(target._asdict())!r}",
            f"template<{', '.join(f'class {each}' for each in ('Target', *type_names))}>",
            f"constexpr auto {short}_config_picker()",
            f"    -> std::enable_if_t<std::is_same_v<Target, {target.code}>, {short}_config_params>\n{{",
        ]
        for config in targets.get(target, ()):
            tests = " && ".join(f"({test})" for test in _tests(config))
            numbers = ", ".join(str(config[parameter]) for parameter in _PARAMETERS)
            lines += [f"    // CONFIG: {config!r}", f"    if constexpr({tests or 'true'})\n    {{"]
            lines += [f"        return {short}_config_params{{{{{numbers}}}}};\n    }}"]
        if donor and target not in targets:
            lines.append(f"    return {short}_config_picker<{', '.join([donor.code, *type_names])}>();\n}}\n")
        else:
            lines.append(f"    return {short}_config_params_base<{types}>();\n}}\n")
    listed = ",\n".join(f"    {target.code}" for target in everything)
    lines += [f"using {short}_targets = comp_targets<\n{listed}>;\n", "} // namespace detail\n"]
    return "\n".join([*lines, "END_ROCPRIM_NAMESPACE\n", f"#endif // {guard}\n"])


def _tests(config: Config) -> Iterator[str]:
    """An entry serves a class of types: floats or not, from above half its size up to its size."""
    types = _types(config)
    for position, (name, spelling) in enumerate(types.items()):
        empty = f"std::is_same_v<{name}, rocprim::{NO_VALUE}>"
        if plain_type(spelling) == NO_VALUE:
            yield empty
            continue
        size, floating = type_bytes(Case(types=types), name), plain_type(spelling) in _FLOATS
        if position == 0:
            yield f"{'' if floating else '!'}rocprim::is_floating_point<{name}>::value"
        elif size == 1:
            yield f"!{empty}"  # which has one byte too
        if size > 1 and not (position == 0 and plain_type(spelling) == "half"):
            yield f"sizeof({name}) > {size // 2}"
        yield f"sizeof({name}) <= {size}"


def _types(config: Config) -> dict[str, str]:
    return {name: config[name] for name in sorted(config) if name.endswith("_type")}


def _checked(config: Config, where: str) -> Config:
    types = _types(config)
    if config.keys() - types.keys() != set(_PARAMETERS) or any(
        type(config[p]) is not int for p in _PARAMETERS
    ):
        raise InputError(
            f"{where}: rocPRIM's form takes the numbers block_size_x and ipt and types named *_type, "
            f"but this has {', '.join(config)}; use --format cpp."
        )
    for name, spelling in types.items():
        if plain_type(spelling) != NO_VALUE and not type_bytes(Case(types=types), name):
            raise InputError(f"{where}: the size of {spelling} is not known; use --format cpp.")
    return config


def _target(choice: TunedConfig, gpu: str | None) -> Target:
    generation = next((g for pattern, g in _GENERATIONS.items() if re.fullmatch(pattern, choice.arch)), None)
    return Target(generation or "unknown", choice.arch, gpu or choice.gpu or "generic")


def _beats(choice: TunedConfig, shipped: Config | None) -> bool:
    if not choice.times or not shipped:
        return True
    shipped_us = choice.times.get(tuple(shipped[name] for name in choice.verdict.winner or ()))
    return shipped_us is None or shipped_us > _MARGIN * min(choice.times.values())


def _number(target: Target) -> tuple[bool, int, Target]:
    return target == _UNKNOWN, len(target.arch), target._replace(gen="")


def _read(path: Path, text: str) -> Iterator[tuple[Target, Config]]:
    """A target first comes with no entry, and then with each that it has."""
    target = None
    for comment in _COMMENT.finditer(text):
        where = f"{path}, line {text.count(chr(10), 0, comment.start()) + 1}"
        try:
            joined = re.sub(r"\s*\n\s*//\s*", " ", comment[2]).replace("'", '"').strip()
            fields = json.JSONDecoder().raw_decode(joined)[0]
            if comment[1] == "TARGET":
                check_names(list(target := Target(**fields)), {})
                yield target, {}
            elif target:
                check_names([], _types(fields))
                yield target, _checked(fields, where)
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{where}: this {comment[1]} comment is damaged ({error}); mend it.") from error
    if target is None:
        raise InputError(f"{path} has no TARGET comment, so its entries would be lost; choose another place.")
