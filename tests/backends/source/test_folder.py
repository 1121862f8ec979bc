"""What `kernel tune` and `kernel export` leave in their folders, and what they say of an empty run."""

import os

import pytest

from hotshape import HotshapeError, export_kernels
from hotshape.deploy.publishing import retire
from hotshape.store.result_files import read_results
from tests.backends.source.support import only_cache, problems, tune, write_tuner
from tests.backends.source.test_export import block, write_result
from tests.support.cli import hotshape

ONE_CANDIDATE = 'parameters={"US": [20]}, default={"US": 3000}'


def test_a_run_that_measured_nothing_fails_prints_no_gain_and_replaces_nothing(tmp_path):
    tuner = write_tuner(tmp_path, changes=ONE_CANDIDATE)
    tune(tmp_path, tuner)
    files = [tmp_path / "twice" / "results.json", *tmp_path.glob("*_cache.json")]
    before = [file.read_bytes() for file in files]
    # The worker loads the tuner too, and so is never ready.
    tuner.write_text(
        tuner.read_text() + f"\nimport os, time\ntime.sleep(60 * (os.getppid() != {os.getpid()}))"
    )
    done = hotshape("kernel", "tune", tuner, "-o", tmp_path, "--budget", "1s")
    assert done.returncode == 1 and "No problem was measured" in done.stderr and "1.000×" not in done.stdout
    assert [file.read_bytes() for file in files] == before


def test_a_retired_winner_leaves_the_header_until_its_kernel_is_mended(tmp_path):
    tune(tmp_path, write_tuner(tmp_path, changes=ONE_CANDIDATE))
    assert "US = 20;" in export_kernels(tmp_path, tmp_path)[0].read_text()
    result, warnings = read_results(tmp_path / "twice"), []
    retire(tmp_path / "twice", result.devices[0], result.problems, "verify found it wrong")
    assert "US = 20;" not in export_kernels(tmp_path, tmp_path, warn=warnings.append)[0].read_text()
    assert "verify found it wrong" in warnings[0]
    assert (
        not problems(tune(tmp_path, tmp_path))[0]["winner"] and not only_cache(tmp_path)["hotshape"]["winner"]
    )
    tune(tmp_path, write_tuner(tmp_path, body="wait_us(US + 1);", changes=ONE_CANDIDATE))
    assert "US = 20;" in export_kernels(tmp_path, tmp_path)[0].read_text()


def test_tuning_some_cases_keeps_the_winners_of_the_others_until_the_kernel_changes(tmp_path):
    cases = 'cases=[Case(types={"T": name}, sizes={"bytes": 512}) for name in ("int", "long")]'
    tuner = write_tuner(tmp_path, changes=f"{ONE_CANDIDATE}, {cases}")

    def winners():
        return sorted(
            row.subject.types["T"] for row in read_results(tmp_path / "twice").problems if row.winner
        )

    tune(tmp_path, tuner, "--case-regex", "int")
    assert len(problems(tune(tmp_path, tuner, "--case-regex", "long"))) == 1
    assert winners() == ["int", "long"]
    assert export_kernels(tmp_path, tmp_path)[0].read_text().count("US = 20;") == 2
    write_tuner(tmp_path, body="wait_us(US + 1);", changes=f"{ONE_CANDIDATE}, {cases}")
    tune(tmp_path, tuner, "--case-regex", "long")
    assert winners() == ["long"]


@pytest.mark.parametrize("name", ["results.json", "report.html"])
def test_a_users_file_in_the_result_folder_is_refused_before_measuring(tmp_path, name):
    (tmp_path / "twice").mkdir()
    (tmp_path / "twice" / name).write_text("mine")
    assert (
        "would be replaced" in tune(tmp_path, write_tuner(tmp_path), "--report", status=1)["twice"]["error"]
    )
    assert [(path.name, path.read_text()) for path in (tmp_path / "twice").iterdir()] == [(name, "mine")]


def test_another_tools_t4_file_is_kept(tmp_path):
    (tmp_path / "t4").mkdir()
    path = tmp_path / "t4" / f"twice_{os.uname().machine}_int_t4.json"
    path.write_text("first")
    path.with_suffix(".json.orig1").write_text("second")
    for _ in range(2):
        tune(tmp_path, write_tuner(tmp_path, changes=ONE_CANDIDATE))
    assert sorted(each.read_text() for each in path.parent.glob("*.orig*")) == ["first", "second"]


def test_export_replaces_no_special_file(tmp_path):
    os.mkfifo(tmp_path / "device_merge.hpp")
    with pytest.raises(HotshapeError, match="not a header that hotshape wrote"):
        export_kernels(write_result(tmp_path, "gfx942", "int", "int", block(64)), tmp_path)


def test_a_kernel_with_fast_math_does_not_make_the_worker_flush_subnormals(tmp_path):
    body = "volatile float tiny = 1e-40f; volatile float doubled = tiny * 2; if (doubled == 0) out[0]++;"
    tuner = write_tuner(tmp_path, body=body, changes=f'{ONE_CANDIDATE}, flags=["-ffast-math"]')
    assert problems(tune(tmp_path, tuner))[0]["verified"]
