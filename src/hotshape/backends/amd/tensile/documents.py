"""The two kinds of config: the generator's list of sizes, and what TensileLite itself runs for one size."""

from collections.abc import Sequence
from typing import Any

import yaml

from hotshape.backends.amd import hardware
from hotshape.backends.amd.hipblaslt.requests import ROTATING_MIB
from hotshape.backends.amd.tensile import problem_type
from hotshape.backends.amd.tensile.architectures import Architecture
from hotshape.backends.amd.tensile.problem_type import ProblemType
from hotshape.backends.amd.tensile.search import fork_parameters
from hotshape.records.problem import Problem
from hotshape.records.subject import Gemm
from hotshape.records.task import Task

_SAMPLE_US = 2000
_RANDOM_INTEGERS, _SINES, _COSINES = 3, 12, 13  # TensileLite's kinds of test data
_BaseDumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class _Dumper(_BaseDumper):  # type: ignore[misc, valid-type]
    def ignore_aliases(self, data: Any) -> bool:
        """TensileLite changes some lists in place, so no two kernels may share one."""
        return True

    def mapping(self, keys: dict[Any, Any]) -> yaml.Node:
        """A line for each key, since AMD's scripts edit configs by the line; but one for a whole kernel."""
        one_line = "MatrixInstruction" in keys and len(keys) > 1
        node: yaml.Node = self.represent_mapping("tag:yaml.org,2002:map", keys, flow_style=one_line)
        return node


_Dumper.add_representer(dict, _Dumper.mapping)


def as_yaml(document: Any) -> str:
    text: str = yaml.dump(document, Dumper=_Dumper, default_flow_style=None, sort_keys=False, width=1000)
    return text


def exact_size(problem: Problem) -> list[int]:
    return [problem.m, problem.n, problem.batch, problem.k]


def generator_config(kind: ProblemType, problems: Sequence[Problem], architecture: Architecture) -> str:
    types = {"DataType": kind.data, "DestDataType": kind.destination, "ComputeDataType": kind.compute}
    sizes = [exact_size(problem) for problem in problems]
    return as_yaml(
        {"ARCH": architecture.name, "TRANSA": kind.trans_a, "TRANSB": kind.trans_b, **types, "Sizes": sizes}
    )


def tensile_config(
    problem: Problem, calls: int, architecture: Architecture, fnuz_letters: bool | None
) -> str:
    """The calls go in a comment, so that a new count changes the job's weight and not the job.

    With `fnuz_letters` None, fp8 is spelled as the workload has it.
    """
    fields = problem_type.section(problem)
    integers = problem.a_type == "i8"
    floor_us = hardware.roofline(architecture.target).floor_us(Task.of(Gemm(problem)))
    launches = max(10, min(200, round(_SAMPLE_US / floor_us)))
    final: list[dict[str, Any]] = [{"ProblemSizes": [{"Exact": exact_size(problem)}]}]
    if "UseBias" in fields:
        final.append(
            {"BiasTypeArgs": [fields["DestDataType"] if fields["DestDataType"] in ("H", "B") else "S"]}
        )
    search = {
        "InitialSolutionParameters": None,
        "BenchmarkCommonParameters": [{"KernelLanguage": ["Assembly"]}],
        "ForkParameters": [{name: values} for name, values in fork_parameters(problem, architecture).items()],
        "BenchmarkJoinParameters": None,
        "BenchmarkFinalParameters": final,
    }
    document: dict[str, Any] = {
        "GlobalParameters": {
            "Device": 0,
            "KernelTime": True,
            "NumWarmups": launches,
            "EnqueuesPerSync": launches,
            "NumElementsToValidate": 128,
            "ExitOnFails": 0,  # a wrong kernel cannot win, and need not cost the job its result
            "SleepPercent": 0,
            "UseEffLike": False,  # or some versions install a package, or wait for an answer
            # Small integers switch few bits, so the GPU would keep a higher clock than it does in use.
            "DataInitTypeA": _RANDOM_INTEGERS if integers else _SINES,
            "DataInitTypeB": _RANDOM_INTEGERS if integers else _COSINES,
            "DataInitTypeC": _RANDOM_INTEGERS if integers else _SINES,
            "DataInitTypeAlpha": 1,
            "DataInitTypeBeta": 0 if problem.beta_zero else 1,
            "RotatingBufferSize": ROTATING_MIB,
            "CSVExportWinner": True,
        },
        "BenchmarkProblems": [[fields, search]],
        "LibraryLogic": {
            "ScheduleName": architecture.schedule,
            "ArchitectureName": architecture.target,
            "DeviceNames": list(architecture.device_names),
            "LibraryType": "Equality",
        },
    }
    if fnuz_letters is not None:
        document = problem_type.respelled(document, fnuz_letters)
    return f"# calls: {calls}\n{as_yaml(document)}"
