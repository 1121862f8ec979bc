"""Run `hotshape tune` as a user would, and watch what it takes."""

import subprocess
import sys
import time
from pathlib import Path

from hotshape.store.result_files import read_results

COMMAND = [sys.executable, "-m", "hotshape"]


def tune(*arguments, out):
    """The result, the wall time in seconds, and the coordinator's peak memory in MB."""
    started, peak_mb = time.monotonic(), 0.0
    process = subprocess.Popen([*COMMAND, "tune", *map(str, arguments), "--out", str(out)])
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                peak_mb = int(line.split()[1]) * 1024 / 1e6
        time.sleep(0.1)
    return read_results(Path(out)), time.monotonic() - started, peak_mb
