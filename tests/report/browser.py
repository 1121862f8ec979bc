"""Headless Chromium, for tests, benchmarks and the README's picture."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

MISSING = "no Chromium or Chrome is on PATH"


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def chromium():
    if not (path := find_chromium()):
        raise SystemExit(MISSING)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
