"""Tuners for the tests, and ways to run them."""

import json
from pathlib import Path

from tests.support.cli import ROOT, hotshape

EXAMPLES = ROOT / "examples" / "kernels"
# It waits by the clock, so which candidate is fastest does not depend on the machine.
_WAITER = '''
import numpy as np
from hotshape import Case, Kernel

SOURCE = """
#include <time.h>
static void wait_us(double us) {
    struct timespec from, now;
    clock_gettime(CLOCK_MONOTONIC, &from);
    do clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - from.tv_sec) * 1e6 + (now.tv_nsec - from.tv_nsec) / 1e3 < us);
}
void twice(T *x, T *out, int n) {
    for (int i = 0; i < n; i++) out[i] = 2 * x[i];
    BODY
}
"""


def arguments(case, rng):
    x = rng.integers(1, 99, case.sizes["bytes"] // 8).astype(case.dtype("T"))
    return {"x": x, "out": np.zeros_like(x), "n": x.size}


fields = dict(
    language="c", source=SOURCE, function="twice", parameters={"US": [20, 300, 400]}, default={"US": 300},
    cases=[Case(types={"T": "int"}, sizes={"bytes": 512})],
    arguments=arguments, reference=lambda x, **_: {"out": 2 * x},
)
kernel = Kernel(**fields | dict(CHANGES))
'''


def write_tuner(folder, name="twice", body="wait_us(US);", changes=""):
    path = Path(folder, f"tuning_{name}.py")
    path.write_text(_WAITER.replace("BODY", body).replace("CHANGES", changes))
    return path


def tune(out, *arguments, status=0, env=None):
    """Each tuner's JSON. The spaces are small, so a run ends long before its budget."""
    done = hotshape("kernel", "tune", "-o", out, "--budget", "10m", "--json", *arguments, env=env)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr + done.stdout
    return json.loads(done.stdout)["tuners"]


def problems(tuners):
    return [problem for tuner in tuners.values() for problem in tuner["result"]["problems"]]


def only_cache(out):
    (path,) = Path(out).glob("*_cache.json")
    return json.loads(path.read_text())


def outcomes(out):
    return {key: entry["outcome"] for key, entry in only_cache(out)["cache"].items()}
