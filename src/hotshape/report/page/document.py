"""Fill in the page's template."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

import hotshape
from hotshape.errors import InputError
from hotshape.records.result import Result
from hotshape.records.scratch import scratch_bytes
from hotshape.report import closing, comparison_view
from hotshape.report.labels import told_apart
from hotshape.report.page import commands, facts, opening, pictures, rows
from hotshape.report.page.redaction import Redactor
from hotshape.report.page.writing import Part
from hotshape.report.terminal import duration
from hotshape.report.withheld import withheld_lines
from hotshape.store.trace import Trace, read_trace
from hotshape.support.text import plain

_HERE = Path(__file__).parent
_NO_TIME = "The budget left no time to read the store; `hotshape report` on this folder does."


def page_text(parts: Sequence[Part], deadline: float) -> str:
    redactor = Redactor(part.table for part in parts)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: plain(redactor.text(value), lines=True) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["duration"] = duration
    script = (_HERE / "report.js").read_text(encoding="utf-8")
    return environment.get_template("report.html.jinja").render(
        parts=[_context(part, f"p{number}", deadline, redactor) for number, part in enumerate(parts)],
        style=Markup((_HERE / "report.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        version=hotshape.__version__,
        view=comparison_view,
    )


def _context(part: Part, name: str, deadline: float, redactor: Redactor) -> dict[str, Any]:
    folder, table, comparison = part.folder, told_apart(part.table), part.comparison
    of_kernel = opening.noun(table) == "case"
    shown = redactor.folder(folder, depth=2 if of_kernel else 1)  # a tuner's folder lies in the output
    found = _trace(folder, table, of_kernel, deadline)
    trace = found if isinstance(found, Trace) else None
    called = [row for row in table.problems if row.calls]  # a range's checks add rows without calls
    return {
        "name": name,
        "table": table,
        "title": opening.title(folder, table),
        "of_kernel": of_kernel,
        "cards": list(opening.cards(table)),
        "portions": opening.portions(table, table.profile) if table.profile else [],
        "scratch": any(map(scratch_bytes, table.problems)),
        "statuses": Counter("interpolated" if row.interpolated else row.status for row in table.problems),
        "winners": sum(row.winner is not None for row in called),
        "called": len(called),
        "caveats": closing.caveats(table),
        "withheld": list(withheld_lines(table)) if table.measured else [],
        "deploy": commands.deploy_command(shown, table),
        "verify": commands.verify_command(shown),
        "comparison": comparison,
        "pictures": list(pictures.overview(table, found, name, redactor.text)),
        "effects": list(pictures.effects(trace, name, redactor.text)) if trace else [],
        "no_trace": None if trace else found,
        "data": Markup(rows.table_data(table, trace.failed if trace else {}, redactor.text)),
        "omissions": facts.omissions(table),
        "conditions": list(facts.conditions(table, trace)),
    }


def _trace(folder: Path, table: Result, keep_trials: bool, deadline: float) -> Trace | str:
    """Or why there is none."""
    if not table.devices:
        return Trace()
    winners = {row.key: row.winner.candidate if row.winner else None for row in table.problems}
    try:
        return read_trace(folder, table.devices[0].key, winners, keep_trials=keep_trials, deadline=deadline)
    except TimeoutError:
        return _NO_TIME
    except InputError as error:
        return str(error)
