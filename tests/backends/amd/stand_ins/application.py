"""Stands in for a program that calls hipBLASLt, beside the stand-in bench that plays its library.

Each argument is a call, as a bench line. It logs them as the library would, with the solution that the
override file gives it, and prints that solution.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

bench = Path(sys.argv[0]).with_name("hipblaslt-bench")
quiet = {name: value for name, value in os.environ.items() if not name.startswith("HIPBLASLT_LOG_")}
logs = "HIPBLASLT_LOG_LEVEL" not in os.environ and int(os.environ.get("HIPBLASLT_LOG_MASK", 0)) & 32
for call in sys.argv[1:]:
    first_choice = ["--algo_method", "heuristic", "--requested_solution", "1", "--iters", "1"]
    answer = subprocess.check_output([bench, *call.split()[1:], *first_choice], env=quiet, text=True)
    index = re.search(r"Solution index: (\d+)", answer)[1]
    print(index)
    if logs:
        with Path(os.environ["HIPBLASLT_LOG_FILE"].replace("%i", str(os.getpid()))).open("a") as log:
            print(f"{call.strip()} --algo_method index --solution_index {index}", file=log)
sys.exit(int(os.environ.get("STAND_IN_STATUS", 0)))
