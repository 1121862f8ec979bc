"""The GPU languages from end to end, with real NVRTC and Triton, on a stand-in for the driver."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from hotshape.backends.cuda.device import libraries
from hotshape.backends.source.measuring import hip_executor
from hotshape.backends.source.measuring.case_data import CaseData
from hotshape.backends.source.measuring.operands import Operands
from tests.backends.source.support import EXAMPLES, only_cache, outcomes, problems, tune, write_tuner

# It hands a host template to the C++ compiler.
NVCC = """#!/bin/sh
case "$1" in --*) exit;; esac
exec c++ -shared -fPIC -x c++ kernel.cu -x none "$CUDA_HOME/lib/libcuda.so.1" -o kernel.so
"""
PRELUDE = """#include <stddef.h>
extern "C" {
void standin_spend(double); size_t standin_dirty_bytes(); double standin_busy_us();
int cuStreamSynchronize(void *);
}"""
HOST_TEMPLATE = """
extern "C" int twice(void *scratch, size_t *bytes, {{ T }} *x, {{ T }} *out, int n, void *stream) {
    {% if US == 7 %} does not compile {% endif %}
    if (!scratch) return *bytes = n * sizeof *x, {{ US }} == 8;
    for (int i = 0; i < n; i++) out[i] = 2 * ((({{ T }} *)scratch)[i] = x[i]) + ({{ US }} == 9 && n < 2048);
    standin_spend({{ US }} == 10 && n < 2048 ? 400 : {{ US }});
    return 0;
}
"""
TRITON = """
import numpy as np, triton, triton.language as tl
from hotshape import Kernel

@triton.jit
def twice(x, one, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * one * tl.load(x + at, at < n), at < n)

kernel = Kernel(
    language="triton", function=twice, grid=4, parameters={"BLOCK": [32, 33], "num_warps": [1]},
    default={"BLOCK": 32, "num_warps": 4}, reference=lambda x, **_: {"out": 2 * x},
    arguments=lambda case, rng: {"x": np.arange(99, dtype="i4"), "one": 1, "out": np.zeros(99, "i4"),
                                 "n": 99},
)
"""
TRITON_SCALARS = """
import numpy as np, triton, triton.language as tl
from hotshape import Kernel

@triton.jit
def store_scalars(out, wide: tl.int64, exact: tl.float64, plain):
    tl.store(out, wide)
    tl.store(out + 1, exact)
    tl.store(out + 2, plain)

kernel = Kernel(
    language="triton", function=store_scalars, grid=1,
    parameters={"num_warps": [1]}, default={"num_warps": 2},
    arguments=lambda case, rng: {"out": np.zeros(3), "wide": -7, "exact": 0.25, "plain": np.float64(1.5)},
    reference=lambda **_: {"out": [-7, 0.25, 1.5]},
)
"""


@pytest.fixture(scope="module")
def standin(tmp_path_factory):
    if libraries.find_library("nvrtc", 13) is None:
        pytest.skip("NVRTC is not installed")
    home = tmp_path_factory.mktemp("standin")
    for folder in ("bin", "lib"):
        (home / folder).mkdir()
    source, library = Path(__file__).with_name("standin_gpu.cpp"), home / "lib" / "libcuda.so.1"
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", library], check=True)
    (home / "lib" / "libamdhip64.so").symlink_to(library)
    (home / "bin" / "nvcc").write_text(NVCC)
    (home / "bin" / "nvcc").chmod(0o755)
    return {"LD_LIBRARY_PATH": home / "lib", "CUDA_HOME": home}


def test_cuda_kernel_is_tuned_over_its_launch_geometry(standin, tmp_path):
    changes = """language="cuda", source='extern "C" __global__ void twice(T *x, T *out, int n) {}',
        parameters={"B": [8, 13, 32, 64, 2048]}, default={"B": 64},
        block="B", grid="1 if B == 8 else 64 / B" """
    tuner = write_tuner(tmp_path, changes=changes)
    (problem,) = problems(tune(tmp_path, tuner, "--strategy", "brute_force", "--devices", "0,1", env=standin))
    assert outcomes(tmp_path) == {
        "8": "wrong",
        "13": "crashed",
        "32": "ok",
        "64": "ok",
        "2048": "unsupported",
    }
    assert problem["winner"]["params"] == {"B": 32} and problem["speedup"] == pytest.approx(2)
    assert problem["default_us"] == pytest.approx(64)  # as in a graph, without the events and the spacer
    assert only_cache(tmp_path)["arch_name"] == "sm_90"


def test_host_templates_share_a_prelude_and_a_winner_holds_at_smaller_sizes(standin, tmp_path):
    changes = f"""language="nvcc", source=None, template={HOST_TEMPLATE!r}, default={{"US": 300}},
        prelude={PRELUDE!r}, parameters={{"US": [7, 8, 9, 10, 50, 400]}}"""
    tuner = write_tuner(tmp_path, changes=changes)
    (problem,) = problems(tune(tmp_path, tuner, "--strategy", "brute_force", "--size", 16384, env=standin))
    failed = {"7": "build_failed", "8": "unsupported", "9": "wrong"}
    assert outcomes(tmp_path) == failed | dict.fromkeys(["10", "50", "300", "400"], "ok")
    cache = only_cache(tmp_path)["cache"]
    assert cache["10"]["time"] == pytest.approx(0.01) and cache["10"]["reason"] == "it loses at bytes=4096"
    assert problem["winner"]["params"] == {"US": 50}
    assert problem["winner"]["other_regimes"] == pytest.approx({"bytes=4096": 6, "bytes=1024": 6})


def test_a_kernel_that_is_fast_only_in_a_clean_cache_does_not_win(standin, tmp_path):
    template = HOST_TEMPLATE.replace(
        "standin_spend(", "standin_spend({{ US }} == 20 * !!standin_dirty_bytes() ? 90 : "
    )
    changes = f"""language="nvcc", source=None, template={template!r}, default={{"US": 300}},
        prelude={PRELUDE!r}, parameters={{"US": [20, 50]}}"""
    (problem,) = problems(tune(tmp_path, write_tuner(tmp_path, changes=changes), env=standin))
    assert problem["winner"]["params"] == {"US": 50}


def host_function_tuner(folder, last_statement):
    template = HOST_TEMPLATE.replace("    return 0;", f"    {last_statement}\n    return 0;")
    changes = f"""language="nvcc", source=None, template={template!r}, default={{"US": 300}},
        prelude={PRELUDE!r}, parameters={{"US": [250]}}"""
    return write_tuner(folder, changes=changes)


def test_a_host_function_that_cannot_be_captured_is_timed(standin, tmp_path):
    tuner = host_function_tuner(tmp_path, "if (cuStreamSynchronize(stream)) __builtin_trap();")
    (problem,) = problems(tune(tmp_path, tuner, env=standin))
    assert (problem["default_us"], problem["speedup"]) == pytest.approx((300, 1.2))


@pytest.mark.parametrize(("hot_us", "wins"), [(300, True), (400, False)])
def test_a_winner_must_not_lose_at_the_power_limit(standin, tmp_path, hot_us, wins):
    slowed = f"if (standin_busy_us() > 5e4) standin_spend({{{{ 30 if US == 300 else {hot_us - 250} }}}});"
    (problem,) = problems(tune(tmp_path, host_function_tuner(tmp_path, slowed), env=standin))
    if wins:
        assert problem["winner"]["other_regimes"] == pytest.approx({"sustained": 330 / 300}, rel=1e-3)
    else:
        assert problem["status"] == "default_kept" and "sustained" in problem["reason"]


def test_triton_function_is_compiled_and_launched_without_its_constants(standin, tmp_path):
    pytest.importorskip("triton", reason="Triton is not installed")
    (tmp_path / "tuning_twice.py").write_text(TRITON)
    (problem,) = problems(tune(tmp_path, tmp_path, "--strategy", "brute_force", env=standin))
    assert outcomes(tmp_path) == {"32,1": "ok", "33,1": "build_failed", "32,4": "ok"}
    assert "power of 2" in only_cache(tmp_path)["cache"]["33,1"]["reason"]
    assert problem["speedup"] == pytest.approx(4)


def test_triton_gets_each_scalar_in_the_type_that_it_chose(standin, tmp_path):
    pytest.importorskip("triton", reason="Triton is not installed")
    (tmp_path / "tuning_scalars.py").write_text(TRITON_SCALARS)
    (problem,) = problems(tune(tmp_path, tmp_path, env=standin))
    assert problem["verified"] and not problem["failures"]


@pytest.mark.parametrize(("name", "size"), [("stencil", '"n": 4096'), ("softmax", '"rows": 32768')])
def test_the_gpu_examples_compile_and_their_defaults_get_the_right_arguments(standin, tmp_path, name, size):
    """The stand-in computes in their place, so only a real GPU tests the kernels themselves."""
    if name == "softmax":
        pytest.importorskip("triton", reason="Triton is not installed")
    shutil.copy(EXAMPLES / "stencil.cu", tmp_path)
    small = (EXAMPLES / f"tuning_{name}.py").read_text().replace(size, f"{size.split()[0]} 64")
    (tmp_path / f"tuning_{name}.py").write_text(small)
    (problem,) = problems(tune(tmp_path, tmp_path, "--max-fevals", 1, env=standin))
    assert problem["verified"] and problem["default_us"] == pytest.approx(8, rel=1e-3)


def test_hip_executor_holds_operands_checks_them_and_times_a_call(standin, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(standin["CUDA_HOME"]))
    monkeypatch.setattr(hip_executor, "installed_architectures", lambda: ["gfx90a"])
    executor, x = hip_executor.HipExecutor(0), np.arange(9)
    operands = Operands(executor, CaseData({"x": x, "out": 0 * x}, {"out": x}, {}), None)
    assert operands.check(lambda: ctypes.memmove(*reversed(operands.values.values()), x.nbytes)).passed
    assert not operands.check(lambda: None).passed
    assert operands.time(lambda: executor._hip.standin_spend(ctypes.c_double(25))) == pytest.approx(25)
