"""One winner for a range of token counts: tune representatives, then check each winner around its own."""

from typing import Any

from hotshape.engine import Session
from hotshape.ranges.policy import find_bands, tune_bands
from hotshape.result import Result


def tune(tasks: Any, make_pool: Any, *arguments: Any, **options: Any) -> Result:
    with Session(make_pool(), *arguments, **options) as session:
        bands = find_bands(session, tasks)
        return tune_bands(session, tasks, bands) if bands else session.tune(tasks)
