"""`tune` on the stand-in bench, through the command line."""

import json

import pytest

from hotshape.backends.amd import hardware
from hotshape.backends.options import BackendOptions
from hotshape.backends.registry import worker_specs
from hotshape.errors import UnavailableError
from tests.backends.amd.support import Bench, is_running, line, override_rows, path_with, rule, tune, winner
from tests.support.cli import hotshape


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """One run that meets most of the bench's habits, each on a problem of its own."""
    folder = tmp_path_factory.mktemp("a folder; with $shell signs")
    bench = Bench(
        folder / "bin",
        rule({"M": 200}, times={}),
        rule({"M": 300}, times={100: 50}),
        rule({"M": 400}, errors={102: 0.05}),
        rule({"M": 500}, errors={102: 0.5, 103: "-nan"}),
        rule({"M": 600}, crash=[101]),
        rule({"M": 700}, crash=[100]),
        rule({"M": 800}, times={100: 100, 0: 10, 5: 99.7}),
    )
    log = "".join(line(m) for m in range(100, 900, 100)) + line(900, extra="--gradient")
    captured = folder / "captured.log"
    captured.write_text(log)
    variables = {
        "HIPBLASLT_LOG_MASK": 32,
        "HIPBLASLT_LOG_FILE": captured,
        "HIPBLASLT_TUNING_OVERRIDE_FILE": "/old.txt",
        "HIPBLASLT_TUNING_FILE": folder / "mine.txt",
        "TMPDIR": folder,
    }
    done, problems = tune(folder, bench, log, env=variables)
    assert captured.read_text() == log
    return folder, bench, done, {m: problem for (m, _, _), problem in problems.items()}


def test_the_fastest_solution_is_verified_confirmed_and_written(awkward):
    folder, _, _, problems = awkward
    assert (problems[100]["status"], winner(problems[100]), problems[100]["verified"]) == (
        "improved",
        102,
        True,
    )
    assert problems[100]["speedup"] == pytest.approx(100 / 80, rel=0.01)
    assert problems[100]["trials"] == 4
    assert (folder / "out/tuning.txt").read_text().startswith("Git Version: 1a2b3c4d-dirty\n    transA,")
    rows = override_rows(folder / "out/tuning.txt")
    assert {row["m"]: row["solution_index"] for row in rows} == {"100": "102", "400": "103", "600": "102"}
    assert {(len(row), row["CUs"], row["gcnArchName"]) for row in rows} == {
        (42, "304", "gfx942:sramecc+:xnack-")
    }


def test_a_problem_missing_from_a_run_does_not_shift_the_others(awkward):
    problems = awkward[3]
    assert (problems[200]["status"], problems[200]["reason"]) == (
        "unsupported",
        "hipBLASLt has no solution for it",
    )
    assert (problems[300]["status"], problems[300]["default_us"]) == (
        "default_kept",
        pytest.approx(50, rel=0.01),
    )


def test_a_solution_that_passes_the_benchs_own_check_can_still_be_wrong(awkward):
    problems = awkward[3]
    assert (winner(problems[400]), problems[400]["failures"]) == (103, {"wrong": 1})
    assert (winner(problems[500]), problems[500]["failures"]) == (None, {"wrong": 2})


def test_a_crash_costs_only_its_own_solution_or_problem(awkward):
    _, _, done, problems = awkward
    assert winner(problems[600]) == 102
    assert problems[700]["status"] == "failed" and "died of Killed" in problems[700]["reason"]
    assert problems[800]["default_us"] and done.returncode == 1


def test_neither_index_zero_nor_a_tiny_gain_is_a_winner(awkward):
    assert awkward[3][800]["status"] == "default_kept"


def test_a_call_that_is_not_understood_is_not_replayed_as_a_plainer_one(awkward):
    assert "gradient" in awkward[3][900]["reason"]
    assert all(entry["M"] != 900 for entry in awkward[1].entries)


def test_the_bench_sees_none_of_the_users_log_and_tuning_variables(awkward):
    folder, bench, _, _ = awkward
    for run in bench.runs:
        assert not any(name.startswith("HIPBLASLT_LOG") for name in run["env"])
        assert not {"/old.txt", str(folder / "mine.txt")} & set(run["env"].values())
    assert (folder / "mine.txt").read_text() == (folder / "out/tuning.txt").read_text()


def test_problems_share_a_process_and_confirming_alternates_in_one(awkward):
    runs = [run["entries"] for run in awkward[1].runs]
    assert max(len({entry["M"] for entry in entries}) for entries in runs) == 8
    confirming = max((entries for entries in runs if {e["M"] for e in entries} == {100}), key=len)
    pairs = [
        (a["algo_method"], b["algo_method"]) for a, b in zip(confirming[::2], confirming[1::2], strict=True)
    ]
    assert len(pairs) >= 8 and set(pairs) == {("heuristic", "index"), ("index", "heuristic")}
    assert all(entry["rotating"] == 512 and entry["flush"] for entry in confirming)


def test_a_hang_is_cut_off_and_the_rest_is_still_tried(tmp_path):
    bench = Bench(tmp_path / "bin", rule({"M": 100}, hang=[101], times={100: 100, 101: 1, 102: 80}))
    _, problems = tune(tmp_path, bench, line(100), "--bench-timeout", "1.5s")
    assert winner(problems[100, 64, True]) == 102 and problems[100, 64, True]["failures"]["timed_out"]
    hung = (bench.folder / "hung").read_text().split()
    assert len(hung) == 2 and not any(map(is_running, hung))  # once in the list, and once by its index


def test_quicktunes_flags_on_rocm_6_4(tmp_path):
    bench = Bench(tmp_path / "rocm/bin", build="6.4")
    (tmp_path / "calls.log").write_text(line(100, api="cpp", dtype="f32_r"))
    flags = ["--output_path", tmp_path / "out", "--gpu_id", 1, "--requested_solution", -1]
    timing = ["--cold_iters", 7, "--iters", 9]
    done = hotshape(
        "tune",
        tmp_path / "calls.log",
        "--backend",
        "hipblaslt",
        *flags,
        *timing,
        env={"ROCM_PATH": tmp_path / "rocm"},
    )
    assert done.returncode == 0 and "1 improved" in done.stdout
    version, row = (tmp_path / "out/tuning.txt").read_text().splitlines()
    assert version == "Git Version: 1a2b3c4d-dirty" and row.startswith("    T,N,0,1,100,64,512,")
    assert row.split(",")[34:] == ["102", "gfx942:sramecc+:xnack-", "304"]
    assert {run["options"]["device"] for run in bench.runs[1:]} == {1}
    assert {(e["cold_iters"], e["iters"]) for e in bench.entries if e.get("rotating")} == {(7, 9)}
    assert any(entry["algo_method"] == "all" for entry in bench.entries)
    assert bench.runs[-1]["options"]["api_method"] == "cpp"


def test_an_entry_that_the_logged_interface_ignores_is_dropped(tmp_path):
    bench = Bench(tmp_path / "bin")
    done, problems = tune(tmp_path, bench, line(100, api="cpp") + line(200))
    assert "does not pick solution 102" in problems[100, 64, True]["reason"]
    assert [row["m"] for row in override_rows(tmp_path / "out/tuning.txt")] == ["200"]
    assert json.loads(done.stdout)["speedup"] == pytest.approx(200 / 180, rel=0.005)


def test_problems_that_share_an_entry_are_settled_by_their_weighted_time(tmp_path):
    bench = Bench(
        tmp_path / "bin",
        rule({"M": 100, "beta": 0}, times={100: 100, 1: 50, 2: 110}),
        rule({"M": 100, "beta": 1}, times={100: 100, 1: 200, 2: 70}),
        rule({"M": 200, "beta": 0}, times={100: 100, 1: 90}),
        rule({"M": 200, "beta": 1}, times={100: 100, 1: 150}),
        rule({"M": 300}, times={100: 100, 102: 80}),
        rule({"M": 300, "lda": 1000}, errors={102: 0.05}),
    )
    log = (
        "".join(line(m) + line(m, beta=1) for m in (100, 200))
        + line(300)
        + line(300, beta=1).replace("--lda 512", "--lda 1000")
        + line(400)
        + line(400, extra="--gradient")
    )
    done, problems = tune(tmp_path, bench, log)
    rows = override_rows(tmp_path / "out/tuning.txt")
    assert [(row["m"], row["solution_index"]) for row in rows] == [("100", "2")]
    loser, gainer = problems[100, 64, True], problems[100, 64, False]
    assert (gainer["status"], loser["status"]) == ("improved", "default_kept")
    assert loser["speedup"] == pytest.approx(100 / 110, rel=0.01)
    assert all("shares its override entry" in problems[m, 64, True]["reason"] for m in (100, 200))
    assert (winner(problems[300, 64, True]), problems[300, 64, True]["failures"]) == (None, {"wrong": 1})
    assert json.loads(done.stdout)["speedup"] < 700 / 680 + 0.002

    earlier = len(bench.runs)
    assert tune(tmp_path, bench, log)[1][100, 64, False]["tuned_us"] == gainer["tuned_us"]
    assert not any(
        entry["algo_method"] == "index" for run in bench.runs[earlier:] for entry in run["entries"]
    )


def test_each_token_count_gets_a_row_only_after_its_own_check(tmp_path):
    bench = Bench(
        tmp_path / "bin",
        rule({"N": 66}, errors={102: 0.05}),
        rule({"N": 67}, times={100: 100, 102: 130}),
        rule({"N": 68}, times={100: 100}),
    )
    log = line(100, 64) * 1000 + "".join(line(100, n) for n in (63, 65, 66, 67, 68)) + line(999, 65, 128)
    _, problems = tune(tmp_path, bench, log, "--min-share", 5)
    assert sorted(row["n"] for row in override_rows(tmp_path / "out/tuning.txt")) == ["63", "64", "65"]
    neighbour = problems[100, 65, True]
    assert (neighbour["status"], neighbour["trials"], neighbour["verified"]) == ("improved", 0, True)
    assert problems[100, 67, True]["status"] == "below_threshold"

    bench = Bench(tmp_path / "bin", rule({"N": 70}, times={100: 100, 5: 50}))
    _, later = tune(tmp_path, bench, log + line(100, 70) * 1000, "--min-share", 5)
    assert winner(later[100, 70, True]) == 5 and later[100, 65, True]["tuned_us"] == neighbour["tuned_us"]


def test_swizzling_is_reported_as_another_problem(tmp_path):
    bench = Bench(tmp_path / "bin")
    done, problems = tune(tmp_path, bench, line(100, trans="NN"), "--swizzleA")
    problem = problems[100, 64, True]
    assert (problem["trans_a"], problem["lda"], problem["swizzle_a"], winner(problem)) == (
        "T",
        512,
        True,
        102,
    )
    assert "swizzled" in problem["label"] and "other problems than the logged ones" in done.stderr
    assert all(entry.get("swizzleA") for entry in bench.entries if entry["M"] == 100)
    done, _ = tune(tmp_path, Bench(tmp_path / "old", build="6.4"), line(100), "--swizzle-a")
    assert done.returncode == 2 and "too old for swizzled" in done.stderr


def test_the_users_tuning_file_keeps_its_other_records_and_a_foreign_one_is_refused(tmp_path):
    bench, mine = Bench(tmp_path / "bin"), tmp_path / "mine.txt"
    header = "    transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index\n"
    records = "".join(f"{header}    T,N,1,{m},64,512,bf16_r,bf16_r,bf16_r,f32_r,7\n" for m in (100, 555))
    mine.write_text(f"Git Version: other\n{records}")
    done, _ = tune(tmp_path, bench, line(100), env={"HIPBLASLT_TUNING_FILE": mine})
    assert done.returncode == 2 and mine.read_text() == f"Git Version: other\n{records}"
    mine.write_text(f"Git Version: 1a2b3c4d-dirty\n{records}")
    tune(tmp_path, bench, line(100), env={"HIPBLASLT_TUNING_FILE": mine})
    assert [(row["m"], row["solution_index"]) for row in override_rows(mine)] == [
        ("555", "7"),
        ("100", "102"),
    ]


def test_a_library_without_override_files_gets_none(tmp_path):
    done, problems = tune(tmp_path, Bench(tmp_path / "bin", records=False), line(100))
    assert winner(problems[100, 64, True]) == 102 and "reads no override file" in done.stderr
    assert not (tmp_path / "out/tuning.txt").exists()


def test_the_bench_is_found_through_each_variable_in_order(tmp_path, monkeypatch):
    places = {
        "PATH": (path_with(tmp_path / "path"), tmp_path / "path"),
        "ROCM_PATH": (tmp_path / "rocm", tmp_path / "rocm/bin"),
        "GEKO_HIPBLASLT_PATH": (tmp_path / "checkout", tmp_path / "checkout/build/release/clients"),
    }
    for name, (value, folder) in places.items():
        monkeypatch.setenv(name, str(value))
        bench = Bench(folder)
        assert worker_specs("hipblaslt", "all", BackendOptions())[1].options["bench"] == str(bench.path)


def test_an_amd_gpu_without_a_bench_is_an_error_and_not_the_cpu(tmp_path, monkeypatch):
    for node, version in enumerate((0, 90010)):
        (tmp_path / str(node)).mkdir()
        (tmp_path / str(node) / "properties").write_text(f"simd_count 416\ngfx_target_version {version}\n")
    monkeypatch.setattr(hardware, "TOPOLOGY", tmp_path)
    monkeypatch.setattr("hotshape.backends.amd.discovery.find_bench", lambda chosen: None)
    monkeypatch.setattr("hotshape.backends.registry.BACKENDS", ("hipblaslt", "cpu"))
    assert hardware.installed_architectures() == ["gfx90a"]
    with pytest.raises(UnavailableError, match="An AMD GPU is present, but hipblaslt-bench was not found"):
        worker_specs("auto", None, BackendOptions())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--hipblaslt", "/no/such/place"], "no executable hipblaslt-bench in /no/such/place"),
        (["--requested-solution", "0"], "--requested-solution is 0"),
        (["--backend", "cpu", "--lock-clocks"], "are for local AMD GPUs"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, message):
    done = hotshape("tune", "--example", "-o", tmp_path / "out", *flags)
    assert done.returncode == 2 and message in done.stderr and not (tmp_path / "out").exists()
