"""What is known of AMD GPUs without the bench: the driver's list of them, and their published rates."""

import os
from pathlib import Path

from hotshape.records.device import Roofline

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")


def _roofline(terabytes: float, **teraflops: float) -> Roofline:
    rates = {"bf16": teraflops["f16"], "i8": teraflops["f8"], **teraflops}
    return Roofline(terabytes * 1e12, {name: rate * 1e12 for name, rate in rates.items()}, launch_us=2.0)


# The fastest part of each architecture: one die of the MI250X, the MI325X and the MI355X.
_ROOFLINES = {
    "gfx90a": _roofline(1.64, f16=192, f8=192, tf32=48, f32=48, f64=48),
    "gfx942": _roofline(6.0, f16=1307, f8=2615, tf32=654, f32=163, f64=163),
    "gfx950": _roofline(8.0, f16=2517, f8=5033, f4e2m1=10066, tf32=839, f32=157, f64=79),
}


def architecture(target: str) -> str:
    """gfx942 for gfx942:sramecc+:xnack-."""
    return target.partition(":")[0]


def roofline(target: str) -> Roofline:
    """The fastest one for an unknown GPU, since a floor may be too low but not too high."""
    return _ROOFLINES.get(architecture(target), _ROOFLINES["gfx950"])


def physical_number(number: int) -> str:
    """The number, or the UUID, under which every process of the machine knows this process's GPU `number`."""
    name = str(number)
    for variable in (
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
    ):  # HIP chooses among those that ROCr shows
        visible = os.environ.get(variable, "").split(",")
        if name.isdecimal() and int(name) < len(visible):
            name = visible[int(name)].strip() or name
    return name


def installed_architectures() -> list[str]:
    """One for each GPU that the driver offers this process."""
    found = []
    for path in sorted(TOPOLOGY.glob("*/properties")):
        try:
            properties = dict(line.split() for line in path.read_text(encoding="utf-8").splitlines())
            version = int(properties["gfx_target_version"])  # 90402 is gfx942, and 0 a processor
        except (OSError, ValueError, KeyError):  # a container may not read the nodes that it was not given
            continue
        if version:
            found.append(f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}")
    return found
