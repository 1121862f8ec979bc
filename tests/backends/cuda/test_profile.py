"""What `capture` makes of a program's GPU time, through the real profiler over a stand-in CUPTI."""

import pytest

import hotshape as package
from tests.backends.cuda.machines import build_app
from tests.commands.test_optimize import GEMM_US, STEP_US
from tests.support.cli import hotshape

REPLAYS = 2000


@pytest.fixture
def capture(tmp_path):
    def captured(script='"$0" "model 30"', **options):
        result = package.capture(
            ["sh", "-c", script, build_app(traced=True)], tmp_path / "calls.json", **options
        )
        assert result.workload, result
        return result

    return captured


def test_calls_in_a_graph_count_for_each_replay_and_start_up_does_not(capture, tmp_path):
    result = capture()
    workload = package.read_workload(tmp_path / "calls.json")
    (entry,), profile = workload.entries, workload.profile
    assert (entry.problem.n, entry.calls) == (8, pytest.approx(2 * REPLAYS, abs=2))
    time = profile.problems[entry.subject.call_key]
    assert (time.total_us / time.calls, time.graphs) == (pytest.approx(GEMM_US, abs=0.01), 1)
    assert (time.graph_us, time.hidden_us) == (time.total_us, 0)
    assert profile.elapsed_us == pytest.approx(REPLAYS * STEP_US, rel=1e-3)
    assert profile.startup_us > 9000 and "fill" not in [kernel.name for kernel in profile.other]
    assert "left out: 1." in result.notices[0]

    shown = " ".join(hotshape("inspect", tmp_path / "calls.json").stdout.split())
    attention_us = next(kernel.total_us for kernel in profile.other if kernel.name == "flash_attention")
    assert attention_us == pytest.approx(30 * REPLAYS, rel=1e-3)
    assert f"can tune {2 * GEMM_US / STEP_US:.1%}" in shown
    assert f"attention {attention_us / profile.elapsed_us:.1%}" in shown
    assert "cublasLtMatmul: its epilogue has further outputs" in shown


@pytest.mark.parametrize(("profile", "calls"), [(True, 2 * REPLAYS), (False, 2 * 500)])
def test_weights_for_a_graph_multiply_only_calls_whose_replays_were_not_counted(capture, profile, calls):
    weighted = capture(profile=profile).workload.weight_tokens({8: 500})
    assert [each.calls for each in weighted.entries if each.problem.n == 8] == [pytest.approx(calls, abs=2)]
    assert ("not weighted again" in " ".join(weighted.notes)) == profile


def test_ranks_are_merged(capture):
    (entry,) = capture('"$0" "model 30" & "$0" "model 60"; wait').workload.entries
    assert entry.calls == pytest.approx(4 * REPLAYS, abs=4)


def test_a_killed_program_keeps_what_was_recorded(capture):
    result = capture('exec "$0" "model 30" rest killed')
    assert result.status == -9 and result.workload.calls == pytest.approx(2 * REPLAYS, abs=2)


@pytest.mark.parametrize(
    ("options", "script", "cause"),
    [
        ({"profile": False}, "", "The profiler is off"),
        ({}, "STANDIN_OTHER_PROFILER=1", "CUPTI is in use"),
    ],
)
def test_without_the_profiler_calls_are_still_counted(capture, options, script, cause):
    result = capture(f'{script} "$0" "model 30"', **options)
    assert {entry.problem.n: entry.calls for entry in result.workload.entries} == {30: 20, 8: 2}
    assert result.workload.profile is None
    assert cause in (said := " ".join(result.notices)) and "CUDA graph" in said


def test_the_notice_about_graphs_is_only_for_a_program_that_has_some(capture):
    assert "graph" not in " ".join(capture('"$0" one', profile=False).notices)
