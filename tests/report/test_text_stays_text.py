"""Text from users' files, in everything that hotshape writes."""

import ast
import csv
import io
import json
import os
import re
import subprocess
import unicodedata
from pathlib import Path

import pytest
from msgspec.structs import replace

from hotshape.backends.amd import quicktune
from hotshape.commands.kernel_export import export_kernels
from hotshape.commands.report import write_report
from hotshape.errors import InputError
from hotshape.records.problem import Problem
from hotshape.records.result import Status, Winner
from hotshape.records.space import Candidate
from hotshape.records.subject import KernelCase, Opaque
from hotshape.records.trial import Drift, Outcome, Trial
from hotshape.report import closing, comparison_view, recheck
from hotshape.report.comparison import compare_tables
from hotshape.report.page import commands
from hotshape.store.result_files import json_text, write_results
from tests.backends.amd.support import install, line
from tests.report.made_up import GPU, row, save, table
from tests.support.cli import hotshape

MARKUP = "<img src=x onerror=ran=1>\"'></script></title></svg><script>ran=1</script><!--<script>{{7*7}}$\\x$"
STEERING = "[bold]\x1b[2J\x1b]0;x\x07\x9b2J\u202e\r\nWhole workload: 9×"
SHELL = "a b'\"; touch ran; $(touch ran) `touch ran` *"
FORMULAS = [
    "=1+1",
    "+A1",
    "-A1",
    "@SUM(A1)",
    " \t=1+1",
    "x\r=1+1",
    "x\n=1+1",
    "x;=1+1",
    'x;"=1+1',
    "\uff1d1+1",
]


def saturated(text, backend="cuda"):
    """A result with the text in every field that takes any, and its trials."""
    device = replace(
        GPU,
        id=text,
        backend=backend,
        model=text,
        versions={text: text},
        details={text: text},
        verification=text,
    )
    winner = Winner(
        family=text,
        params={text: text},
        plan={},
        device=text,
        rounds=8,
        other_regimes={text: 1.1},
        conditions={text: text},
    )
    problem = Problem.of(64, 16, 512, text, activation=text, unknown=((text, text),))
    rows = [
        row(problem, 9.0, 3.0, winner=winner, key=text, label=text, default=text, failures={text: 1}),
        row(100, 9.0, label=text, status=Status.FAILED, reason=text),
    ]
    rows[1] = replace(rows[1], subject=Opaque({text: text}))
    if backend == "source":
        rows = [replace(each, subject=KernelCase(text, {text: text}, {text: 1})) for each in rows]
    trials = [
        Trial(text, winner.candidate, Outcome.OK, 3.0, 9.0, 1.0),
        Trial(text, Candidate.of(text, {text: 1}), Outcome.OK, 5.0, 9.0, 1.0),
        Trial(text, Candidate.of(text, {text: 2}), Outcome.BUILD_FAILED, reason=text),
    ]
    drift = (Drift(text, text, 1.0, 2.0, {text: text}),)
    return table(rows, device, notices=(text,), drift=drift, error=text), trials


def steers(output):
    controls = [c for c in output if unicodedata.category(c) in ("Cc", "Cf") and c != "\n"]
    return controls or re.findall(r"(?m)^\s*Whole workload: 9", output)


@pytest.mark.parametrize("backend", ["cuda", "source"])
def test_in_the_page(tmp_path, visit, backend):
    folder = save(tmp_path / MARKUP.replace("/", ""), *saturated(MARKUP, backend))
    report = write_report(folder, against=folder, out=tmp_path / "page.html")
    page = visit(report.pages[0], bypass_csp=True)  # the policy is only a second line of defence
    page.click("tr.row")
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 2]
    assert page.title().endswith(MARKUP)
    for place in ("td.label", ".details dd", ".comparison td", ".untuned", ".conditions", ".alarm"):
        assert MARKUP in page.locator(place).first.inner_text()
    assert MARKUP[:25] in page.locator("svg").first.text_content()
    assert page.locator(".effects h3").all_inner_texts() == [MARKUP] * (backend == "source")


@pytest.mark.parametrize("text", FORMULAS, ids=ascii)
def test_in_spreadsheets(tmp_path, text):
    result, _ = saturated(text)
    write_results(tmp_path, result)
    settings = {"cold_iters": "-1", "iters": "-1", "architecture": "gfx942", "workspace_bytes": "0"}
    settings["hipblaslt"] = "100000"
    rows = [row(100, 9.0, default=text), row(Problem.of(8, 8, 8, text), None, status=Status.UNSUPPORTED)]
    exported = quicktune.files(table(rows, replace(GPU, versions=settings)), None)
    for sheet in (
        (tmp_path / "results.csv").read_bytes().decode(),
        exported["tuning_result.csv"],
        exported["analysis.csv"],
    ):
        assert text[-2:] in sheet
        for delimiter in ",;\t":
            cells = [
                cell
                for each in csv.reader(io.StringIO(sheet, newline=""), delimiter=delimiter)
                for cell in each
            ]
            assert not [cell for cell in cells if re.match(r"\s*([=+@\uff1d]|-[A-Z])", cell)]


@pytest.mark.parametrize("text", [SHELL, "-rf", "~", STEERING.replace("\n", "") + "'\n" + SHELL], ids=ascii)
def test_in_commands_to_paste(tmp_path, text):
    install(tmp_path / "bin" / "hotshape", "import json, sys; print(json.dumps(sys.argv[1:]))")

    def arguments(command):
        assert command.isprintable()
        env = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
        return json.loads(subprocess.check_output(["bash", "-c", command], cwd=tmp_path, env=env))

    def deploy(folder, backend):
        return commands.deploy_command(folder, saturated(text, backend)[0])[1]

    folder, word = Path(text), f"./{text}" if text == "-rf" else text
    again = f"{commands.verify_command(folder)} {commands.problem_flag(text)}"
    assert arguments(again) == ["verify", word, f"--problem={text}"]
    assert arguments(deploy(folder, "cuda"))[:3] == ["run", word, "--"]
    assert arguments(deploy(folder / "twice", "source"))[:4] == ["kernel", "export", word, "-o"]
    tree = ast.parse(deploy(folder, "cpu"))
    assert [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)] == [text]
    assert not (tmp_path / "ran").exists()


def cache_file(folder, winner, arch="x86_64", spelling="int", algorithm="twice"):
    decision = {
        "schema": 1,
        "types": {"key_type": spelling},
        "status": "improved",
        "default": winner,
        "winner": winner,
    }
    document = {"algo_name": algorithm, "arch_name": arch, "hotshape": decision}
    (path := folder / "twice_cache.json").write_text(json.dumps(document))
    return path


def test_in_headers_a_value_stays_one_string(tmp_path):
    text = '"; }\n#error ran\n*/ ??/ \U0001f600\x01' + "7\\"
    for _ in range(2):  # the second export reads the first one's comments
        export_kernels(cache_file(tmp_path, {"MODE": text}), tmp_path / "twice.hpp")
    (tmp_path / "main.cpp").write_text(
        '#include "twice.hpp"\nextern "C" int puts(const char *);\n'
        "int main() { puts(hotshape::twice_config<hotshape::arch::x86_64, int>::MODE); }"
    )
    subprocess.run(["c++", "-std=c++17", "-Wno-trigraphs", "main.cpp"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]).decode() == text + "\n"


@pytest.mark.parametrize("format_name", ["cpp", "rocprim"])
@pytest.mark.parametrize("field", ["winner", "arch", "spelling", "algorithm"])
def test_in_headers_a_name_that_is_code_is_refused(tmp_path, format_name, field):
    fields = {"winner": {"block_size_x": 64, "ipt": 2}, "arch": "gfx942"}
    assert export_kernels(cache_file(tmp_path, **fields), tmp_path / "good", format=format_name)
    code = "gfx942;\n#error ran"
    fields[field] = {code: 1} if field == "winner" else code
    with pytest.raises(InputError, match="no name in C"):
        export_kernels(cache_file(tmp_path, **fields), tmp_path / "bad", format=format_name)
    assert not (tmp_path / "bad").exists()


def test_in_the_terminals_tables_and_json(capsys):
    result, _ = saturated(STEERING)
    finding = recheck.Recheck(
        key="",
        label=STEERING,
        share=1.0,
        state=recheck.RecheckState.WRONG,
        reason=STEERING,
        stored_speedup=2.0,
    )
    found = recheck.Rechecked(
        folder=STEERING, device=result.devices[0], differences={}, elapsed_s=1.0, interrupted=False,
        stored_speedup=2.0, speedup=None, speedup_ci=None, notices=(), problems=(finding,),
    )  # fmt: skip
    for show in (
        lambda: closing.print_result(result),
        lambda: comparison_view.print_comparison(compare_tables(result, result, (STEERING, STEERING), 5.0)),
        lambda: recheck.print_rechecked(found),
        lambda: print(json_text(result.to_json())),
    ):
        show()
        output = capsys.readouterr().out
        assert "[bold]" in output
        assert not steers(output)
    assert json.loads(output)["error"] == STEERING


def test_in_the_terminal_from_a_log(tmp_path):
    word = STEERING.partition("\r")[0]
    log = (
        line(100) + line(200, dtype=word) + line(300, extra=f"--activation_type {word} --{word}") + line(word)
    )
    (path := tmp_path / f"{word}.log").write_text(log)
    for arguments in (
        ["inspect", path],
        ["tune", path, "--backend", "cpu", "-o", tmp_path / word],
        ["verify", path],
    ):
        done = hotshape(*arguments)
        assert "[bold]" in done.stdout + done.stderr
        assert not steers(done.stdout + done.stderr)
