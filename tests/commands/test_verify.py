"""`verify` on every back end."""

import json
import math
import shutil

import pytest
from msgspec.structs import replace

from hotshape.backends.cpu import space
from hotshape.backends.replay.pool import VirtualPool
from hotshape.commands.verify import recheck, verify
from hotshape.commands.verify_checks import Checklist
from hotshape.engine.search.grid import Grid
from hotshape.errors import InputError
from hotshape.records.problem import Problem
from hotshape.records.result import Winner
from hotshape.store.result_files import read_results, write_results
from tests.backends.amd import support as amd
from tests.backends.cuda.machines import standin_machine
from tests.backends.source.support import write_tuner
from tests.engine.ranges.support import Gpu, layer, tune
from tests.report.made_up import GPU, row, save, table
from tests.support.cli import hotshape


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def verified(folder, *flags, env=None):
    """The exit status and the one result. The folder must be left as it was."""
    before = contents(folder)
    done = hotshape("verify", folder, "--json", *flags, env=env)
    assert done.stdout, done.stderr
    assert contents(folder) == before
    return done.returncode, json.loads(done.stdout)["results"][0]


def states(found):
    return [each["state"] for each in found["problems"]]


@pytest.fixture(scope="module")
def ranged(tmp_path_factory):
    """One range, from 129 to 256 tokens, whose ends and few more were measured."""
    folder = tmp_path_factory.mktemp("ranged")
    result = tune(layer(range(129, 257)), folder, Gpu())
    assert all(each.winner for each in result.problems)
    return folder, result


def again(ranged, gpu, *problems, deadline=math.inf):
    found = recheck(*ranged, VirtualPool([gpu]), problems, deadline, progress=False)
    return found, {int(each.label.split("x")[1]): each for each in found.problems}


def test_a_range_is_measured_again_where_it_was_measured(ranged):
    found, by_tokens = again(ranged, gpu := Gpu())
    assert found.holds
    assert len(by_tokens) == 128
    assert gpu.verified == {t for each in ranged[1].problems for t in each.token_range.measured}
    assert {t for t, each in by_tokens.items() if not each.interpolated} == gpu.verified
    assert found.speedup == pytest.approx(1 / 0.8, rel=0.01)


def test_a_winner_that_is_slower_at_one_end_fails_the_counts_next_to_it(ranged):
    *_, last_good, _ = ranged[1].problems[-1].token_range.measured
    found, by_tokens = again(ranged, Gpu(lambda tokens: 1.3 if tokens == 256 else 0.8))
    assert {t for t, each in by_tokens.items() if each.state == "slower"} == set(range(last_good + 1, 257))
    assert found.speedup < ranged[1].speedup


def test_a_winner_that_is_wrong_at_one_count_is_trusted_at_none_between(ranged):
    span = ranged[1].problems[-1].token_range
    _, by_tokens = again(ranged, Gpu(wrong=[256]))
    wrong = {t for t, each in by_tokens.items() if each.state == "wrong"}
    assert wrong == set(range(span.low, 257)) - set(span.measured[:-1])
    assert not any(by_tokens[t].speedup for t in wrong)


def test_a_winner_that_only_equals_the_default_does_not_hold(ranged):
    gpu = Gpu(lambda tokens: 1.0)
    gpu.noise = 0.0
    assert {each.state for each in again(ranged, gpu)[0].problems} == {"no_gain"}


def test_a_problem_that_is_named_is_measured_itself(ranged):
    chosen = next(each for each in ranged[1].problems if each.interpolated)
    found, by_tokens = again(ranged, gpu := Gpu(), chosen.key)
    assert gpu.verified == by_tokens.keys() == {chosen.problem["n"]}
    assert (found.holds, found.speedup) == (True, None)


def test_of_several_models_the_one_that_is_here_is_measured(ranged):
    result = replace(table([row(100, 9.0, 3.0)]), other_models=(ranged[1],))
    found, by_tokens = again((ranged[0], result), Gpu())
    assert (found.holds, len(by_tokens), found.differences) == (True, 128, {})
    assert "Made-up GPU are left out" in found.notices[0]


def test_what_the_budget_does_not_reach_does_not_pass(ranged):
    found, _ = again(ranged, Gpu(), deadline=0.0)
    assert {each.state for each in found.problems} == {"not_checked"}
    assert (found.holds, found.speedup) == (False, None)


def test_each_count_of_a_range_runs_the_stored_kernel_that_one_row_holds(ranged):
    def stored(each, **binary):
        return replace(each, winner=replace(each.winner, plan={"steps": [{"sha256": "abc", **binary}]}))

    *others, last = ranged[1].problems
    result = replace(ranged[1], problems=(*map(stored, others), stored(last, binary="cubin")))
    assert {check.plan["steps"][0]["binary"] for check in Checklist(result, ()).checks()} == {"cubin"}


def test_on_the_processor_a_stored_gain_is_not_believed(tmp_path):
    """The call through Python costs a winner several times this whole product."""
    problem = Problem.of(8, 2, 8, "f32", trans_a="T")
    family = space.families(problem)[0]
    grid = Grid(family.space)
    params = family.candidate(grid.configs(next(grid.walk()))[0]).values
    winner = Winner(family=family.name, params=params, plan={}, device="cpu:0", rounds=8)
    rows = [
        row(problem, 9.0, 3.0, winner=winner),
        *(row(Problem.of(9, 2, 8, "f32", lda=n), 9.0) for n in (9, 12)),
    ]
    save(tmp_path, table(rows, replace(GPU, id="cpu:0", backend="cpu")))
    names = (rows[0].label, rows[1].key, f"{rows[2].label} lda=12")  # the last as tables show it
    status, found = verified(tmp_path, *(f"--problem={name}" for name in names))
    assert (status, states(found)) == (1, ["slower", "default", "default"])
    assert found["problems"][0]["error"] < 1
    assert found["problems"][1]["default_us"] > 0
    assert found["differences"]["model"][0] == "Made-up GPU"


def test_on_cuda_a_range_holds_until_the_library_breaks_its_winner(tmp_path):
    standin = standin_machine()
    (tmp_path / "shapes.csv").write_text(
        "M,N,K\n" + "".join(f"{tokens},48,256\n" for tokens in range(33, 129))
    )
    options = ["--dtype", "bf16", "--out", tmp_path, "--budget", "10m", "--cover-tokens", "none"]
    done = standin.tune(tmp_path / "shapes.csv", *options)
    assert done.returncode == 0, done.stderr
    status, found = verified(tmp_path, env=standin.env)
    assert (status, states(found), found["differences"]) == (0, ["holds"] * 32, {})
    assert {each["interpolated"] for each in found["problems"]} == {True, False}
    assert [each["speedup"] for each in found["problems"]] == pytest.approx([1 / 0.7] * 32, rel=1e-3)

    upgraded = standin.env | {"STANDIN_FAULT": "short k", "STANDIN_VERSION": 130200}
    done = hotshape("verify", tmp_path, env=upgraded)
    assert done.returncode == 1
    assert "cublaslt 130100 → 130200" in done.stderr
    assert "hold on" in done.stdout and "0 of 32" in done.stdout and "Do not deploy" in done.stdout

    # What is measured is the stored plan, whatever the parameters beside it say.
    result = read_results(tmp_path)
    chosen = next(each for each in result.problems if each.winner)
    chosen.winner.plan["steps"][0]["algorithm"] |= {"split_k": 1, "reduction": 0}
    write_results(tmp_path, result)
    _, found = verified(tmp_path, "--problem", chosen.key, env=standin.env)
    assert found["problems"][0]["speedup"] == pytest.approx(1 / 0.9, rel=1e-3)


def test_on_amd_each_winner_meets_its_own_fate(tmp_path):
    bench = amd.Bench(tmp_path / "bin")
    _, problems = amd.tune(tmp_path, bench, "".join(amd.line(m) for m in (100, 200, 300, 400)))
    (index,) = {amd.winner(each) for each in problems.values()}
    amd.Bench(
        tmp_path / "bin",
        amd.rule({"M": 200}, errors={index: 0.5}),
        amd.rule({"M": 300}, crash=[index]),
        amd.rule({"M": 400}, times={100: 50, index: 60}),
    )
    done = hotshape("verify", tmp_path / "out", "--json")
    status, (found,) = done.returncode, json.loads(done.stdout)["results"]
    by_size = {each["label"].split()[1][:3]: each["state"] for each in found["problems"]}
    assert (status, by_size) == (1, {"100": "holds", "200": "wrong", "300": "failed", "400": "slower"})
    assert "retired: 1." in found["retired"]
    assert {each.problem["m"] for each in read_results(tmp_path / "out").problems if each.winner} == {
        100,
        300,
        400,
    }


def test_a_kernel_is_measured_with_its_tuner_as_that_is_now(kernel_output, tmp_path):
    status, found = verified(kernel_output)
    assert (status, states(found)) == (0, ["holds"])
    broken = write_tuner(tmp_path, body="wait_us(US); out[0] += US == 20;")
    copy = shutil.copytree(kernel_output, tmp_path / "copy")  # the wrong winner is retired
    assert [each.state for each in verify(copy, tuners=[broken])[0].problems] == ["wrong"]


def test_a_result_cannot_make_it_run_a_file_that_the_user_never_ran(kernel_output, tmp_path):
    folder = shutil.copytree(kernel_output / "twice", tmp_path / "sent")
    (tuner := folder / "tuning_twice.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    result = read_results(folder)
    write_results(
        folder, replace(result, devices=(replace(result.devices[0], details={"tuner": str(tuner)}),))
    )
    with pytest.raises(InputError, match="--tuner"):
        verify(folder)
    assert not (tmp_path / "ran").exists()


def test_bad_input_is_refused_before_anything_is_measured(tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        verify(tmp_path)
    save(tmp_path, table([row(100, 9.0, 3.0)], replace(GPU, versions={"workspace_bytes": "lots"})))
    for arguments, words in [
        ({"problems": ["x"]}, "no problem 'x'"),
        ({"budget": "0"}, "longer than zero"),
        ({}, "damaged"),
    ]:
        with pytest.raises(InputError, match=words):
            verify(tmp_path, **arguments)
