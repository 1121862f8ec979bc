"""Each way in which a changed launch goes wrong, on a real capture, in Triton's interpreter."""

import shutil
import stat
import sys

import pytest
from msgspec.structs import replace

from hotshape.backends.triton import snapshot_folders
from hotshape.records.trial import Outcome
from hotshape.workload.reading import read_workload
from tests.backends.triton.support import HERE, INTERPRETED, needs_triton, worker
from tests.support.cli import hotshape

pytestmark = needs_triton


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("traps")


@pytest.fixture(scope="module")
def captured(folder):
    words = ("-o", folder / "calls.json", "--snapshot-limit", "4MiB", "--", sys.executable, HERE / "traps.py")
    ended = hotshape("capture", *words, env=INTERPRETED | {"HOTSHAPE_CACHE": folder / "cache"})
    assert ended.returncode == 0, ended.stderr
    return ended


@pytest.fixture(scope="module")
def launch(folder, captured):
    subjects = [entry.subject for entry in read_workload(folder / "calls.json").entries]

    def named(kernel, **arguments):
        (found,) = (s for s in subjects if s.kernel == kernel and arguments.items() <= s.arguments.items())
        return found

    return named


@pytest.fixture(scope="module")
def bench(folder, captured):
    with worker(("routed.BLOCK",), HOTSHAPE_CACHE=folder / "cache") as opened:
        yield opened


def test_a_tile_that_the_grid_follows_is_free_even_by_position(bench, launch):
    scale = launch("scale", n="128")
    assert bench.space(scale) == {"BLOCK": (16, 32, 64, 128)}
    answer = bench.answer(scale, BLOCK=128)
    assert answer.verification.passed and answer.plan["grid"] == [1, 1, 1]
    assert answer.plan["own_grid"] == [4, 1, 1]


def test_a_tile_beside_indices_is_free_only_if_named_and_is_still_checked(bench, launch):
    assert bench.space(launch("clamped")) == {}
    assert 16 in bench.space(launch("routed"))["BLOCK"]
    assert "wrong" in bench.fault(launch("routed"), BLOCK=16)


def test_output_that_a_tuple_grid_leaves_unwritten_shows_though_it_was_right_already(bench, launch):
    assert bench.space(launch("count_up")) == {}
    assert "out differs" in bench.fault(launch("count_up"), BLOCK=16)
    assert not bench.fault(launch("count_up"), BLOCK=64)


def test_a_tile_keeps_dividing_what_it_divided_and_an_overrun_meets_the_guard(bench, launch):
    assert bench.space(launch("unmasked")) == {"BLOCK": (16, 32)}
    assert "the memory beside out differs" in bench.fault(launch("unmasked"), BLOCK=64)


def test_equal_scales_do_not_hide_a_step_that_crosses_their_blocks(bench, launch):
    assert bench.space(launch("scaled_sum")) == {"STEP": (16, 32)}
    assert not bench.fault(launch("scaled_sum"), STEP=16)
    assert "with other values, out differs" in bench.fault(launch("scaled_sum"), STEP=64)


@pytest.mark.parametrize("dtype", ["bool", "uint8"])
def test_a_dense_mask_does_not_hide_that_it_has_a_flag_for_each_tile(bench, launch, dtype):
    assert bench.space(launch("sparse", wanted=f"{dtype}[4]")) == {}  # since it compares its flags
    assert "with other values, out differs" in bench.fault(launch("sparse", wanted=f"{dtype}[4]"), BLOCK=64)


def test_a_tile_over_quantised_data_is_free(bench, launch):
    assert 64 in bench.space(launch("widened"))["BLOCK"] and not bench.fault(launch("widened"), BLOCK=64)


def test_a_rate_of_zero_hides_nothing_since_a_winner_serves_other_rates_too(bench, launch):
    assert "with other values, out differs" in bench.fault(launch("dropout"), BLOCK=64)


def test_scratch_must_keep_its_layout(bench, launch):
    assert "partials differs" in bench.fault(launch("partial_sums"), BLOCK=16)


def test_a_warm_ups_zeros_do_not_hide_dropped_columns(bench, launch):
    assert bench.space(launch("row_sum")) == {}
    assert "out differs" in bench.fault(launch("row_sum"), BLOCK=16)


def test_a_descriptor_is_replayed_and_ties_its_block(bench, launch):
    assert bench.baseline(launch("described")).outcome is Outcome.OK
    assert bench.space(launch("described")) == {}


def test_work_in_place_keeps_its_aliases_strides_and_alignment(bench, launch):
    add_to = launch("add_to", total="float32[64]+4", other="float32[64]+4=total")
    assert not bench.fault(add_to, BLOCK=16)


def hot_backend(device, **options):
    """For a worker. More blocks are faster on its cool GPU, and slower at the power limit."""
    from hotshape.backends.triton.measuring import backend, compiling, machines

    blocks, run = [], compiling.KernelCall.run
    compiling.KernelCall.run = lambda call, **how: (blocks.append(call.grid[0]), run(call, **how))[1]

    class Hot(machines.Interpreter):
        def time(self, launch, written_bytes):
            return launch() or 1000 / blocks[-1]

        def reaches_power_limit(self, launch, us):
            return True

        def sustained(self, launch, us):
            return launch() or blocks[-1]

    backend.Interpreter = Hot
    return backend.TritonBackend(device, **options)


def test_a_winner_that_loses_at_the_power_limit_is_refused(folder, launch):
    with worker(factory=f"{__name__}:hot_backend", HOTSHAPE_CACHE=folder / "cache") as hot:
        verdict = hot.answer(launch("scale", n="128"), BLOCK=16)
    assert verdict.comparison.speedup == pytest.approx(2)
    assert (verdict.accepted, verdict.reason) == (
        False,
        "it loses in the sustained regime, at 0.500 times the speed",
    )


def test_an_autotuners_pruned_configs_keep_their_hook_and_their_heuristics(bench, launch, captured):
    summed = launch("summed")
    assert summed.config["BLOCK"] == "16" and "BLOCK" not in summed.arguments
    assert bench.space(summed) == {"config": ("BLOCK=16 num_warps=1", "BLOCK=32 num_warps=2")}
    assert not bench.fault(summed, config="BLOCK=32 num_warps=2")


def test_the_check_is_repeated_on_each_snapshot(bench, launch):
    assert "on snapshot 1, out differs" in bench.fault(launch("clamped"), BLOCK=64)


def test_a_crash_costs_only_its_candidate(bench, launch):
    assert bench.fault(launch("faulty"), BLOCK=8).startswith("crashed")
    assert not bench.fault(launch("faulty"), BLOCK=16)


def test_pointers_inside_a_tensor_are_named_and_left_alone(captured, folder):
    assert "through_table: it follows pointers inside its arguments" in captured.stderr
    assert "through_table" not in (folder / "calls.json").read_text()


def test_random_numbers_may_not_depend_on_the_tile(bench, launch):
    assert not bench.fault(launch("noise", BY_PROGRAM="False"), BLOCK=128)
    assert "wrong" in bench.fault(launch("noise", BY_PROGRAM="True"), BLOCK=128)


def test_a_scripts_kernel_is_found_without_running_the_script(bench, launch):
    assert not bench.fault(launch("in_script"), config="BLOCK=64")


def test_a_module_that_works_while_it_is_imported_counts_as_a_script_from_then_on(bench, launch):
    assert bench.baseline(launch("in_module")).outcome is Outcome.OK


def test_snapshots_are_private_bounded_and_not_in_the_workload(bench, launch, captured, folder):
    (snapshots,) = (folder / "cache" / "snapshots").iterdir()
    assert {stat.S_IMODE(path.stat().st_mode) for path in (snapshots, *snapshots.iterdir())} == {0o700, 0o600}
    assert "capture with --snapshot-limit 17MiB or more" in captured.stderr
    assert "--snapshot-limit" in bench.baseline(launch("scale", n="64")).reason
    assert str(folder / "cache") not in (folder / "calls.json").read_text()


def test_the_text_of_an_error_stays_out_of_the_workload(launch, folder):
    assert launch("strided").left_alone == "its snapshot failed (AssertionError)"
    assert "secret" not in (folder / "calls.json").read_text()


def test_a_capture_keeps_only_the_snapshots_that_tuning_will_remove(launch, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSHAPE_CACHE", str(tmp_path))
    (taken,) = (folder / "cache" / "snapshots").iterdir()
    ours = shutil.copytree(taken, snapshot_folders.new_folder(tmp_path / "spool", 2**20))
    snapshot_folders.keep_only(tmp_path / "spool", [launch("routed")])
    assert sorted(ours.glob("*.json")) == snapshot_folders.snapshots_of(launch("routed"))
    snapshot_folders.keep_only(tmp_path / "spool", [])
    assert not ours.exists()


def test_a_workloads_word_imports_nothing(bench, launch):
    foreign = replace(launch("scale", n="128"), source="0" * 24, module="antigravity")
    assert "snapshots are not on this machine" in bench.baseline(foreign).reason
