"""Make the README's picture of the report, from a result folder or a fresh run of the bundled example.

python -m scripts.report_picture [DIR] [--out docs/report.png]
"""

import argparse
import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

import hotshape
from tests.report.browser import chromium

WIDTH, SCALE, ROWS = 1180, 1.5, 4
MOST_BYTES = 200_000


def screenshot(page_path):
    """From the top to the table's first rows."""
    with chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": 1600}, device_scale_factor=SCALE)
        page.goto(page_path.absolute().as_uri())
        last = page.locator("article").first.locator("tr.row").all()[:ROWS][-1].bounding_box()
        return page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": last["y"] + last["height"]})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "report.png")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # The page names its folder, and the picture should show no path of this machine.
        folder = Path(scratch, "tuned")
        if flags.folder:
            shutil.copytree(flags.folder, folder)
        else:
            example = ["tune", "--example", "--backend", "cpu", "--budget", "25s", "--out", folder]
            subprocess.run([sys.executable, "-m", "hotshape", *example], check=True)
        with contextlib.chdir(scratch):
            shot = screenshot(hotshape.write_report(folder.name).pages[0])
    picture = io.BytesIO()
    Image.open(io.BytesIO(shot)).convert("RGB").quantize(256).save(picture, "PNG", optimize=True)
    if picture.tell() >= MOST_BYTES:
        raise SystemExit(f"The picture has {picture.tell():,} bytes; lower SCALE.")
    flags.out.write_bytes(picture.getvalue())
    print(f"Wrote {flags.out}, {picture.tell():,} bytes.")


if __name__ == "__main__":
    main()
