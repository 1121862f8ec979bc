"""What input may ask of the readers. Sizes are limited in `problem.py`; docs/formats.md lists them all."""

LINE_BYTES = 2**20
FILE_BYTES = 16 * 2**30  # unpacked
PROBLEMS = 1_000_000
NESTING = 64
JSON_VALUE_CHARACTERS = 16 * 2**20  # one event of a trace, or one member beside the events
YAML_BYTES = 8 * 2**20  # of a document that is parsed whole; profile logs are read by line
CALLS = 2**53  # of one record; weights become floats
LISTED_SKIPS = 100_000  # more are only counted
