"""Values by content key in one JSON file, for work outside the engine that a second run must not repeat."""

from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from hotshape.backends.amd.tensile.outputs import check_replaceable
from hotshape.errors import InputError
from hotshape.support.files import write_whole

SCHEMA = 1
T = TypeVar("T")


class Memo(Generic[T]):
    """A missing or damaged file counts as empty, since all in it can be found out again."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        check_replaceable(path, b'{"schema":')
        self._path = path
        self.values: dict[str, T] = {}
        try:
            document = msgspec.json.decode(path.read_bytes())
            if document["schema"] > SCHEMA:
                raise InputError(
                    f"{path} has schema {document['schema']}, from a newer hotshape; upgrade to use it."
                )
            self.values = {key: msgspec.convert(value, kind) for key, value in document["values"].items()}
        except (OSError, KeyError, TypeError, AttributeError, msgspec.DecodeError):
            pass

    def save(self) -> None:
        write_whole(self._path, msgspec.json.encode({"schema": SCHEMA, "values": self.values}))
