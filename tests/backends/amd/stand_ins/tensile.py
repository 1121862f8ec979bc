"""Stands in for TensileLite's programs, by the name that it is called with. It measures nothing.

A config steers it through `StandIn` under its GlobalParameters, a string of words: `measure=S` holds the
GPU's lock for S seconds, `compile=S` comes before that, `us=T` and `error=E` go into its logic, and `fail`,
`fail_once`, `no_logic` and `hang` do what they say. Each run is noted in the checkout's `runs.jsonl`.
"""

import fcntl
import json
import os
import re
import sys
import time
from pathlib import Path

PROGRAM = Path(sys.argv[0])
LOGIC_NAME = "gfx942_Cijk_Alik_Bljk_BBS_BH_UserArgs.yaml"


def note(**facts):
    with (PROGRAM.parents[3] / "runs.jsonl").open("a") as file:
        file.write(json.dumps({"program": PROGRAM.name, "at": time.time(), **facts}) + "\n")


def tensile(config, build, *flags):
    options, build, text = (
        dict(zip(flags[::2], flags[1::2], strict=True)),
        Path(build),
        Path(config).read_text(),
    )
    assert Path(options["--prebuilt-client"]).is_file()
    assert str(PROGRAM.parents[2]) in os.environ["PYTHONPATH"]
    name, device = Path(config).stem, int(re.search(r"\bDevice: (\d+)", text)[1])
    words = re.search(r"StandIn: (.*)", text)
    wishes = dict(word.partition("=")[::2] for word in words[1].split()) if words else {}
    resumed = (build / "search.checkpoint").exists()
    note(
        event="start",
        name=name,
        device=device,
        pid=os.getpid(),
        resumed=resumed,
        lock=options["--client-lock"],
    )
    (build / "search.checkpoint").touch()
    if "fail" in wishes or ("fail_once" in wishes and not resumed):
        sys.exit("Tensile::FATAL: no valid solutions")
    time.sleep(600 if "hang" in wishes else float(wishes.get("compile", 0)))
    with Path(options["--client-lock"]).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        end = time.monotonic() + float(wishes.get("measure", 0))
        while (left := end - time.monotonic()) > 0:
            print("measuring")
            time.sleep(min(left, 0.1))
    if "no_logic" not in wishes:
        (build / "3_LibraryLogic").mkdir()
        (build / "3_LibraryLogic" / LOGIC_NAME).write_text(json.dumps([{"name": name, **wishes}]))


def create_library(*arguments):
    logic, out = Path(arguments[-3]), Path(arguments[-2])
    [wishes] = json.loads((logic / LOGIC_NAME).read_text())
    note(name=wishes["name"])
    if "unbuildable" in wishes:
        sys.exit("error: assembling failed")
    (out / "library").mkdir(parents=True)
    rule = {"times": {1: float(wishes["us"])}, "errors": {1: float(wishes.get("error", 0))}}
    (out / "library/rule.json").write_text(json.dumps(rule))


def merge_library(*arguments):
    assert arguments[:3] == ("--no_eff", "--force_merge", "True")
    base, new, out = map(Path, arguments[3:])
    out.mkdir(exist_ok=True)
    for path in new.iterdir():
        old = json.loads((base / path.name).read_text()) if (base / path.name).exists() else []
        (out / path.name).write_text(json.dumps(old + json.loads(path.read_text())))


def invoke(task, flag, build):
    assert (task, flag, Path.cwd().name) == ("build-client", "--build-dir", "tensilelite")
    note()
    Path(build, "tensilelite/client").mkdir(parents=True)
    Path(build, "tensilelite/client/tensilelite-client").touch()


PROGRAMS = {"Tensile": tensile, "TensileCreateLibrary": create_library, "invoke": invoke}
PROGRAMS.get(PROGRAM.name, merge_library)(*sys.argv[1:])
