"""Each language and each built-in algorithm once on a real GPU, at a small size."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor

import pytest

from hotshape.backends.cuda.discovery import presence
from hotshape.backends.options import BackendOptions
from tests.backends.source.support import EXAMPLES, only_cache, outcomes, problems, tune
from tests.backends.source.test_standin_gpu import TRITON_SCALARS

pytestmark = pytest.mark.gpu

FAULTY = '''
import numpy as np
from hotshape import Kernel

SOURCE = """
extern "C" __global__ void twice(const int *x, int *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && (MODE != 5 || x[i])) out[i] = 2 * x[i] + (MODE == 1 && i == 777);
    if (MODE == 2 && i == 0) __trap();
}
"""
kernel = Kernel(
    language="cuda", source=SOURCE, function="twice",
    parameters={"MODE": [0, 1, 2, 3, 4, 5]}, default={"MODE": 0},
    grid=16, block="2048 if MODE == 3 else 64 if MODE == 4 else 128",
    arguments=lambda case, rng: {"x": np.arange(1000, dtype="i4"), "out": np.zeros(1000, "i4"), "n": 1000},
    reference=lambda x, **_: {"out": 2 * x},
)
'''
# It waits for its stream, so no graph could hold it, and it is long enough for the power-limit test.
WAITING = '''
import numpy as np
from hotshape import Kernel

SOURCE = """
__global__ void add_one(int *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i]++;
}
extern "C" int run(void *scratch, size_t *bytes, int *x, int n, cudaStream_t stream) {
    if (!scratch) return 0;
    add_one<<<n / THREADS, THREADS, 0, stream>>>(x, n);
    return cudaStreamSynchronize(stream);
}
"""
kernel = Kernel(
    language="nvcc", source=SOURCE, function="run", parameters={"THREADS": [256]}, default={"THREADS": 32},
    arguments=lambda case, rng: {"x": np.zeros(2**24, "i4"), "n": 2**24}, reference=lambda x, n: {"x": x + 1},
)
'''
BUILT_IN = {
    "device_merge": "key_type=(int8_t value_type=empty_type|__half value_type=__int128_t)",
    "device_reduce": "key_type=short",
    "device_scan": "key_type=float",
    "device_radix_sort": "key_type=float value_type=int ",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, request):
    """Compiling takes nearly all the time, so the chosen tests' runs go side by side."""
    if not (found := presence(BackendOptions())).devices:
        pytest.skip(found.missing[0])
    folder = tmp_path_factory.mktemp("gpu")
    few = ("--size", "4MiB", "--max-fevals", 3, "--budget", "50s")
    commands = {name: ("--algo-regex", name, "--case-regex", cases, *few) for name, cases in BUILT_IN.items()}
    commands |= {name: (EXAMPLES / f"tuning_{name}.py", *few) for name in ("stencil", "scale", "softmax")}
    for name, text in {"faulty": FAULTY, "scalars": TRITON_SCALARS}.items():
        (folder / f"tuning_{name}.py").write_text(text)
        commands[name] = (folder / f"tuning_{name}.py", "--strategy", "brute_force", "--budget", "50s")
    chosen = " ".join(item.name for item in request.session.items if item.module is request.module)
    with ThreadPoolExecutor(len(commands)) as pool:
        yield {
            name: (folder / name, pool.submit(tune, folder / name, *command))
            for name, command in commands.items()
            if name in chosen
        }


@pytest.mark.parametrize("name", ["stencil", "scale", "softmax", *BUILT_IN])
def test_default_and_candidates_run_and_are_right(runs, name):
    if name == "softmax" and not importlib.util.find_spec("triton"):
        pytest.skip("Triton is not installed")
    out, run = runs[name]
    for problem in problems(run.result()):
        reasons = [path.read_text() for path in out.glob("*_cache.json")]
        assert problem["status"] in ("improved", "default_kept") and problem["verified"], problem
        assert problem["trials"] == 3 and not problem["failures"], reasons
        assert problem["default_us"] > 1


def test_triton_scalars_arrive_in_their_annotated_types(runs):
    pytest.importorskip("triton", reason="Triton is not installed")
    (problem,) = problems(runs["scalars"][1].result())
    assert problem["verified"] and problem["trials"] == 1 and not problem["failures"], problem


def test_faulty_cuda_candidates_cost_only_themselves(runs):
    out, run = runs["faulty"]
    run.result()
    assert outcomes(out) == {
        "0": "ok",
        "1": "wrong",
        "2": "crashed",
        "3": "unsupported",
        "4": "ok",
        "5": "wrong",
    }
    assert "out[777]" in only_cache(out)["cache"]["1"]["reason"]


def test_a_host_function_that_waits_for_its_stream_is_timed(runs, tmp_path):
    """Alone, since each of its samples holds the GPU until the gate gives up."""
    (tmp_path / "tuning_waiting.py").write_text(WAITING)
    (problem,) = problems(tune(tmp_path, tmp_path, "--iterations", 1, "--budget", "90s"))
    assert problem["verified"] and problem["trials"] == 1 and not problem["failures"], problem
    assert 30 < problem["default_us"] < 20_000  # 128 MiB of traffic, and none of the gate's tenth of a second
