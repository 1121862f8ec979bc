"""What one build of the bench accepts, and its names for the FP8 types."""

import re
from typing import NamedTuple

from hotshape.backends.amd.hipblaslt.spelling import BLOCK_SCALES, INPUT_ONLY_TYPES, Fields
from hotshape.records.problem import Problem

_ROCM_7 = 100000  # as the banner prints hipBLASLt 1.0.0
_OUTPUT_SCALES = ("scaleC", "scaleD")
_MX_BLOCKS = {"scaleA": (32, 1), "scaleB": (1, 32)}  # rows and columns: 32 along k


class Dialect(NamedTuple):
    version: str
    target: str
    usage: str = ""  # what --help prints; without it, the version alone decides the spelling
    yaml_failure: str = ""  # why --yaml does not work, if it does not

    def obstacle(self, problem: Problem) -> str | None:
        """The bench cannot be left to say: it takes a scale code that it does not know for no scaling."""
        codes = re.findall(r"(\d+) =", self._help("scaleA"))
        needs = {
            f"the activation {problem.activation}": problem.activation in ("swish", "clamp")
            and problem.activation not in self._help("activation_type"),
            **{
                f"the scale code {scale}": scale in BLOCK_SCALES and scale not in codes
                for scale in (problem.scale_a, problem.scale_b)
            },
            # They came with block scales, and no help text lists them.
            **{
                f"the type {dtype}": dtype in INPUT_ONLY_TYPES and "3" not in codes
                for dtype in (problem.a_type, problem.b_type)
            },
            "FNUZ types on this GPU": "fnuz" in problem.a_type + problem.b_type + problem.d_type
            and not (self._names_fnuz or self._gpu_has_fnuz),
            "scales of C and D, except by --yaml": (problem.scale_c or problem.scale_d)
            and bool(self.yaml_failure)
            and not self._scales_outputs,
        }
        lacking = next((what for what, is_lacking in needs.items() if is_lacking), None)
        return lacking and f"this hipblaslt-bench does not take {lacking}"

    def entry(self, fields: Fields) -> Fields:
        """For YAML, where ROCm 6's f8_r is always FNUZ."""
        ocp = "" if self._names_fnuz or self._gpu_has_fnuz else "_ocp"
        return {
            name: re.sub(r"^(b?f8)_r$", rf"\1{ocp}_r", self._type(value)) if isinstance(value, str) else value
            for name, value in fields.items()
        } | self._block_sizes(fields)

    def options(self, fields: Fields) -> Fields:
        """For the command line, which in ROCm 6 cannot scale C or D."""
        return {
            name: self._type(value) if isinstance(value, str) else value
            for name, value in fields.items()
            if name not in _OUTPUT_SCALES or self._scales_outputs
        }

    def row(self, cells: dict[str, str]) -> dict[str, str]:
        """For the override file. Some builds print f8_r for FNUZ, but read it back as the other encoding."""
        return {name: self._type(cell) if name.endswith("_type") else cell for name, cell in cells.items()}

    def _block_sizes(self, fields: Fields) -> Fields:
        """For builds whose code 3 means any block. Their command line assumes MX's, but YAML need not."""
        sizes: Fields = {}
        for scale, (rows, columns) in _MX_BLOCKS.items():
            if fields.get(scale) == 3 and self._help(f"{scale}BlockRowSize"):
                sizes |= {f"{scale}BlockRowSize": rows, f"{scale}BlockColSize": columns}
        return sizes

    def _type(self, word: str) -> str:
        """A log may say f8_r for either encoding, and means the one that the GPU has."""
        if not self._names_fnuz:
            return word.replace("_fnuz", "")
        return re.sub(r"^(b?f8)_r$", r"\1_fnuz_r", word) if self._gpu_has_fnuz else word

    def _help(self, option: str) -> str:
        return match[0] if (match := re.search(rf"^\s*--{option} .*", self.usage, re.MULTILINE)) else ""

    @property
    def _is_rocm_7(self) -> bool:
        return self.version.isdecimal() and int(self.version) >= _ROCM_7

    @property
    def _scales_outputs(self) -> bool:
        return bool(self._help("scaleC")) if self.usage else self._is_rocm_7

    @property
    def _names_fnuz(self) -> bool:
        return self._is_rocm_7 or "f8_fnuz_r" in self.usage

    @property
    def _gpu_has_fnuz(self) -> bool:
        return self.target.startswith("gfx94")
