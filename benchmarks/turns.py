"""Turns on one GPU. As a command, it imports a program's framework, waits for its turn, and runs it.

python benchmarks/turns.py LOCK PROGRAM
"""

import fcntl
import importlib
import os
import re
import runpy
import sys
import time
from pathlib import Path


def take(lock):
    """Closing the answer ends the turn. The wait is added to the lock's file, which `waited_s` reads."""
    started, descriptor = time.monotonic(), os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.write(descriptor, f"{os.environ['TURN_OF']} {time.monotonic() - started}\n".encode())
    return descriptor


def waited_s(lock):
    waits = (line.split() for line in Path(lock).read_text().splitlines())
    return sum(float(seconds) for name, seconds in waits if name == os.environ["TURN_OF"])


def run(lock, program):
    source = Path(program).read_text()
    sys.argv, sys.path[0] = [program], str(Path(program).parent)
    names = re.findall(r"^import (\w+)", source, re.MULTILINE)
    for name in names + ["torch._dynamo"] * ("models.training(" in source):  # as an optimiser would
        importlib.import_module(name)
    turn = [take(lock)]  # until the process ends, and has given its memory back
    if "torch.compile(" in source:  # compiling takes long, and leaves the GPU idle
        dynamo = importlib.import_module("torch._dynamo")
        dynamo.on_compile_start(lambda why: why.callback_trigger.name == "DYNAMO" and os.close(turn.pop()))
        dynamo.on_compile_end(lambda why: turn or turn.append(take(lock)))
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    run(*sys.argv[1:])
