"""`tensile merge`: try each job's logic in a library of its own, and merge what is right and faster."""

import dataclasses
import functools
import hashlib
import random
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from hotshape.backends.amd import hardware
from hotshape.backends.amd.hipblaslt import tolerance
from hotshape.backends.amd.hipblaslt.output import ResultBlock
from hotshape.backends.amd.hipblaslt.program import Installation
from hotshape.backends.amd.hipblaslt.requests import Request
from hotshape.backends.amd.hipblaslt.runner import BenchRunner, open_runner
from hotshape.backends.amd.hipblaslt.variants import variants
from hotshape.backends.amd.tensile.architectures import part_name
from hotshape.backends.amd.tensile.checkout import Checkout
from hotshape.backends.amd.tensile.jobs import Job, JobState, find_jobs
from hotshape.backends.amd.tensile.logic import Logic, counterpart
from hotshape.backends.amd.tensile.memo import Memo
from hotshape.backends.amd.tensile.outputs import check_replaceable
from hotshape.backends.amd.tensile.problem_type import problem_from
from hotshape.engine.measure.statistics import PairedRounds, refusal
from hotshape.engine.workers.signals import termination_as_interrupt
from hotshape.errors import HotshapeError, InputError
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
    most_error: float | None = None  # a limit on the relative error, beside the one that rounding explains


class Judgement(msgspec.Struct, frozen=True):
    accepted: bool
    text: str
    failed: bool = False  # nothing could be found out, so a later run tries again


class Merged(NamedTuple):
    judgements: dict[str, Judgement]  # of each finished job
    folder: Path
    destination: Path  # where its files belong in the library's sources


def merge_folder(folder: Path, options: MergeOptions, notice: Callable[[str], None]) -> Merged:
    """The checkout is never changed."""
    if not 0 <= options.min_gain_percent <= 100:
        raise InputError(f"--min-gain is {options.min_gain_percent:g}, but it is a percentage from 0 to 100.")
    jobs, _ = find_jobs(folder)
    checkout, home = Checkout(options.hipblaslt), jobs[0].path.parent
    for name in ("TensileCreateLibrary", "TensileMergeLibrary"):
        checkout.command(name)  # so that a missing one shows before anything is timed
    with held(home), termination_as_interrupt():
        finished = [job for job in jobs if job.state() is JobState.COMPLETED]
        if not finished:
            raise InputError(f"No job in {home} has finished; run `tensile run` first.")
        if len(finished) < len(jobs):
            notice(f"Jobs that are unfinished or have changed are left out: {len(jobs) - len(finished)}.")
        runner = open_runner(str(checkout.root), options.device)
        gpu = runner.installation
        if options.logic and not options.logic.is_dir():
            raise InputError(
                f"There is no folder {options.logic}; give the logic to merge into with --logic."
            )
        base = (options.logic or checkout.logic_folder(part_name(gpu))).absolute()
        out = (options.out or home / "merged").absolute()
        if out.resolve() in (base.resolve(), home.resolve()):
            raise InputError(f"{out} holds the input; choose another folder with -o.")
        written = Memo(out / ".written.json", bool)
        # By content, so that a refused kernel does not get try after try until noise lets it through.
        memo, judgements = Memo(home / ".judgements.json", Judgement), {}
        for job in finished:
            logic = [hashlib.sha256(path.read_bytes()).hexdigest() for path in job.logic]
            limits = [options.min_gain_percent, *filter(None, [options.most_error])]
            key = digest([job.name, logic, gpu.revision, gpu.model, *limits])
            judgements[job.name] = judgement = memo.values.get(key) or _judge(job, checkout, runner, options)
            if not judgement.failed:
                memo.values[key] = judgement
                memo.save()
        with tempfile.TemporaryDirectory() as scratch:
            accepted = [job for job in finished if judgements[job.name].accepted]
            _publish(_merge(accepted, base, Path(scratch), checkout, gpu, notice), out, written)
    return Merged(judgements, out, base)


def _judge(job: Job, checkout: Checkout, runner: BenchRunner, options: MergeOptions) -> Judgement:
    """A logic file is taken whole or not at all, so each of its sizes must pass."""
    try:
        problems = _problems(job, runner)
        target = hardware.architecture(runner.installation.target)
        library = checkout.create_library(job.logic[0].parent, job.build / "test_library", target)
        tuned = {_LIBRARY_VARIABLE: str(library)}
        if fault := _fault(runner, problems, tuned, options.most_error):
            return Judgement(False, fault)
        return _race(runner, problems, tuned, options.min_gain_percent / 100)
    except HotshapeError as error:
        return Judgement(False, str(error).removesuffix("."), failed=True)


def _problems(job: Job, runner: BenchRunner) -> list[Problem]:
    try:
        searches = job.as_built().searches()
        problems = list(dict.fromkeys(problem_from(kind, s) for kind, _, sizes in searches for s in sizes))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise HotshapeError(f"its sizes cannot be read ({error})") from error
    reasons = [runner.obstacle(problem) for problem in problems]
    if not problems or any(reasons):
        raise HotshapeError(f"it cannot be checked: {next(filter(None, reasons), 'it has no Exact sizes')}")
    return problems


def _fault(
    runner: BenchRunner, problems: Sequence[Problem], tuned: dict[str, str], most_error: float | None
) -> str:
    """What the new kernels get wrong, if anything. In the library they serve each call of their size."""
    plain = [Request(Gemm(problem), verify=True, sample_us=0) for problem in problems]
    checked = [(p.label, p, block) for p, block in zip(problems, _blocks(runner, plain, tuned), strict=True)]
    others = {
        Request(Gemm(variant), verify=True, sample_us=0): f"{problem.label} with {change}"
        for problem in problems
        for change, variant in variants(problem).items()
    }
    for request, answer in runner.answers(list(others), tuned):
        if answer.outcome is Outcome.OK:
            checked.append((others[request], request.gemm.problem, answer.blocks[0]))
        elif answer.outcome is not Outcome.UNSUPPORTED:  # a call that it refuses stays with the stock kernel
            raise HotshapeError(f"{others[request]} fails in the new library: {answer.reason}")
    for label, problem, block in checked:
        if not (verification := tolerance.judge(problem, block)).passed:
            return f"{label} is wrong: {verification.reason}"
        if most_error is not None and (error := block.number("norm_error") / problem.batch) > most_error:
            return f"{label} is wrong: its norm_error is {error:.3g}, above --err_thr"
    return ""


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
    jobs: Sequence[Job],
    base: Path,
    scratch: Path,
    checkout: Checkout,
    gpu: Installation,
    notice: Callable[[str], None],
) -> dict[str, bytes]:
    """The changed and the new files, by name. The merge tool pairs files by name, so it gets renamed ones."""
    merged, incoming, step = (scratch / name for name in ("merged", "incoming", "step"))
    merged.mkdir()
    shipped = [Logic.read(path, whole=False) for path in sorted(base.glob("*.yaml"))] if jobs else []
    read_whole = functools.cache(Logic.read)
    target = hardware.architecture(gpu.target)
    results = [(job, path) for job in jobs for path in job.logic]
    for job, path in results:
        new, log = Logic.read(path), job.build / "merge.log"
        related = [read_whole(logic.path) for logic in shipped if logic.has_operation_of(new)]
        joined = counterpart(new, related)
        for rival in related:
            if rival is not joined and rival.sizes() & new.sizes():
                notice(f"{rival.path.name} also has {job.name}'s size, so some calls may keep that kernel.")
        name = joined.path.name if joined else path.name
        if joined:
            new.agree_with(joined)
            if not (merged / name).exists():
                shutil.copyfile(joined.path, merged / name)
        else:
            if (base / name).exists():  # for another problem type, so it must not be replaced
                name = f"{path.stem}_tuned.yaml"
            if part_name(gpu) != target:
                new.limit_to(target, gpu.compute_units)
        shutil.rmtree(incoming, ignore_errors=True)
        incoming.mkdir()
        new.write(incoming / name)
        command = [*checkout.command("TensileMergeLibrary"), "--no_eff", "--force_merge", "True"]
        checkout.run([*command, merged, incoming, step], log, scratch)
        if not (step / name).is_file():
            raise HotshapeError(f"Tensile's merge tool did not write {name}; see {log}.")
        (step / name).replace(merged / name)
    return {path.name: path.read_bytes() for path in merged.iterdir()}


def _publish(files: Mapping[str, bytes], out: Path, written: Memo[bool]) -> None:
    for name in files.keys() - written.values.keys():
        check_replaceable(out / name, None)
    make_folder(out)
    for name in written.values.keys() - files.keys():  # from an earlier merge, and no longer accepted
        (out / Path(name).name).unlink(missing_ok=True)
    written.values = dict.fromkeys(files, True)
    written.save()
    for name, content in files.items():
        write_whole(out / name, content)
