"""How long report.html takes to write, and to open in headless Chromium. The result's times are made up.

python -m benchmarks.report_page [--problems 10000] [--trials 10] [--out DIR]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from hotshape.backends.cpu.discovery import processor_model
from hotshape.report.page import writing
from tests.report import made_up
from tests.report.browser import chromium

OPENINGS = 7
TARGET_S = 2.0
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def seconds(page, action):
    started = time.perf_counter()
    action()
    page.evaluate(PAINTED)
    return time.perf_counter() - started


def visit(browser, path):
    """In a fresh profile, so that nothing is cached."""
    page = browser.new_page(viewport={"width": 1280, "height": 1000})
    times = {"open": seconds(page, lambda: page.goto(path.as_uri()))}
    assert page.locator("tr.row").count() and page.locator("svg").count() == 3
    times["sort"] = seconds(page, lambda: page.dispatch_event("[data-field=label]", "click"))
    times["filter"] = seconds(page, lambda: page.fill("input", "element 77"))
    page.context.close()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=10_000)
    parser.add_argument("--trials", type=int, default=10, help="for each problem")
    parser.add_argument("--out", type=Path, help="keep the folder here")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        result, trials = made_up.crowd(flags.problems, flags.trials)
        folder = made_up.save((flags.out or Path(scratch)).absolute(), result, trials)
        path, small = folder / "report.html", made_up.crowd(6, 1)[0]
        del trials
        writing.write_page(path, [writing.Part(folder / "none", small)])  # a run loads Matplotlib beforehand
        started = time.perf_counter()
        writing.write_page(path, [writing.Part(folder, result)])
        print(f"{flags.problems:,} problems with {flags.trials} trials each, on {processor_model()}")
        print(f"write   {time.perf_counter() - started:.2f} s, {path.stat().st_size / 1e6:.1f} MB")
        with chromium() as browser:
            print(f"Chromium {browser.version}, {OPENINGS} times, each until the next frame is painted:")
            visits = [visit(browser, path) for _ in range(OPENINGS)]
    for name in visits[0]:
        times = [each[name] for each in visits]
        print(f"{name:<7} median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")
    if max(each["open"] for each in visits) >= TARGET_S:
        raise SystemExit(f"It has to open within {TARGET_S:g} s.")


if __name__ == "__main__":
    main()
