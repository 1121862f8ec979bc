"""grouped.cu through the tuner's own check: emulated on the processor, and on a GPU where there is one."""

import functools
import itertools

import pytest

from hotshape.backends.cuda.device.libraries import find_library
from hotshape.backends.cuda.device.nvrtc import Nvrtc
from hotshape.backends.cuda.grouped.family import GroupedFamily
from hotshape.records.device import Roofline
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.task import Task
from tests.backends.cuda.grouped.support import FORMS, HOPPER, grouped

pytest.importorskip("torch")
H100 = 132, Roofline(3e12, {"bf16": 8e14, "f8": 1.6e15}, 1.5)
USUAL = {"resident": 1, "stages": 3, "claims": 0, "evicts": 1, "fetch_bytes": 256, "band": 2}


@functools.cache
def backend(real):
    from hotshape.backends.cuda.grouped.backend import GroupedBackend
    from tests.backends.cuda.grouped.emulation import open_backend

    return (GroupedBackend if real else open_backend)("cuda:0", nvrtc=str(find_library("nvrtc", 13)))


def opened(real, form, sizes):
    import torch

    return backend(real).open(Task.of(grouped(form, *sizes, version=str(torch.__version__))), None)


def faults(cublaslt, real, cases, with_default=True):
    """A scenario."""
    found = []
    for form, sizes, choice in cases:
        bench = opened(real, form, sizes)
        for candidate in [Candidate.of("grouped", USUAL | choice)] + [DEFAULT] * with_default:
            bench.build(candidate)
            if not (verification := bench.verify(candidate)).passed:
                found.append([form, sizes, candidate.label, verification.reason])
    return found


def test_ragged_sizes_are_right_for_every_routing(machine):
    cases = [
        (
            "forward",
            (7, 72, 136, 70, 16),
            {"tile_m": 64, "tile_n": 8, "resident": 2, "stages": 2},
        ),
        ("forward", (40, 72, 24, 1023, 0), {"tile_m": 64, "tile_n": 8, "claims": 1}),
        ("gradient", (600, 136, 72, 5, 8), {"tile_m": 128, "tile_n": 256, "stages": 4, "claims": 1}),
        ("fp8", (90, 144, 272, 3, 16), {"tile_m": 128, "tile_n": 32}),
        ("fast fp8", (110, 272, 144, 4, 0), {"tile_m": 256, "tile_n": 48}),
    ]
    assert machine._replace(env=machine.env | HOPPER).scenario(faults, real=machine.real, cases=cases) == []


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS)
def test_every_tile_is_right(gpu, form):
    cases = [
        (form, sizes, tile | {"claims": number % 2})
        for sizes in ((rows, 1040, 1168, 37, 16) for rows in (5, 13, 30, 200, 3001))
        for number, tile in enumerate(GroupedFamily(grouped(form, *sizes), *H100).tiles())
    ]
    assert gpu.scenario(faults, real=True, cases=cases, with_default=False) == []


def timed_with(cublaslt, slow, slow_us):
    """A scenario: what screening says of a kernel that loses only where the largest group has `slow` rows."""
    import msgspec
    import torch

    from hotshape.backends.cuda.grouped import bench as module
    from hotshape.records.trial import CandidateError

    spent, routings = [], ((100, 100, 100), (110, 100, 90), (120, 100, 80))

    def taking(us):
        return lambda call: spent.append(us(int(call.offsets.diff(prepend=torch.zeros(1)).max())))

    def cold(work, launches, slot):
        spent.clear()
        for number in range(launches):
            work.check(work.launch(None, number))
        return sum(spent) / launches

    gemm = grouped("forward", 300, 64, 64, 4, version=str(torch.__version__))
    own = backend(False)
    own._resources.timer.cold, own._resources.timer.once = cold, lambda work: 1.0
    own._resources = own._resources._replace(roofline=Roofline(1e6, {"bf16": 1e12}, 1.5))  # a long call
    module.pytorchs = taking(lambda most: 100)
    module.GroupedKernel = lambda *_: taking(lambda most: slow_us if most == slow else 80)
    bench = own.open(Task.of(msgspec.structs.replace(gemm, routings=routings)), None)
    bench.build(candidate := Candidate.of("grouped", USUAL | {"tile_m": 64, "tile_n": 8}))
    try:
        return bench.time(candidate, 1, 0, "cold")
    except CandidateError as error:
        return str(error)


@pytest.mark.parametrize(
    ("slow", "slow_us", "found"),
    [
        (75, 110, "it loses on even routing"),
        (160, 110, "it loses on very uneven routing"),
        (160, 101, "it loses on very uneven routing"),
        (160, 99, 80),
        (120, 110, 90),
    ],
)
def test_screening_sees_every_routing(standin, slow, slow_us, found):
    machine = standin._replace(env=standin.env | HOPPER)
    assert machine.scenario(timed_with, slow=slow, slow_us=slow_us) == found


def spoilt(cublaslt, changes):
    """A scenario: what the check says of kernels with these mistakes."""
    from hotshape.backends.cuda.device import binaries

    text, reasons = binaries._text, []
    for right, wrong in changes:
        binaries._text = lambda path: text(path).replace(right, wrong)  # noqa: B023
        backend.cache_clear()  # with its builds
        bench = opened(False, "forward", (12, 64, 64, 6))
        bench.build(candidate := Candidate.of("grouped", USUAL | {"tile_m": 64, "tile_n": 8}))
        reasons.append(bench.verify(candidate).reason)
    return reasons


def test_the_check_finds_faults_that_the_usual_routing_hides(standin):
    changes = [
        ("min(max(ends[i], 0), q.rows)", "threadIdx.x + 1 == q.groups ? q.rows : ends[i]"),
        ("start + col, group", "start, group"),
    ]
    assert standin._replace(env=standin.env | HOPPER).scenario(spoilt, changes=changes) == [
        "it writes outside its groups' rows on small integers, with only empty groups",
        "it is wrong on small integers, with all rows in the first group",
    ]


@pytest.mark.parametrize("form", ["gradient", "fp8"])
def test_every_size_is_offered_launches_that_fit(form):
    for rows, groups in itertools.product((1, 9, 65, 40000), (1, 1023)):
        family = GroupedFamily(grouped(form, rows, 1536, 2048, groups), *H100)
        steps = [family.step(candidate.values) for candidate in family.offer()[1]]
        assert steps and all(s["resident"] * (s["shared_bytes"] + 1024) <= 228 * 1024 for s in steps)


@pytest.mark.parametrize("form", FORMS)
def test_it_compiles_for_hopper(form):
    path = find_library("nvrtc", 13) or pytest.skip("NVRTC is not installed")
    recipe = GroupedFamily(grouped(form, 8, 64, 64, 4), *H100).recipe({"tile_m": 128, "tile_n": 16})
    assert b"hotshape_grouped_gemm" in Nvrtc(path).cubin(recipe.source, "sm_90a")
