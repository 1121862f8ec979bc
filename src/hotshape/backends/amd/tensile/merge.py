"""`tensile merge`: try each job's logic in a library of its own, and merge what is right and faster."""

import dataclasses
import hashlib
import random
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec

from hotshape.backends.amd import hardware
from hotshape.backends.amd.hipblaslt import spelling, tolerance
from hotshape.backends.amd.hipblaslt.output import ResultBlock
from hotshape.backends.amd.hipblaslt.requests import Request
from hotshape.backends.amd.hipblaslt.runner import BenchRunner, open_runner
from hotshape.backends.amd.tensile.checkout import Checkout
from hotshape.backends.amd.tensile.jobs import Job, JobState, find_jobs
from hotshape.backends.amd.tensile.memo import Memo
from hotshape.backends.amd.tensile.outputs import check_replaceable
from hotshape.backends.amd.tensile.problem_type import problem_from
from hotshape.backends.amd.tensile.tiles import ARCHITECTURES
from hotshape.engine.measure.statistics import PairedRounds, refusal
from hotshape.engine.workers.signals import termination_as_interrupt
from hotshape.errors import HotshapeError, InputError, UnavailableError
from hotshape.records.problem import Problem
from hotshape.records.subject import Gemm
from hotshape.records.trial import Outcome
from hotshape.support.digests import digest
from hotshape.support.files import write_whole
from hotshape.support.folders import held, make_folder

_ROUNDS = 8
_LIBRARY_VARIABLE = "HIPBLASLT_TENSILE_LIBPATH"


@dataclasses.dataclass(frozen=True)
class MergeOptions:
    hipblaslt: Path | None = None
    out: Path | None = None  # None: `merged` beside the configs
    logic: Path | None = None  # what to merge into; None: the shipped logic for this GPU
    device: int = 0
    min_gain_percent: float = 3.0


class Judgement(msgspec.Struct, frozen=True):
    accepted: bool
    text: str
    failed: bool = False  # nothing could be found out, so a later run tries again


def merge_folder(
    folder: Path, options: MergeOptions, notice: Callable[[str], None]
) -> tuple[dict[str, Judgement], Path]:
    """Each finished job's judgement, and the folder of merged logic. The checkout is never changed."""
    if not 0 <= options.min_gain_percent <= 100:
        raise InputError(f"--min-gain is {options.min_gain_percent:g}, but it is a percentage from 0 to 100.")
    jobs, _ = find_jobs(folder)
    checkout, home = Checkout(options.hipblaslt), jobs[0].path.parent
    tools = {name: checkout.command(name) for name in ("TensileCreateLibrary", "TensileMergeLibrary")}
    with held(home), termination_as_interrupt():
        finished = [job for job in jobs if job.state() is JobState.COMPLETED]
        if not finished:
            raise InputError(f"No job in {home} has finished; run `tensile run` first.")
        if len(finished) < len(jobs):
            notice(f"Jobs that are unfinished or have changed are left out: {len(jobs) - len(finished)}.")
        runner = open_runner(str(checkout.root), options.device)
        architecture = hardware.architecture(runner.installation.target)
        base, out = (
            _base_logic(checkout, options.logic, architecture),
            (options.out or home / "merged").absolute(),
        )
        if out.resolve() in (base.resolve(), home.resolve()):
            raise InputError(f"{out} holds the input; choose another folder with -o.")
        written = Memo(out / ".written.json", bool)
        for name in {path.name for job in finished for path in job.logic} - written.values.keys():
            check_replaceable(out / name, None)
        # By content, so that a refused kernel does not get try after try until noise lets it through.
        memo, judgements = Memo(home / ".judgements.json", Judgement), {}
        for job in finished:
            logic = [hashlib.sha256(path.read_bytes()).hexdigest() for path in job.logic]
            found = runner.installation
            key = digest([job.name, logic, found.revision, found.model, options.min_gain_percent])
            judgement = memo.values.get(key) or _judge(
                job, checkout, tools["TensileCreateLibrary"], runner, options
            )
            judgements[job.name] = judgement
            if not judgement.failed:
                memo.values[key] = judgement
                memo.save()
        accepted = [job for job in finished if judgements[job.name].accepted]
        _merge(accepted, base, out, written, checkout, tools["TensileMergeLibrary"])
    return judgements, out


def _base_logic(checkout: Checkout, chosen: Path | None, architecture: str) -> Path:
    if not chosen and architecture not in ARCHITECTURES:
        raise UnavailableError(f"The place of {architecture}'s logic is not known; give it with --logic.")
    base = chosen or checkout.shipped_logic / ARCHITECTURES[architecture].logic_folder
    if not base.is_dir():
        raise InputError(f"There is no folder {base}; give the logic to merge into with --logic.")
    return base.absolute()


def _judge(
    job: Job, checkout: Checkout, create: list[str], runner: BenchRunner, options: MergeOptions
) -> Judgement:
    """A logic file is taken whole or not at all, so each of its sizes must pass."""
    library = job.build / "test_library"
    shutil.rmtree(library, ignore_errors=True)
    architecture = hardware.architecture(runner.installation.target)
    flags = ["--code-object-version", "5", "--library-format", "msgpack", "--architecture", architecture]
    try:
        problems = _problems(job, runner)
        checkout.run([*create, *flags, job.logic[0].parent, library, "HIP"], job.build / "test_library.log")
        tuned = {_LIBRARY_VARIABLE: str(library / "library")}
        checked = _blocks(runner, [Request(Gemm(p), verify=True, sample_us=0) for p in problems], tuned)
        for problem, block in zip(problems, checked, strict=True):
            if not (verification := tolerance.judge(problem, block)).passed:
                return Judgement(False, f"{problem.label} is wrong: {verification.reason}")
        return _race(runner, problems, tuned, options.min_gain_percent / 100)
    except HotshapeError as error:
        return Judgement(False, str(error).removesuffix("."), failed=True)


def _problems(job: Job, runner: BenchRunner) -> list[Problem]:
    try:
        problems = list(
            dict.fromkeys(problem_from(kind, s) for kind, _, sizes in job.searches() for s in sizes)
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise HotshapeError(f"its sizes cannot be read ({error})") from error
    reasons = [spelling.obstacle(problem, runner.installation.columns) for problem in problems]
    if not problems or any(reasons):
        raise HotshapeError(f"it cannot be checked: {next(filter(None, reasons), 'it has no Exact sizes')}")
    return problems


def _blocks(
    runner: BenchRunner, requests: Sequence[Request], environment: Mapping[str, str]
) -> list[ResultBlock]:
    answers = dict(runner.answers(requests, environment))
    for request, answer in answers.items():
        if answer.outcome is not Outcome.OK or not answer.blocks[0].us:
            library = "new" if environment else "stock"
            raise HotshapeError(
                f"{request.gemm.problem.label} fails in the {library} library: {answer.reason or 'no time'}"
            )
    return [answers[request].blocks[0] for request in requests]


def _race(
    runner: BenchRunner, problems: Sequence[Problem], tuned: dict[str, str], min_gain: float
) -> Judgement:
    """A process loads one library, so the two sides take turns as processes."""
    requests = [Request(Gemm(problem)) for problem in problems]
    paired = PairedRounds[Mapping[str, str]]({}, tuned, _ROUNDS, random.Random(0))
    rounds = [[_blocks(runner, requests, library) for library in order] for order in paired.orders]
    texts = []
    for place, problem in enumerate(problems):
        pairs = [(first[place], second[place]) for first, second in rounds]
        comparison = paired.compare([block.number("us") for block in pair] for pair in pairs)
        same = pairs[0][0].solution_name and pairs[0][0].solution_name == pairs[0][1].solution_name
        if reason := "it is the stock solution" if same else refusal(comparison, min_gain):
            return Judgement(False, f"{problem.label}: {reason}")
        low, high = comparison.speedup_ci
        texts.append(f"{problem.label}: {comparison.speedup:.3f}× ({low:.3f} to {high:.3f})")
    return Judgement(True, "; ".join(texts))


def _merge(
    jobs: Sequence[Job], base: Path, out: Path, written: Memo[bool], checkout: Checkout, merge: list[str]
) -> None:
    """One job at a time, since jobs of one type give their logic the same name."""
    make_folder(out)
    with tempfile.TemporaryDirectory() as scratch:
        merged, step = Path(scratch, "merged"), Path(scratch, "step")
        merged.mkdir()
        names = {path.name for job in jobs for path in job.logic}
        for name in names:
            if (base / name).is_file():
                shutil.copyfile(base / name, merged / name)
        for job in jobs:
            log = job.build / "merge.log"
            checkout.run(
                [*merge, "--no_eff", "--force_merge", "True", merged, job.logic[0].parent, step], log
            )
            for path in job.logic:
                if not (step / path.name).is_file():
                    raise HotshapeError(f"Tensile's merge tool did not write {path.name}; see {log}.")
                (step / path.name).replace(merged / path.name)
        for name in written.values.keys() - names:  # from an earlier merge, and no longer accepted
            (out / Path(name).name).unlink(missing_ok=True)
        written.values = dict.fromkeys(names, True)
        written.save()
        for name in names:
            write_whole(out / name, (merged / name).read_bytes())
