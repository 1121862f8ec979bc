"""The GPUs that configs are written for."""

from typing import NamedTuple

from hotshape.backends.amd import hardware
from hotshape.backends.amd.hipblaslt.program import Installation

Instruction = tuple[int, int, int, int]  # m, n, k and blocks
THIN: Instruction = (4, 4, 4, 16)


class Architecture(NamedTuple):
    target: str  # the compiler's name for it
    whole_units: int  # the compute units of the largest part
    compute_units: int
    chiplets: int
    lds_bytes: int  # for one workgroup
    wave_size: int
    schedule: str
    device_names: tuple[str, ...]
    instructions: dict[str, tuple[Instruction, ...]]  # by `Problem.arithmetic`

    @property
    def name(self) -> str:
        """As hipBLASLt names the folder of the part's logic."""
        whole = self.compute_units == self.whole_units
        return self.target if whole else f"{self.target}_{self.compute_units}cu"

    @property
    def stream_k(self) -> bool:
        return self.target == "gfx950"

    @property
    def tensor_mover(self) -> bool:
        """Whether a copy engine fills the LDS, so that the threads load nothing themselves."""
        return self.target == "gfx1250"


def _square(k: int) -> tuple[Instruction, ...]:
    return ((16, 16, k, 1),)


def _pair(k: int) -> tuple[Instruction, ...]:
    return (16, 16, k, 1), (32, 32, k // 2, 1)


_GFX942 = Architecture(
    target="gfx942",
    whole_units=304,
    compute_units=304,
    chiplets=8,
    lds_bytes=64 * 1024,
    wave_size=64,
    schedule="aquavanjaram",
    device_names=("Device 0049", "Device 0050"),
    instructions=dict.fromkeys(("f16", "bf16"), (*_pair(16), THIN))
    | {"f8": _pair(32), "i8": (*_pair(32), THIN), "tf32": _square(8), "f32": _pair(4), "f64": _square(4)},
)
_GFX950 = Architecture(
    target="gfx950",
    whole_units=256,
    compute_units=256,
    chiplets=8,
    lds_bytes=160 * 1024,
    wave_size=64,
    schedule="gfx950",
    device_names=("Device 75a0",),
    instructions=dict.fromkeys(("f16", "bf16", "tf32"), _pair(32))
    | {"f8": _pair(128), "i8": _pair(64), "f32": _pair(4), "f64": _square(4)},
)
_GFX1250 = Architecture(
    target="gfx1250",
    whole_units=256,
    compute_units=256,
    chiplets=8,
    lds_bytes=320 * 1024,
    wave_size=32,
    schedule="gfx1250",
    device_names=("Device 73f0",),
    instructions=dict.fromkeys(("f16", "bf16", "tf32"), _square(32))
    | {"f8": _square(128), "f32": _square(4)},
)
_SMALLER = (  # each with the chiplets by compute units
    (_GFX942, {228: 6, 80: 4, 64: 4, 38: 1, 20: 1}),
    (_GFX950, {128: 4}),
    (_GFX1250._replace(device_names=("Device 75c7",)), {192: 6, 96: 3}),
)
ARCHITECTURES = {part.name: part for part in (_GFX942, _GFX950, _GFX1250)} | {
    f"{whole.target}_{units}cu": whole._replace(compute_units=units, chiplets=chiplets)
    for whole, parts in _SMALLER
    for units, chiplets in parts.items()
}


def part_name(gpu: Installation) -> str:
    """Such as gfx942_80cu. Without a count of compute units, the whole part is assumed."""
    target = hardware.architecture(gpu.target)
    if target not in ARCHITECTURES or not gpu.compute_units:
        return target
    return ARCHITECTURES[target]._replace(compute_units=gpu.compute_units).name
