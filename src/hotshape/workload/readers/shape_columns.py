"""The rows of a table of shapes: a plain one, AITER's or GEKO's."""

import math
import re
from collections import Counter

from hotshape.records.problem import SIZE_LIMIT
from hotshape.support.tables import Row, Table
from hotshape.workload import times, values
from hotshape.workload.readers import aiter, amd_results
from hotshape.workload.readers.fields import call_from, field_name
from hotshape.workload.readers.log import CUT_OFF
from hotshape.workload.tally import Call, Findings

DEFAULT_TYPE = "bf16"
_ASSIGNMENT = re.compile("[=:]|--")  # such a cell is stray text, and no name to repeat
_COUNTS = ("m", "n", "k", "batch", "calls")
_NOTHING = re.compile(r"(?i)|-+|[\u2013\u2014]|n/?a|nan|null|\[\]|\(\)")
_NO_TIME = re.compile(rf"{_NOTHING.pattern}|none|inf|-[\d.,]+")  # how tuners mark a failure
_DIMENSIONS = re.compile(r"[\[(]?\d{1,10}(?:(?:, ?|x)\d{1,10})?,?[\])]?")


class MeasuredTimes:
    """A row without a usable time is still a call, so the time alone is left out, with a note."""

    def __init__(self, column: times.TimeColumn, findings: Findings) -> None:
        self._column, self._findings, self._noted = column, findings, False

    def of(self, text: str, line: int) -> float | None:
        try:
            time_us = 0 if _NO_TIME.fullmatch(text) else self._column.microseconds(text)
        except values.AmbiguousError:
            raise
        except ValueError:
            if not self._noted:
                self._findings.note(
                    f"Times that are no number with a unit are not used, from line {line} of "
                    f"{self._findings.file} on; write `12 us`, or name the column `us` or `ms`."
                )
            self._noted = True
            return None
        return time_us if 0 < time_us < 1e15 else None


class ShapeColumns:
    """What the columns mean, and what has to be assumed for those that are absent."""

    def __init__(self, table: Table, findings: Findings, used: list[int]) -> None:
        """`used` are columns that the caller reads. Raises ValueError for a header with two readings."""
        self._table, self._findings = table, findings
        self._names = [x.lower() if x.lower() in aiter.COLUMNS else field_name(x) for x in table.header]
        self._times = self._time_column()
        self._needed = max(at for at, name in enumerate(self._names) if name) + 1
        self._transposes = {"trans_a", "trans_b", "layout"}.intersection(self._names)
        self._check_header()
        self._last_cell = ""
        self._file_name = aiter.FileName.of(findings.file)
        self._from_bench = amd_results.is_bench_header(table.header)
        self.lists_kernels = "calls" not in self._names and aiter.is_tuned(table.header)
        if not self._transposes:
            findings.note(
                "A table without trans_a and trans_b is read as linear layers: M tokens, N outputs and "
                "K inputs, which is the BLAS call TN with m = N and n = M."
            )
        unused = [
            f"number {at + 1}" if _ASSIGNMENT.search(cell) else values.quoted(cell)
            for at, (cell, name) in enumerate(zip(table.header, self._names, strict=True))
            if cell and not name and at not in used
        ]
        if unused:
            findings.note(f"These columns are not used: {', '.join(unused[:20])}.")

    def call(self, row: Row) -> Call:
        cells = row.cells
        self._table.check_width(cells, self._needed)
        self._check_last_cell(cells[self._needed - 1], row.unterminated and len(cells) == self._needed)
        fields = {name: cell for name, cell in zip(self._names, cells, strict=False) if name and cell}
        if missing := sorted({"m", "n", "k", *self._transposes} - fields.keys()):
            raise ValueError(f"{missing[0]} is empty")
        if not self._transposes:
            for size in "mn":  # checked before they change places, so that a message names the right column
                if not 0 < values.whole(size.upper(), fields[size]) < SIZE_LIMIT:
                    raise ValueError(f"{size.upper()} is {fields[size]}, but sizes run from 1 to 2^31 - 1")
            fields.update(m=fields["n"], n=fields["m"], trans_a="T", trans_b="N")
        if "bias" in fields:
            fields |= _bias(fields["bias"], values.whole("m", fields["m"]))
        defaults, assumed = aiter.take_settings(fields, self._file_name, self._findings.dtype)
        if self._from_bench and not fields.keys() & {"dtype", "a_type"}:
            fields["dtype"] = self._findings.dtype or amd_results.assumed_type(fields, self._findings)
        if not fields.keys() & {"dtype", "a_type"}:
            fields["dtype"] = self._findings.dtype or self._file_name.weight_type or DEFAULT_TYPE
            if not self._findings.dtype:
                why = "as the file's name suggests" if self._file_name.weight_type else "since none is given"
                assumed.append(f"The type is taken to be {fields['dtype']}, {why}; --dtype sets another.")
        if self.lists_kernels:
            assumed.append("A table of tuned kernels has no counts: a shape is one call, at its best time.")
        elif "calls" not in fields:
            assumed.append("Rows without a count of calls are taken as one call each.")
        time = fields.pop("us", "")
        call = call_from(fields, **defaults)
        for note in assumed:
            self._findings.note(note)
        return call._replace(measured_us=self._times.of(time, row.line)) if self._times else call

    def _time_column(self) -> MeasuredTimes | None:
        """The one that is named `us`, or else the only one of times, which gets that name."""
        header, names = self._table.header, self._names
        if "us" not in names:
            found = [at for at, cell in enumerate(header) if not names[at] and times.is_time_column(cell)]
            if len(found) != 1:
                return None
            names[found[0]] = "us"
        at = names.index("us")
        unit = 1.0 if field_name(header[at]) == "us" else times.column_unit_us(header[at])
        counts = [position for position, name in enumerate(names) if name in _COUNTS]
        return MeasuredTimes(times.TimeColumn(self._table, at, unit, counts), self._findings)

    def _check_header(self) -> None:
        counts = Counter(filter(None, self._names))
        name, count = counts.most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} columns give {name}; keep one")
        if self._transposes in ({"trans_a"}, {"trans_b"}):
            raise ValueError("only one matrix has a transposition column; give both trans_a and trans_b")
        if not self._transposes and any(name.startswith(("ld", "stride_")) for name in counts):
            raise ValueError("leading dimensions have no meaning without transposes; add trans_a and trans_b")

    def _check_last_cell(self, cell: str, ends_the_file: bool) -> None:
        """A missing last line break is common. A file looks cut if it ends in part of the cell above."""
        above, self._last_cell = self._last_cell, cell
        if ends_the_file and cell and cell != above and above.startswith(cell):
            if not cell.isdigit():
                raise ValueError(CUT_OFF)
            self._findings.note(
                f"{self._findings.file} ends in {cell} with no line break; check that it is whole."
            )


def _bias(text: str, outputs: int) -> dict[str, str]:
    """A bias is given as a switch, or by its length, its dimensions or its type."""
    text = re.sub(r"^torch\.Size\((.*)\)$", r"\1", text)
    if _NOTHING.fullmatch(text) or values.is_off(text):
        return {"bias": "false"}
    for read, name in ((values.switch, "bias"), (values.element_type, "bias_type")):
        try:
            read(name, text)
        except ValueError:
            continue
        return {"bias": "true", name: text}
    try:
        length = values.whole("bias", text)
    except values.AmbiguousError:
        raise
    except ValueError:
        length = math.prod(map(int, re.findall(r"\d+", text))) if _DIMENSIONS.fullmatch(text) else 0
    if length != outputs:
        raise ValueError(
            f"bias is {values.quoted(text)}, not true, false or the number of outputs, {outputs}"
        )
    return {"bias": "true"}
