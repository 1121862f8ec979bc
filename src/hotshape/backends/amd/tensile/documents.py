"""The two kinds of config: the generator's list of sizes, and what TensileLite itself runs for one size."""

from collections.abc import Sequence
from typing import Any

import yaml

from hotshape.backends.amd import hardware
from hotshape.backends.amd.hipblaslt.requests import ROTATING_MIB
from hotshape.backends.amd.tensile import problem_type, tiles
from hotshape.backends.amd.tensile.problem_type import ProblemType
from hotshape.backends.amd.tensile.tiles import Architecture
from hotshape.records.dtypes import size_bytes
from hotshape.records.problem import Problem
from hotshape.records.subject import Gemm
from hotshape.records.task import Task

_SAMPLE_US = 2000


class _Dumper(yaml.SafeDumper):
    """A line for each key, since AMD's scripts edit configs by the line."""


_Dumper.add_representer(
    dict, lambda dumper, keys: dumper.represent_mapping("tag:yaml.org,2002:map", keys, flow_style=False)
)


def as_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, default_flow_style=None, sort_keys=False, width=110)


def exact_size(problem: Problem) -> list[int]:
    return [problem.m, problem.n, problem.batch, problem.k]


def generator_config(kind: ProblemType, problems: Sequence[Problem], architecture: Architecture) -> str:
    types = {"DataType": kind.data, "DestDataType": kind.destination, "ComputeDataType": kind.compute}
    sizes = [exact_size(problem) for problem in problems]
    return as_yaml(
        {"ARCH": architecture.name, "TRANSA": kind.trans_a, "TRANSB": kind.trans_b, **types, "Sizes": sizes}
    )


def tensile_config(problem: Problem, calls: int, architecture: Architecture) -> str:
    """The calls go in a comment, so that a new count changes the job's weight and not the job."""
    fields = problem_type.section(problem)
    floor_us = hardware.roofline(architecture.name).floor_us(Task.of(Gemm(problem)))
    launches = max(10, min(200, round(_SAMPLE_US / floor_us)))
    final: list[dict[str, Any]] = [{"ProblemSizes": [{"Exact": exact_size(problem)}]}]
    if "UseBias" in fields:
        final.append(
            {"BiasTypeArgs": [fields["DestDataType"] if fields["DestDataType"] in ("H", "B") else "S"]}
        )
    search = {
        "InitialSolutionParameters": None,
        "BenchmarkCommonParameters": [{"KernelLanguage": ["Assembly"]}],
        "ForkParameters": [{name: values} for name, values in _forks(problem, architecture).items()],
        "BenchmarkJoinParameters": None,
        "BenchmarkFinalParameters": final,
    }
    document = {
        "GlobalParameters": {
            "Device": 0,
            "KernelTime": True,
            "NumWarmups": launches,
            "EnqueuesPerSync": launches,
            "NumElementsToValidate": 128,
            "DataInitTypeAlpha": 1,
            "DataInitTypeBeta": 0 if problem.beta_zero else 1,
            "RotatingBufferSize": ROTATING_MIB,
            "CSVExportWinner": True,
        },
        "BenchmarkProblems": [[fields, search]],
        "LibraryLogic": {
            "ScheduleName": architecture.schedule,
            "ArchitectureName": architecture.name,
            "DeviceNames": list(architecture.device_names),
            "LibraryType": "Equality",
        },
    }
    return f"# calls: {calls}\n{as_yaml(document)}"


def _forks(problem: Problem, architecture: Architecture) -> dict[str, list[Any]]:
    large_output = problem.m * problem.n >= 4e6
    group = []
    for tiling in tiles.tilings(problem, architecture):
        entry = {"MatrixInstruction": list(tiling.instruction), "GlobalSplitU": tiling.split}
        # Stream-K is another way to split k, so a kernel has one or the other.
        group.append(entry | ({"StreamK": 3 if tiling.split == 1 else 0} if architecture.stream_k else {}))
    # An operand that only one workgroup reads gains nothing from the cache.
    streamed = "A" if problem.n <= 64 < problem.m else "B" if problem.m <= 64 < problem.n else None
    large = problem.data_bytes > 2**20 * size_bytes(problem.a_type)
    return {
        "DepthU": tiles.depths(problem, architecture),
        "GlobalSplitUAlgorithm": ["MultipleBuffer"],
        "PrefetchGlobalRead": [2],
        "PrefetchLocalRead": [1],
        "ScheduleIterAlg": [3],
        "SourceSwap": [True],
        "1LDSBuffer": [0, 1],
        "WorkGroupMapping": [1] if streamed else [8, 16] if large_output else [1, 8],
        "StaggerU": [(32 if problem.trans_a + problem.trans_b == "NT" else 8) if large_output else 0],
        **({f"NonTemporal{streamed}": [0, 4]} if streamed and large else {}),
        **({"NonTemporalD": [4]} if large_output else {}),
        "Groups": [group],
    }
