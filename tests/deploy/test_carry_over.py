"""Winners that still hold stay deployed, and no others."""

import pytest
from msgspec.structs import replace

from hotshape.commands.merge import merge
from hotshape.records.trial import Outcome, Trial
from hotshape.store.database import Store
from hotshape.store.result_files import read_results
from tests.backends.amd import support as amd
from tests.deploy.support import contents, deployed, gpu, tuned
from tests.engine.ranges.support import FAST, Gpu, layer, spans

RANGE = layer(range(17, 33))
# The light problem is timed, but never searched.
LOPSIDED = layer([8, 4000], calls=lambda tokens: 1 if tokens == 8 else 1000)


def slow(tokens):
    return 1.1


def test_tuning_only_the_misses_keeps_the_earlier_winners_and_ranges(tmp_path):
    first = tuned(RANGE + layer([4000]), tmp_path, gpu(lambda tokens: 0.8 if tokens < 100 else 1.1))
    second = tuned(layer([500]), tmp_path, gpu(lambda tokens: 0.5))
    assert (len(second.problems), second.problems[0].share) == (1, 1)
    assert second.speedup == pytest.approx(2, rel=0.01)
    whole = read_results(tmp_path)
    assert deployed(whole) == [500, *range(17, 33)]
    assert spans(whole) == spans(first)
    rows = (*first.problems, *second.problems)
    assert whole.speedup == pytest.approx(sum(r.before_us for r in rows) / sum(r.after_us for r in rows))
    assert f"its total is {whole.speedup:.3f}×" in second.notices[-1]


def test_a_run_on_another_device_keeps_the_gpus_table(tmp_path):
    tuned(layer([8]), tmp_path, gpu())
    first, plans = read_results(tmp_path), contents(tmp_path)["plans.bin"]
    second = tuned(layer([8]), tmp_path, Gpu(backend="cpu", device="cpu:0"))
    assert [table.devices[0].backend for table in second.tables] == ["cpu"]
    assert read_results(tmp_path).tables[1] == first
    assert contents(tmp_path)["plans.bin"] == plans


def test_after_a_change_of_method_a_winner_stays_until_it_is_judged_again(tmp_path):
    first = tuned(layer([8, 4000]), tmp_path, gpu(method="1"), min_share_percent=0)
    second = tuned(LOPSIDED, tmp_path, gpu(slow, method="2"))
    assert deployed(second) == deployed(read_results(tmp_path)) == [8]
    assert second.problems[0].tuned_us == first.problems[0].tuned_us
    assert "earlier run" in second.problems[0].reason
    assert second.speedup < 1.001
    assert len(read_results(tmp_path).tables) == 1
    tuned(layer([8]), tmp_path, gpu(slow, method="2"))
    assert deployed(read_results(tmp_path)) == []


def test_a_range_goes_when_its_winner_loses_inside_it(tmp_path):
    tuned(RANGE, tmp_path, gpu(method="1"))
    tuned(layer([20]), tmp_path, gpu(slow, method="2"))
    assert deployed(read_results(tmp_path)) == []


def test_a_raised_min_gain_also_holds_for_a_winner_that_was_not_judged_again(tmp_path):
    tuned(layer([8, 4000]), tmp_path, gpu(method="1"), min_share_percent=0)
    tuned(LOPSIDED, tmp_path, gpu(method="2"), min_gain_percent=30)
    assert deployed(read_results(tmp_path)) == []


@pytest.mark.parametrize(
    ("loose", "strict"),
    [
        ({}, {"same_bits": "true"}),
        ({"reduced_precision": "true"}, {"reduced_precision": "false"}),
        ({"workspace_bytes": "100000"}, {"workspace_bytes": "799"}),
    ],
)
def test_winners_stay_only_if_they_were_tuned_within_the_new_limits(tmp_path, loose, strict):
    tuned(layer([8]), tmp_path, gpu(model="other", **loose))
    tuned(layer([8]), tmp_path, gpu(**loose))
    assert "looser limits" in " ".join(tuned(layer([100]), tmp_path, gpu(**strict)).notices)
    assert [deployed(table) for table in read_results(tmp_path).tables] == [[100], [8]]
    tuned(layer([4000]), tmp_path, gpu(**loose))
    assert [deployed(table) for table in read_results(tmp_path).tables] == [[4000, 100], [8]]


@pytest.mark.parametrize("library", ["130100", "130200"])
def test_under_a_smaller_workspace_the_winners_stay_that_fit_into_it(tmp_path, library):
    """A simulated plan needs 100 bytes for each token, and a range's as much as at its upper end."""
    tuned(RANGE + layer([33, 4000], m=1024), tmp_path, gpu(workspace_bytes="1000000"), min_share_percent=0)
    second = tuned(layer([2], m=512), tmp_path, gpu(workspace_bytes="3300", cublaslt=library))
    assert "no longer deployed: 1." in " ".join(second.notices)

    def in_folder():
        return sorted(tokens for table in read_results(tmp_path).tables for tokens in deployed(table))

    assert in_folder() == [2, *range(17, 33), 33]
    tuned(layer([2], m=512), tmp_path, gpu(workspace_bytes="3100", cublaslt=library))
    assert in_folder() == [2]


def test_a_winner_that_does_not_say_what_it_needs_goes_with_a_smaller_workspace(tmp_path):
    bench = amd.Bench(tmp_path / "bin")
    amd.tune(tmp_path, bench, amd.line(100))
    amd.tune(tmp_path, bench, amd.line(200), "--workspace", "1MiB")
    assert [row.problem["m"] for row in read_results(tmp_path / "out").problems if row.winner] == [200]


def test_the_winners_of_a_damaged_store_stay(tmp_path):
    tuned(RANGE, tmp_path, gpu())
    (tmp_path / "store.sqlite").write_bytes(b"rubbish" * 1000)
    tuned(layer([4000]), tmp_path, gpu())
    assert deployed(read_results(tmp_path)) == [4000, *range(17, 33)]


def test_folders_of_two_methods_merge_into_the_one_table_that_a_program_uses(tmp_path):
    tuned(layer([8]), tmp_path / "a", gpu(method="1"))
    tuned(layer([100]), tmp_path / "b", gpu(method="2"))
    assert [deployed(table) for table in merge(tmp_path / "b", tmp_path / "a").tables] == [[8, 100]]


def timings(folder, device):
    with Store(folder) as store:
        return [record for record in store.records(device.key) if isinstance(record, Trial)]


def test_only_a_change_of_a_familys_own_source_retires_its_timings(tmp_path):
    first = tuned(layer([8]), tmp_path, gpu(families={"cublaslt": "a", "other": "a"}))
    for families in ({"cublaslt": "a", "other": "b", "new": "a"}, {"other": "b"}):
        assert tuned(layer([8]), tmp_path, gpu(slow, families=families)).problems == first.problems
    changed = gpu(lambda tokens: 0.5, families={"cublaslt": "b"})
    tuned(layer([4000]), tmp_path, changed)
    assert deployed(read_results(tmp_path)) == [4000, 8]
    assert first.problems[0].key not in {trial.task for trial in timings(tmp_path, changed.device)}
    assert tuned(layer([8]), tmp_path, changed).speedup == pytest.approx(2, rel=0.01)


def test_merge_does_not_pool_the_timings_of_two_sources_of_a_family(tmp_path):
    for name, relative, counts in (("a", 0.8, [8, 100]), ("b", 0.5, [8])):
        device = gpu(lambda tokens, relative=relative: relative, families={"cublaslt": name})
        tuned(layer(counts), tmp_path / name, device)
    assert deployed(merge([tmp_path / "a", tmp_path / "b"], tmp_path / "out")) == [8, 100]
    fast = [t for t in timings(tmp_path / "out", device.device) if t.candidate.values["x"] == FAST]
    assert [trial.relative_time for trial in fast] == [pytest.approx(0.5, rel=0.02)]


def test_a_winner_that_merge_found_wrong_in_an_older_store_stays_out_under_a_new_method(tmp_path):
    (row,) = tuned(layer([8]), tmp_path, old := gpu(method="1")).problems
    with Store(tmp_path) as store:
        fast = next(
            t for t in store.records(old.device.key) if getattr(t, "candidate", None) == row.winner.candidate
        )
        store.append(old.device.key, [replace(fast, outcome=Outcome.WRONG, us=None)])
    assert deployed(tuned(layer([8]), tmp_path, gpu(method="2"))) == []


def test_amd_misses_are_settled_with_the_earlier_problems_that_share_their_row(tmp_path):
    bench = amd.Bench(
        tmp_path / "bin", amd.rule({"M": 100, "beta": 1}, times={"100": 100, "102": 300, "103": 90})
    )
    _, first = amd.tune(tmp_path, bench, amd.line(100) + amd.line(200))
    assert [amd.winner(problem) for problem in first.values()] == [102, 102]
    amd.tune(tmp_path, bench, amd.line(100, beta=1) + amd.line(300))
    rows = read_results(tmp_path / "out").problems
    found = sorted((row.problem["m"], row.winner.params["index"]) for row in rows if row.winner)
    assert found == [(100, 103), (100, 103), (200, 102), (300, 102)]
    assert [(tmp_path / "out" / "tuning.txt").read_text().count(f",{i},") for i in (102, 103)] == [2, 1]
