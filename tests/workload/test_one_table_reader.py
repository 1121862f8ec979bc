"""Every command reads a table in the same ways."""

import contextlib
import gzip
import json
import random

import pytest

from hotshape import read_workload
from hotshape.backends.replay import recording
from hotshape.backends.replay.runs import replay_file
from hotshape.backends.tunableop import validators
from hotshape.errors import InputError
from hotshape.instances.manifest import read_instances
from hotshape.workload import parameter_table
from tests.workload.test_every_format import SAVED, each_line, mutated
from tests.workload.test_table_forms import CASES

TABLE = "m,n,k,us\n64,128,4096,12.5\n128,32,1024,7.25\n"
ROWS = [(64, 128, 4096, 12.5), (128, 32, 1024, 7.25)]
READERS = {
    "inspect": lambda path: sorted(
        (e.problem.n, e.problem.m, e.problem.k, e.measured_us)
        for e in read_workload(path, strict=True).entries
    ),
    "sample": lambda path: [tuple(instance.values()) for instance in read_instances(path)],
    "replay": lambda path: [(*key, e.us) for key, e in recording.read_recording(path).entries.items()],
}
FORMS = {
    **{name: form for name, form in SAVED.items() if name != "colours"},
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: "# " + text.replace(",", "   "),
    "quotes": each_line(lambda _, line: '"' + line.replace(",", '","') + '"'),
    "markdown": each_line(lambda at, line: f"| {line.replace(',', ' | ')} |" + "\n|--|--|--|--|" * (at == 0)),
    "pandas": each_line(lambda at, line: f"{at - 1 if at else ''},{line}"),
    "last commas": each_line(lambda _, line: line + ",,"),
    "padded title": lambda text: f"Our sweep,,,\nDate,2026-01-02,,\n,,,\n{text},,,\n",
    "remarks": lambda text: f"# by hand, on Monday\n{text}#1,2,3,4\nTotal,160,5120,19.75\n",
    "units": lambda text: text.replace("us\n", "us\n-,-,-,(µs)\n"),
    "bold total": lambda text: f"{text}**Total**,,,19.75\n",
    "joined": lambda text: text.replace("\n128", "\nm,n,k,us\n128"),
    "points": lambda text: text.replace("64,", "64.0,"),
    "thousands": lambda text: text.replace("4096", '"4,096"').replace("1024", '"1,024"'),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("command", READERS)
def test_a_table_reads_alike_however_it_was_saved(command, form, save):
    assert repr(READERS[command](save(FORMS[form](TABLE)))) == repr(ROWS)


@pytest.mark.parametrize("command", ["sample", "replay"])
def test_a_fuzzed_table_is_read_or_gets_our_own_error(command, save):
    rng, read = random.Random(command), 0
    for _ in range(400):
        with contextlib.suppress(InputError):
            read += bool(json.dumps(READERS[command](save(mutated(TABLE.encode(), rng)))))
    assert read > 20


def test_instances_keep_their_axes_and_types(save):
    right = [{"tile_m": 64, "tile_n": 128, "pad_m": True}, {"tile_m": 128, "tile_n": 128, "pad_m": False}]
    for name in ("27_instances_semicolons.csv", "28_instances_pandas.csv"):
        assert json.dumps(read_instances(CASES / name)) == json.dumps(right)
    assert read_instances(save("Tile M,Other\n1,2\n")) == [{"tile_m": 1, "Other": 2}]
    assert read_instances(CASES / "29_instances_blank_row.csv") == [{"tile_m": 64, "tile_n": 128}]


def test_text_in_a_table_of_instances_stays_text(save):
    text = 'tile,order,share\n"64,128",007,1.0\n"128,256",NaN,0.5\n'
    assert json.dumps([list(instance.values()) for instance in read_instances(save(text))]) == json.dumps(
        [["64,128", "007", 1.0], ["128,256", "NaN", 0.5]]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,a\n1,2\n", "line 1: 2 columns are named 'a'"),
        ("a,,b\n1,2,3\n", "column 2 has values but no name"),
        ("a;b\n1;64\n2;1.024\n", "line 3: b is 1.024.*thousands"),
        ("a,b\n1,#REF!\n", "line 2: b is #REF!"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(text, cause, save):
    with pytest.raises(InputError, match=cause):
        read_instances(save(text))


def test_validators_are_read_from_a_file_that_a_spreadsheet_saved(save):
    text = (CASES / "01_validators.csv").read_text("utf-8")
    saved = text.replace(",", ";").replace("\n", ";\r\n").encode("utf-8-sig")
    assert validators.from_file(save(saved)) == dict(line.split(",")[1:] for line in text.splitlines())


def test_a_recording_with_another_objective_is_replayed_only_on_request(save):
    with pytest.raises(InputError, match=r"objective 'energy'.*--by-time"):
        replay_file(CASES / "15_t4_score.json")
    assert replay_file(CASES / "15_t4_score.json", by_time=True).runs[0].best == {"block": 32}

    def cache(rates):
        entries = {x: {"x": x, "time": x, "GFLOP/s": rate} for x, rate in zip((1, 2), rates, strict=True)}
        return save(json.dumps({"tune_params_keys": ["x"], "objective": "GFLOP/s", "cache": entries}))

    assert replay_file(cache([100, 50])).optimum_us == 1000
    with pytest.raises(InputError, match="objective 'GFLOP/s'"):
        replay_file(cache([100, 120]))


def test_a_recorded_time_has_the_unit_that_stands_beside_it(save):
    measurements = [{"name": "time", "value": 7, "unit": "us"}]
    result = {"configuration": {"x": 1}, "invalidity": "correct", "measurements": measurements}
    assert replay_file(save(json.dumps({"results": [result]}))).optimum_us == 7
    with pytest.raises(InputError, match="result 1: it has a time, but its invalidity is 'OK'"):
        replay_file(save(json.dumps({"results": [result | {"invalidity": "OK"}]})))
    assert replay_file(save("x;Time (ms)\n1;0,25\n2;500 us\n")).optimum_us == 250


def test_a_recording_may_quote_its_times_but_not_follow_other_text(save):
    text = json.dumps({"tune_params_keys": ["x"], "cache": {"1": {"x": 1, "time": "0.5"}}})
    assert replay_file(save(text)).optimum_us == 500
    with pytest.raises(InputError, match="remove any text before"):
        replay_file(save(f"Our sweep\n{text}"))


def test_a_recording_over_a_limit_is_refused_before_it_is_parsed(save, monkeypatch):
    monkeypatch.setattr(recording, "LARGEST_BYTES", 2**20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        replay_file(save(gzip.compress(b"{" * (2**20 + 1))))
    monkeypatch.setattr(recording, "_MOST_JSON_VALUES", 9)
    with pytest.raises(InputError, match="limit of 9 values"):
        replay_file(save("{" + "," * 10))
    with pytest.raises(InputError, match="limit of 2,000,000 lines"):
        parameter_table.read_columns("file", "x,us\n" + "1,2\n" * parameter_table.LINES)


def test_the_cut_row_of_a_packed_table_is_not_replayed(save):
    packed = gzip.compress(b"x,us\n1,500\n2,1234\n", compresslevel=0)
    assert replay_file(save(packed[: packed.index(b"34\n")])).optimum_us == 500
