"""What `run` deploys, for how long, and what it leaves behind."""

import os
import shutil
import signal
import struct
import subprocess
import sys

import msgspec
import pytest

import hotshape as package
from hotshape.records.device import Device
from hotshape.records.result import TokenRange
from hotshape.store.result_files import read_results, write_results
from hotshape.store.retirements import read_retirements
from hotshape.support.files import cache_dir
from hotshape.support.folders import held
from tests.backends.cpu.test_load import write as cpu_winner
from tests.backends.cuda.machines import build_app, standin_machine
from tests.backends.cuda.test_run import problem, winners
from tests.support.cli import COMMAND, environment, hotshape


def hits(folder, *scenarios, **options):
    return package.run(folder, [build_app(), *scenarios], **options).proof.hits


def with_printed_variables(variables, *scenarios):
    env = os.environ | variables
    return subprocess.run([build_app(), *scenarios], env=env, capture_output=True, text=True).stdout


def test_a_server_in_the_background_starts_workers_with_the_winners(tuned, tmp_path):
    go, out = tmp_path / "go", tmp_path / "out"
    os.mkfifo(go)
    os.mkfifo(out)
    launcher = '(read _ < "$1"; "$0" one > "$2" 2>&1) > /dev/null 2>&1 &'
    assert package.run(tuned, ["sh", "-c", launcher, build_app(), go, out]).status == 0
    package.run(tuned, ["true"])  # which tidies up after earlier runs
    go.write_text("\n")
    assert out.read_text() == "one: tuned\n"


def test_runs_leave_nothing_behind_even_when_killed(tuned, tmp_path, monkeypatch):
    shutil.copytree(package.run(tuned, ["true"]) and cache_dir() / "native", tmp_path / "cache" / "native")
    app = build_app()
    monkeypatch.setenv("HOTSHAPE_CACHE", str(tmp_path / "cache"))
    package.run(tuned, [app, "one"])
    before = set(cache_dir().rglob("*"))
    command = [*COMMAND, "run", tuned, "--", "sh", "-c", '"$0" one; cat', app]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()) as other:
        other.stdout.readline()
        live = set(cache_dir().rglob("*"))
        package.run(tuned, [app, "one"])
        assert set(cache_dir().rglob("*")) == live > before
        other.send_signal(signal.SIGKILL)
    package.run(tuned, [app, "one"])
    assert set(cache_dir().rglob("*")) == before


def test_a_stale_table_never_serves(tuned, tmp_path):
    variables = package.run_environment(tuned)
    winners(tuned, [problem(n=9)])  # written behind the table's back, as an earlier release does
    assert hits(tuned, "one") == 0
    assert with_printed_variables(variables, "one") == "one: default\n"


def test_a_table_in_an_earlier_format_is_left_for_the_library_that_was_printed_with_it(tuned):
    (tuned / "plans.bin").write_bytes(earlier := struct.pack("8sq", b"hotshape", 1))
    assert hits(tuned, "one") == 1
    assert (tuned / "plans.bin").read_bytes() == earlier
    assert with_printed_variables(package.run_environment(tuned), "one") == "one: tuned\n"


def test_a_stale_table_does_not_serve_while_another_run_holds_the_folder(tuned):
    package.run_environment(tuned)
    winners(tuned, [problem(n=9)])
    with held(tuned):
        assert (hits(tuned, "one"), hits(tuned, "miss")) == (0, 2)


@pytest.mark.parametrize("first", [0, 1, 2])
def test_any_mix_of_back_ends_deploys_what_can_run_here(tuned, tmp_path, first):
    versions = {"revision": "ffff", "architecture": "gfx000"}
    amd = Device(id="hipblaslt:0", backend="hipblaslt", model="Absent", versions=versions)
    gpu = read_results(tuned)
    tables = [
        gpu,
        read_results(cpu_winner(tmp_path)),
        msgspec.structs.replace(gpu, devices=(amd,), problems=()),
    ]
    write_results(tuned, msgspec.structs.replace(tables.pop(first), other_models=tuple(tables)))
    result = package.run(tuned, [build_app(), "one"])
    assert (result.proof.hits, len(result.refusals)) == (1, 1)


def test_a_winner_that_disagrees_never_runs_again(tuned, monkeypatch):
    variables = package.run_environment(tuned)
    with monkeypatch.context() as patch:
        patch.setenv("STANDIN_FAULT", "short k")
        result = package.run(tuned, [build_app(), "one"], check=True)
    assert any("retired" in notice for notice in result.notices)
    assert [row.label for row in read_results(tuned).problems if not row.winner] == [problem().label]
    assert with_printed_variables(variables, "one") == "one: default\n"
    assert hits(tuned, "one") == 0


def test_a_disagreement_inside_a_token_range_retires_the_range(tmp_path, monkeypatch):
    span = TokenRange(axis="n", low=16, high=32, measured=(16, 24, 32))
    folder = winners(tmp_path / "tuned", [problem(n=20, batch=2)], token_range=span, interpolated=True)
    with monkeypatch.context() as patch:
        patch.setenv("STANDIN_FAULT", "short k")
        hits(folder, "range", check=True)
    assert hits(folder, "range") == 0


def test_a_ranges_winner_is_retired_at_the_count_that_disagreed_too(tmp_path, monkeypatch):
    span = TokenRange(axis="n", low=4, high=16, measured=(4, 10, 16))
    folder = winners(tmp_path / "tuned", [problem(n=16)], token_range=span)
    with monkeypatch.context() as patch:
        patch.setenv("STANDIN_FAULT", "short k")
        hits(folder, "one", check=True)
    assert {each.task.gemm.tokens for each in read_retirements(folder)} == {4, 8, 10, 16}


def test_kept_counters_retire_a_winner_once_and_not_its_successor(tuned, tmp_path):
    counts = tmp_path / "counts"
    variables = package.run_environment(tuned, check=True, counts=counts)
    with_printed_variables(variables | {"STANDIN_FAULT": "short k"}, "one")
    assert any("retired" in notice for notice in package.run(tuned, counts=counts).notices)
    shutil.rmtree(tuned)
    assert not package.run(winners(tuned), counts=counts).notices
    assert hits(tuned, "one") == 1


@pytest.mark.parametrize("charmap", ["EUC-JP", "ISO-8859-1"])
def test_winners_deploy_in_any_locale(tuned, tmp_path, charmap):
    localedef = ["localedef", "-c", "-i", "POSIX", "-f", charmap, tmp_path / "other"]
    if not shutil.which("localedef") or subprocess.run(localedef, capture_output=True).returncode > 1:
        pytest.skip("this machine cannot build locales")
    env = environment(LOCPATH=tmp_path, LC_ALL="other", OPENBLAS_NUM_THREADS=1, PYTHONUTF8=0)
    script = "import hotshape, locale, sys; hotshape.load(sys.argv[1]); print(locale.getencoding())"
    load = [sys.executable, "-W", "error", "-c", script, cpu_winner(tmp_path)]
    assert subprocess.run(load, env=env, capture_output=True).stdout.strip() == charmap.encode()
    done = subprocess.run([*COMMAND, "run", tuned, "--", build_app(), "one"], env=env, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"one: tuned\n")


def test_a_workloads_library_is_loaded_only_if_it_was_captured_here(tmp_path):
    machine, mark = standin_machine(), tmp_path / "loaded"
    source = f'#include <stdio.h>\n__attribute__((constructor)) void mark(void) {{ fopen("{mark}", "w"); }}'
    library = tmp_path / "libcublasLt.so.13"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    calls = tmp_path / "calls.json"
    captured = package.capture([build_app(), "one"], calls).workload.library.path
    text = calls.read_text()
    for path in (str(library), library.name):
        calls.write_text(text.replace(captured, path))
        done = hotshape("tune", calls, "--out", "out", "--min-share", 100, env=machine.env, cwd=tmp_path)
        assert "Traceback" not in done.stderr
        assert not mark.exists()


def test_winners_run_with_a_home_that_cannot_be_written(tuned, tmp_path):
    (tmp_path / "home").touch()  # a file stops root too
    env = {"HOTSHAPE_CACHE": "", "XDG_CACHE_HOME": "", "HOME": tmp_path / "home", "TMPDIR": tmp_path}
    assert hotshape("run", tuned, "--", build_app(), "one", env=env).stdout == "one: tuned\n"
    (tmp_path / f"hotshape-{os.getuid()}").chmod(0o777)  # now anyone could have put code there
    done = hotshape("run", tuned, "--", build_app(), "one", env=env)
    assert done.stdout == "one: default\n" and "Set HOTSHAPE_CACHE" in done.stderr
