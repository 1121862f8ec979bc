"""`kernel replay`, the formats that it reads, and the replay back end."""

import gzip
import json
import math

import pytest

from benchmarks import scheduling
from hotshape.backends.replay.recording import read_recording
from hotshape.backends.replay.runs import replay_file
from hotshape.errors import InputError
from hotshape.records.subject import Opaque
from hotshape.records.task import Task
from hotshape.records.trial import Outcome
from tests.support.cli import hotshape

CONFIGS = [(x, y) for x in (16, 32, 64, 128, 256) for y in range(1, 9) if x * y <= 1024]


def milliseconds(x, y):
    return None if (x, y) == (16, 1) else 1 + abs(math.log2(x / 64)) + abs(y - 5) / 4


def cache_text(failure=None, time=milliseconds):
    """As Kernel Tuner leaves it before it has finished."""
    lines = ['{"kernel_name": "k", "tune_params_keys": ["x", "y"], "tune_params": {},\n"cache": {']
    for x, y in CONFIGS:
        result = {"time": time(x, y)} if time(x, y) else failure or {"time": "CompilationFailedConfig"}
        entry = {"x": x, "y": y, **result, "compile_time": 900, "benchmark_time": 100}
        lines.append(f'"{x},{y}": {json.dumps(entry)},')
    return "\n".join(lines)


def t4_text():
    results = [
        {
            "configuration": {"x": x, "y": y},
            "invalidity": "correct" if (time := milliseconds(x, y)) else "compile",
            "correctness": 1,
            "times": {"compilation": 900, "benchmark": 100, "runtimes": [time, time] if time else []},
            "measurements": [{"name": "time", "value": time or "CompilationFailedConfig"}] * (y % 2),
        }
        for x, y in CONFIGS
    ]
    return json.dumps(
        {"schema_version": "1.0.0", "metadata": {"timeunit": "miliseconds"}, "results": results}
    )


def csv_text():
    times = ((x, y, milliseconds(x, y)) for x, y in CONFIGS)
    rows = (f"{x}, {y},{time * 1e3 if time else 'CompilationFailedConfig'},1" for x, y, time in times)
    return "\ufeffx,y,us,cost_s\r\n" + "\r\n".join(rows) + "\r\n\r\n"


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture
def cache(tmp_path):
    return written(tmp_path / "cache.json", cache_text()[:-1] + "}\n}")


@pytest.mark.parametrize(
    "content",
    [
        cache_text()[:-1] + "}\n}",
        cache_text(),
        cache_text() + '\n"512,1": {"x": 512, "y": 1, "ti',
        cache_text({"__error__": "CompilationFailedConfig"}),
        gzip.compress(cache_text().encode(), mtime=0),
        gzip.compress(cache_text().encode(), mtime=0)[:-8],
        t4_text(),
        csv_text(),
    ],
    ids=["finished", "unfinished", "cut", "new marker", "gzip", "cut gzip", "T4", "CSV"],
)
def test_every_format_gives_the_same_space(tmp_path, content):
    recording = read_recording(written(tmp_path / "recording", content))
    assert recording.names == ("x", "y")
    assert recording.entries.pop((16, 1)) == (Outcome.BUILD_FAILED, None, 1.0)
    assert recording.entries == {c: (Outcome.OK, milliseconds(*c) * 1e3, 1.0) for c in CONFIGS[1:]}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "line 1: a table needs"),
        ("x,time\n1,2\n", "line 1: a table needs"),
        ("us\n1\n", "line 2: every entry needs"),
        ("x,us\n1,2\n2\n", "line 3: the row has 1 cells, but the header has 2"),
        ("x,us\n1,2\n2,-1\n", "line 3: us is -1"),
        ("x,us\n1,\n", "no configuration with a time"),
        ('{"a": 1}', "neither `cache` nor `results`"),
        ('{\n"cache": ]\n\n}', "line 2: not JSON"),
        ('{"tune_params_keys": ["x"], "cache": {"1": {"time": 1}}}', "lacks the field 'x'"),
        ('{"tune_params_keys": ["x"], "cache": [1]}', "is damaged"),
        ('{"schema_version": "2.0.0", "results": []}', "T4 version 2.0.0"),
        (b"\xff\xfe\x00", "a table needs"),
        (b"\x1f\x8bnot really gzip", "damaged gzip file"),
    ],
)
def test_a_bad_recording_is_explained(tmp_path, content, complaint):
    with pytest.raises(InputError, match=complaint) as caught:
        read_recording(written(tmp_path / "bad", content))
    assert str(tmp_path / "bad") in str(caught.value)


def test_the_json_lists_what_each_run_tried(cache):
    arguments = ("kernel", "replay", cache, "--max-fevals", 5, "--seeds", 3, "--json")
    output = hotshape(*arguments, check=True).stdout
    document = json.loads(output)
    assert (document["schema"], [run["seed"] for run in document["runs"]]) == (1, [0, 1, 2])
    tried = [{(params["x"], params["y"]) for params in run["tried"]} for run in document["runs"]]
    assert all(len(configs) == 5 and configs <= set(CONFIGS) for configs in tried)
    fractions = [1 / min(milliseconds(*c) or math.inf for c in configs) for configs in tried]
    assert document["fraction_of_optimum"] == pytest.approx(sum(fractions) / 3)
    assert hotshape(*arguments, env={"PYTHONHASHSEED": 7}).stdout == output


def test_a_budget_beyond_the_space_tries_all_of_it(cache):
    table = hotshape("kernel", "replay", cache, "--max-fevals", 999, "--strategy", "brute_force").stdout
    assert table.splitlines()[1].split() == ["0", str(len(CONFIGS)), "1,000.0", "1.000", "x=64", "y=5"]


@pytest.mark.parametrize(
    "flags",
    [("--strategy", "best"), ("--max-fevals", 0), ("--seeds", 0), ("--noise", "nan"), ("--warm-start", "no")],
)
def test_bad_flags_get_one_sentence(cache, flags):
    process = hotshape("kernel", "replay", cache, *flags)
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (2, "", 1)


def test_times_that_were_not_paid_for_change_nothing(cache, tmp_path):
    (run,) = replay_file(cache, max_fevals=14).runs
    paid = {(params["x"], params["y"]) for params in run.tried}
    other = cache_text(time=lambda x, y: milliseconds(x, y) if (x, y) in paid else 0.01)
    assert replay_file(written(tmp_path / "other", other), max_fevals=14).runs[0].tried == run.tried


def test_recorded_costs_are_charged(cache, tmp_path):
    (run,) = replay_file(cache, budget_s=7).runs
    assert (len(run.tried), run.cost_s) == (7, 7)
    with pytest.raises(InputError, match="records no costs"):
        replay_file(written(tmp_path / "free.csv", "x,us\n1,2\n"), budget_s=7)


def test_under_noise_a_run_is_judged_by_the_true_time_of_its_choice(cache):
    runs = replay_file(cache, strategy="brute_force", seeds=range(10), noise_percent=50).runs
    assert all(run.fraction_of_optimum == pytest.approx(1 / milliseconds(**run.best)) for run in runs)
    assert min(run.fraction_of_optimum for run in runs) < 1


def test_a_warm_start_begins_with_the_donors_winner(cache, tmp_path):
    donor = written(tmp_path / "donor.csv", "y,unroll,x,us\n2,1,32,5\n7,1,128,3\n7,2,128,9\n9,1,512,1\n")
    assert replay_file(cache, warm_start=[donor], max_fevals=1).runs[0].tried == [{"x": 128, "y": 7}]
    with pytest.raises(InputError, match="lacks y"):
        replay_file(cache, warm_start=[written(tmp_path / "other.csv", "x,us\n32,5\n")])


def test_the_whole_engine_runs_on_recordings(cache):
    recordings = {"t": (read_recording(cache), (256, 1))}
    evaluations = scheduling.scheduled(
        [Task(key="t", label="t", calls=1, subject=Opaque())], recordings, 0, None
    )
    assert evaluations[0] == ("t", 4000)
    assert sorted(us or 0 for _, us in evaluations) == sorted((milliseconds(*c) or 0) * 1e3 for c in CONFIGS)


def test_a_published_space_has_its_published_counts(test_data):
    recording = read_recording(test_data / "spaces" / "convolution_milo__A100.json.gz")
    assert (len(recording.entries), sum(bool(e.us) for e in recording.entries.values())) == (4362, 4201)
    assert recording.best_us == pytest.approx(553.6, abs=0.05)
