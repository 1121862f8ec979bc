import csv
import math

import pytest
import yaml

from hotshape.backends.amd.tensile import documents, problem_type
from hotshape.backends.amd.tensile.architectures import ARCHITECTURES
from hotshape.backends.amd.tensile.jobs import find_jobs
from hotshape.backends.amd.tensile.limits import buildable
from hotshape.backends.amd.tensile.search import kernels
from hotshape.backends.amd.tensile.tiles import Tiling
from hotshape.records.problem import Problem
from hotshape.workload.reading import read_workload
from tests.backends.amd.support import Bench, Checkout, line, rule
from tests.support.cli import hotshape

# By architecture and input type: k of the 16x16 and the 32x32 instruction.
DEPTHS = {
    "gfx942": {"bf16": (16, 8), "f32": (4, 2), "f64": (4,), "tf32": (8,), "f8e4m3": (32, 16), "i8": (32, 16)},
    "gfx950": {
        "bf16": (32, 16),
        "f32": (4, 2),
        "f64": (4,),
        "tf32": (32, 16),
        "f8e4m3": (128, 64),
        "i8": (64, 32),
    },
}


def config_for(problem, architecture="gfx942"):
    text = documents.tensile_config(problem, 1, ARCHITECTURES[architecture], None)
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_measured_ranking_threshold_groups_and_reuse(tmp_path):
    times = {100: 10, 200: 500, 300: 0.01, 400: 90}
    rules = [rule({"M": m}, times={1: us}) for m, us in times.items()]
    bench = Bench(tmp_path / "hipblaslt/build/release/clients", *rules, rule({"M": 50}, times={}))
    log = (
        line(50)
        + line(100) * 60
        + line(100, beta=1) * 40
        + line(200)
        + line(300)
        + line(400, trans="NN", dtype="f16_r")
    )
    (tmp_path / "app.log").write_text(log)
    command = [
        "tensile",
        "configs",
        "hipblaslt",
        "app.log",
        "-d",
        1,
        "-a",
        "gfx942",
        "-w",
        "work",
        "--thr",
        4,
    ]
    done = hotshape(*command, cwd=tmp_path)
    assert done.returncode == 0 and "50x64x512 bf16 is ranked by an estimate" in done.stderr
    assert (tmp_path / "app.log").read_text() == log

    ranked = [row for row in rows(tmp_path / "work/app.csv") if row["source"] == "measured"]
    assert [(row["m"], row["call_count"]) for row in ranked][:4] == [
        ("100", "60"),
        ("200", "1"),
        ("100", "40"),
        ("400", "1"),
    ]
    assert float(ranked[0]["total (us)"]) == pytest.approx(600, rel=0.01)
    assert [row["m"] for row in rows(tmp_path / "work/unique_gemms.csv")] == ["100", "200", "400"]
    tunings = tmp_path / "work/tunings"
    assert yaml.safe_load((tunings / "config_BBS_TN.yaml").read_text())["Sizes"] == [
        [100, 64, 1, 512],
        [200, 64, 1, 512],
    ]
    assert [
        (e.problem.m, e.problem.a_type) for e in read_workload(tunings / "config_HHS_NN.yaml").entries
    ] == [(400, "f16")]
    calls = {job.name: job.calls for job in find_jobs(tmp_path / "work")[0]}
    assert calls == {"BBS_TN_100x64x1x512": 100, "BBS_TN_200x64x1x512": 1, "HHS_NN_400x64x1x512": 1}

    edited = tunings / "BBS_TN_200x64x1x512.yaml"
    edited.write_text(
        mine := edited.read_text().replace("NumElementsToValidate: 128", "NumElementsToValidate: -1")
    )
    (tmp_path / "app.log").write_text(line(600) + log)
    earlier = len(bench.entries)
    assert "was edited" in hotshape(*command, cwd=tmp_path).stderr and edited.read_text() == mine
    assert {entry["M"] for entry in bench.entries[earlier:]} == {128, 50, 600}


def test_an_estimate_needs_no_gpu_and_spares_a_table_in_the_work_folder(tmp_path):
    table = "m,n,k,trans_a,trans_b,dtype,calls\n4096,4096,4096,T,N,bf16,9\n64,64,64,T,N,bf16,1\n"
    (tmp_path / "shapes.csv").write_text(table)
    done = hotshape("tensile", "configs", "shapes.csv", "-w", ".", "--estimate", "--thr", 1, cwd=tmp_path)
    assert done.returncode == 0 and (tmp_path / "shapes.csv").read_text() == table
    assert [row["source"] for row in rows(tmp_path / "shapes_ranked.csv")] == ["estimated"] * 2
    [job] = find_jobs(tmp_path)[0]
    assert job.document["LibraryLogic"]["ArchitectureName"] == "gfx950"
    done = hotshape("tensile", "configs", "shapes.csv", "--hipblaslt", "nowhere", cwd=tmp_path)
    assert done.returncode == 2 and "--estimate" in done.stderr


def test_a_real_profile_gets_a_config_for_each_heavy_size(test_data, tmp_path):
    log = test_data / "samples/amd/mask64_Llama-3.1-8B_training.yaml"
    assert hotshape("tensile", "configs", log, "-w", tmp_path, "--estimate", "--thr", 0).returncode == 0
    jobs, damaged = find_jobs(tmp_path)
    assert (len(jobs), sum(job.calls for job in jobs), damaged) == (15, 15_480, [])


@pytest.mark.parametrize("architecture", DEPTHS)
@pytest.mark.parametrize("dtype", DEPTHS["gfx942"])
def test_configs_use_only_the_hardwares_instructions_and_tiles_that_fit(architecture, dtype):
    instructions = {
        (side, side, k, 1) for side, k in zip((16, 32), DEPTHS[architecture][dtype], strict=False)
    }
    for m, n, k in [(1, 1, 1), (300, 3, 7000), (600, 500, 96)]:
        problem = Problem.of(m, n, k, dtype, trans_a="T")
        config = config_for(problem, architecture)
        [[kind, search]] = config["BenchmarkProblems"]
        [size] = search["BenchmarkFinalParameters"][0]["ProblemSizes"]
        read_back = problem_type.problem_from(kind, size["Exact"])
        label = read_back.label.removesuffix(" scalar scales")  # an fp8 config takes them
        assert (label, read_back.d_type) == (problem.label, problem.d_type)
        [group] = search["ForkParameters"][-1]["Groups"]
        assert group
        for entry in group:
            mi = entry["MatrixInstruction"]
            tile = mi[0] * mi[4] * mi[5] * mi[7], mi[1] * mi[3] // mi[4] * mi[6] * mi[8]
            assert tuple(mi[:4]) in instructions | ({(4, 4, 4, 16)} if architecture == "gfx942" else set())
            assert tile[0] < m + 16 and tile[1] < n + 16 and math.prod(tile) <= 256 * 464
            assert 1 <= entry["GlobalSplitU"] <= max(1, k // 256) and mi[7] * mi[8] <= 4


def test_thin_problems_split_k_and_large_ones_take_large_tiles():
    gpu = ARCHITECTURES["gfx942"]
    assert kernels(Problem.of(512, 8, 16384, "bf16"), gpu)[0]["GlobalSplitU"] >= 4
    for kernel in kernels(Problem.of(8192, 8192, 8192, "bf16"), gpu):
        assert (
            kernel["GlobalSplitU"] == 1 and math.prod(Tiling(kernel["MatrixInstruction"], 1).tile) >= 128**2
        )


def test_a_large_gemm_gets_a_wide_search_within_tensiles_limits():
    gpu, problem = ARCHITECTURES["gfx942"], Problem.of(30_000, 6000, 5000, "bf16")
    found = kernels(problem, gpu)
    varied = {name for kernel in found for name, value in kernel.items() if value != found[0].get(name)}
    assert len(found) >= 300 and len(varied) >= 19 and found == kernels(problem, gpu)
    for kernel in found:
        tile_m, tile_n = Tiling(kernel["MatrixInstruction"], 1).tile
        buffered = tile_m * (not kernel["DirectToVgprA"]) + tile_n
        assert max(kernel["MatrixInstruction"][5:7]) <= 32
        assert kernel["StaggerUStride"] >= 2 * kernel["DepthU"]
        assert 2 * buffered * kernel["DepthU"] * (2 - kernel["1LDSBuffer"]) <= 65_536
    square = found[0] | {"MatrixInstruction": [16, 16, 16, 1, 1, 8, 8, 2, 2], "DepthU": 32, "1LDSBuffer": 1}
    square |= {"VectorWidthA": 8, "VectorWidthB": 8, "MIArchVgpr": False, "ClusterLocalRead": 1}
    assert buildable(problem, gpu, square) and not buildable(problem, gpu, square | {"MIArchVgpr": True})


def test_epilogues_suit_the_types_and_harmful_defaults_are_off():
    config = config_for(Problem.of(64, 64, 256, "f8e4m3", trans_a="T"))
    settings = config["GlobalParameters"]
    assert [settings[name] for name in ("ExitOnFails", "SleepPercent", "UseEffLike")] == [0, 0, False]
    assert (settings["DataInitTypeA"], settings["DataInitTypeB"]) == (12, 13)
    assert config["BenchmarkProblems"][0][0]["BiasDataTypeList"] == ["S", "B"]
    wide = kernels(Problem.of(64, 64, 256, "f8e4m3", trans_b="T"), ARCHITECTURES["gfx950"])
    assert {kernel["LocalReadVectorWidth"] for kernel in wide} == {16}
    [[fields, search]] = config_for(Problem.of(64, 64, 256, "i8"))["BenchmarkProblems"]
    assert "UseBias" not in fields and len(search["BenchmarkFinalParameters"]) == 1
    with pytest.raises(ValueError, match="no kernels from f16 to bf16"):
        problem_type.section(Problem.of(64, 64, 256, "f16", d_type="bf16"))


@pytest.mark.parametrize(("package", "letter"), [("tensilelite", "F8N"), ("Tensile", "F8")])
def test_gekos_flags_and_the_checkouts_letter_for_fp8(tmp_path, package, letter):
    checkout = Checkout(tmp_path / "hipblaslt", package)
    (tmp_path / "app.log").write_text(line(32, 16, extra="--a_type f8_r --b_type f8_r"))
    typed = "app.log -d 0 --keep_thr 0.5 --arch gfx942_80cu -b ductile --search-space=generic -v 2 --estimate"
    done = hotshape("tensile", "configs", *typed.split(), "--hipblaslt", checkout.root, cwd=tmp_path)
    assert done.returncode == 0 and done.stderr.count("has no effect") == 2
    [job] = find_jobs(tmp_path / "workdir")[0]
    assert job.document["BenchmarkProblems"][0][0]["DataType"] == letter
    assert job.document["LibraryLogic"]["ArchitectureName"] == "gfx942"


def test_a_part_with_fewer_compute_units_gets_fewer_workgroups():
    problem = Problem.of(1024, 1024, 4096, "bf16")

    def workgroups(name):
        best = kernels(problem, ARCHITECTURES[name])[0]
        tile_m, tile_n = Tiling(best["MatrixInstruction"], 1).tile
        return math.ceil(1024 / tile_m) * math.ceil(1024 / tile_n) * best["GlobalSplitU"]

    assert workgroups("gfx942_80cu") <= 80 < workgroups("gfx942") <= 304


def test_gfx1250_gets_its_own_instructions_and_no_config_for_types_without_one(tmp_path):
    table = "m,n,k,dtype\n2,1,64,bf16\n900,700,4096,f8e4m3\n64,64,64,f64\n"
    (tmp_path / "sizes.csv").write_text(table)
    flags = ["-a", "gfx1250_96cu", "--estimate", "--thr", 0]
    done = hotshape("tensile", "configs", "sizes.csv", *flags, cwd=tmp_path)
    assert done.returncode == 0 and "no instruction of gfx1250 for f64" in done.stderr
    for job, depth in zip(find_jobs(tmp_path / "workdir")[0], (32, 128), strict=True):
        forks = job.document["BenchmarkProblems"][0][1]["ForkParameters"]
        assert {"WavefrontSize": [32]} in forks and job.document["LibraryLogic"]["ScheduleName"] == "gfx1250"
        assert {tuple(kernel["MatrixInstruction"][:3]) for kernel in forks[-1]["Groups"][0]} == {
            (16, 16, depth)
        }


@pytest.mark.parametrize("name", ["app.csv", "unique_gemms.csv", "timings.json"])
def test_a_file_of_the_users_is_refused_before_anything_is_timed(tmp_path, name):
    bench = Bench(tmp_path / "bin")
    (tmp_path / "app.log").write_text(line(100))
    (mine := tmp_path / name).write_text(
        text := "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,d_type,compute_type\n"
    )
    command = ["tensile", "configs", "app.log", "-w", ".", "--hipblaslt", bench.path]
    done = hotshape(*command, cwd=tmp_path)
    assert done.returncode == 2 and f"{name} would be replaced" in done.stderr
    assert mine.read_text() == text and all(entry["M"] != 100 for entry in bench.entries)
    mine.unlink()
    assert [hotshape(*command, cwd=tmp_path).returncode for _ in range(2)] == [0, 0]
