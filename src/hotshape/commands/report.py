"""The job of `report`: a folder's results as a page, alone or against another folder's."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from hotshape.errors import InputError
from hotshape.records.result import Result
from hotshape.report.comparison import TableComparison, compare_tables, counterpart
from hotshape.report.page import writing
from hotshape.store.result_files import REPORT_NAME, check_report, read_all_results
from hotshape.support.files import StrPath
from hotshape.support.folders import make_folder


class Report(NamedTuple):
    """Kernels have a result for each tuner, and a comparison is of one kind of device."""

    results: dict[Path, Result]
    comparisons: list[TableComparison]
    pages: list[Path]
    unpaired: tuple[Path, ...] = ()  # tuners that only one side of a comparison has

    @property
    def regressed(self) -> bool:
        return any(comparison.regressed for comparison in self.comparisons)


def write_report(
    folder: StrPath, *, against: StrPath | None = None, threshold: float = 5.0, out: StrPath | None = None
) -> Report:
    """Write report.html in a result folder, or the file `out`. Nothing else in the folder changes.

    The arguments are those of `hotshape report`. Raises HotshapeError.
    """
    report = read_report(folder, against, threshold)
    return report._replace(pages=write_pages(report, out))


def read_report(folder: StrPath, against: StrPath | None, threshold: float) -> Report:
    results = read_all_results(Path(folder))
    if against is None:
        return Report(results, [], [])
    others = read_all_results(Path(against))
    if len(results) == len(others) == 1:
        pairs = list(zip(results, others, strict=True))
    else:
        pairs = [(own, other) for own in results for other in others if own.name == other.name]
    if not pairs:
        raise InputError(f"{folder} and {against} have no tuner in common; give results of the same kernels.")
    comparisons = [
        compare_tables(table, counterpart(table, others[other]), (str(own), str(other)), threshold)
        for own, other in pairs
        for table in results[own].tables
    ]
    paired = {path for pair in pairs for path in pair}
    return Report(results, comparisons, [], tuple(path for path in results | others if path not in paired))


def write_pages(report: Report, out: StrPath | None) -> list[Path]:
    """One in each result's folder, or one for all at `out`."""
    if out is not None and (Path(out).is_dir() or Path(out).suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--out is {out}; give the name of a file that ends in .html.")
    pages: dict[Path, list[writing.Part]] = {}
    for folder, result in report.results.items():
        own = iter([each for each in report.comparisons if each.folder == str(folder)])
        parts = [writing.Part(folder, table, next(own, None)) for table in result.tables]
        pages.setdefault(Path(out) if out else folder / REPORT_NAME, []).extend(parts)
    for path in pages:
        check_report(path)
    for path, parts in pages.items():
        make_folder(path.parent)
        try:
            writing.write_page(path, parts)
        except (msgspec.ValidationError, ArithmeticError, ValueError) as error:
            raise InputError(
                f"The result in {parts[0].folder} is damaged ({error}); tune into that folder again."
            ) from error
    return list(pages)
