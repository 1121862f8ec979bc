"""Joining the result folders of separate machines."""

import json

import pytest
from msgspec.structs import replace

from hotshape.commands.merge import merge
from hotshape.errors import InputError
from hotshape.records.result import Status
from hotshape.store.result_files import read_results, write_results
from tests.engine.cluster.test_devices import Counting
from tests.support.cli import hotshape
from tests.support.simulation import simulate, task


class Machine(Counting):
    size = 12


def tuned(folder, names, backend):
    result = simulate([task(name) for name in names], folder, backend, strategy="brute_force")
    write_results(folder, result)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_shares_of_a_workload_become_one_table_that_resumes(tmp_path):
    elsewhere = Machine(0)
    elsewhere.device = replace(elsewhere.device, details={"pci_address": "1"})
    one, two = tuned(tmp_path / "one", "ab", Machine(0)), tuned(tmp_path / "two", "bc", elsewhere)
    other = tuned(tmp_path / "other", "a", Machine(0, "B", fast=9))
    before = contents(one)
    done = hotshape("merge", one, two, other, "--out", tmp_path / "out", "--json")
    assert done.returncode == 0, done.stderr
    result = read_results(tmp_path / "out")
    assert json.loads(done.stdout) == json.loads((tmp_path / "out" / "results.json").read_text())
    assert [(p.key, p.calls, p.trials) for p in result.problems] == [(name, 1, 12) for name in "abc"]
    assert result.speedup == pytest.approx(1.25, rel=0.01)
    assert sum(problem.share for problem in result.problems) == pytest.approx(1)
    assert [device.id for device in result.devices] == ["sim:0", "two/sim:0"]
    assert result.problems[2].winner.device == "two/sim:0"
    assert result.for_model("B").problems[0].winner.params == {"x": 9}
    assert contents(one) == before
    tuned(tmp_path / "out", "abc", again := Machine(0))
    assert not again.tried


@pytest.mark.parametrize("order", [1, -1])
def test_the_surer_winner_is_kept_and_stays_on_resuming(tmp_path, order):
    class Better(Machine):
        def true_us(self, task, candidate, regime):
            return super().true_us(task, candidate, regime) * (0.5 if candidate.values.get("x") == 2 else 1)

    folders = [tuned(tmp_path / "one", "a", Machine(0)), tuned(tmp_path / "two", "a", Better(0))][::order]
    result = merge(folders, tmp_path / "out")
    assert result.problems[0].winner.params == {"x": 2}
    assert "can flatter" in result.notices[0]
    assert merge([*folders, tmp_path / "out"], tmp_path / "out") == result
    assert read_results(tuned(tmp_path / "out", "a", Machine(0))).problems[0].winner.params == {"x": 2}


@pytest.mark.parametrize("order", [1, -1])
def test_a_winner_that_was_wrong_on_an_equal_device_is_dropped(tmp_path, order):
    doubter = Machine(0)
    doubter.is_correct = lambda task, candidate: False
    folders = [tuned(tmp_path / "one", "a", Machine(0)), tuned(tmp_path / "two", "a", doubter)][::order]
    (problem,) = merge(folders, tmp_path / "out").problems
    assert (problem.status, problem.winner, problem.failures) == (Status.DEFAULT_KEPT, None, {"wrong": 1})
    assert read_results(tuned(tmp_path / "out", "a", Machine(0))).problems[0].winner is None


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("results.json", None, "Give the folder"),
        ("results.json", b'{"schema": 2}', "newer hotshape"),
        ("results.json", b"\0", "damaged"),
        ("store.sqlite", b"rubbish" * 1000, "store.sqlite"),
    ],
    ids=["absent", "newer", "damaged results", "damaged store"],
)
def test_a_bad_folder_is_refused_before_anything_is_written(tmp_path, name, content, complaint):
    good, bad = (tuned(tmp_path / folder, "a", Machine(0)) for folder in ("good", "bad"))
    (bad / name).write_bytes(content) if content else (bad / name).unlink()
    with pytest.raises(InputError, match=complaint):
        merge([good, bad], tmp_path / "out")
    assert not (tmp_path / "out").exists()
