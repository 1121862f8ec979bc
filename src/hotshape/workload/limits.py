"""What input may ask of the readers. Sizes are limited in `problem.py`; docs/formats.md lists them all."""

from hotshape.errors import InputError

LINE_CHARACTERS = 2**20
FILE_BYTES = 16 * 2**30
PROBLEMS = 110_000  # more than any program has, and few enough to be read, or refused, in seconds
STORED_PROBLEMS = 1_000_000  # of hotshape's own files, which must open whichever release wrote them
NESTING = 64
JSON_VALUE_CHARACTERS = 16 * 2**20  # one event of a trace, or one member beside the events
YAML_CHARACTERS = 8 * 2**20  # of a document that is parsed whole; profile logs are read by line
CALLS = 2**53  # of one record; weights become floats
LISTED_SKIPS = 100_000  # more are only counted


def too_many_problems(limit: int) -> InputError:
    return InputError(f"The input has more than the limit of {limit:,} distinct problems; give a part.")


def too_deep(file: str, line: int) -> InputError:
    return InputError(
        f"{file}, line {line}: values are nested deeper than the limit of {NESTING}; "
        "check that this is the right file."
    )
