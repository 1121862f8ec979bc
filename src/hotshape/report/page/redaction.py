"""The page is for sending on, so all its text is first cleared of paths, host names and addresses."""

import functools
import re
import socket
from collections.abc import Iterable
from pathlib import Path

from hotshape.records.result import Result

_NAME = r"""[^\s/'"`<>()\[\]{},;=*|]"""  # a character of a file's name
_FOLDER = rf"(?:{_NAME}*|[\w-]+(?: [\w.-]+){{1,2}})/"  # the second form has spaces
# One slash at the start or after a flag, or two anywhere, since a message may have lost a path's start.
_PATH = re.compile(
    rf"(?<!{_NAME})(?:(?<![<*)\]])(?:-[A-Za-z]+|\w+:)?/(?:{_FOLDER})*|{_NAME}*/(?:{_FOLDER})+){_NAME}*"
)
_HOST = r"(\[[\da-fA-F:]+\]|(?<![\w.-])[\w.-]+)"
_NOT_A_SOURCE_FILE = r"(?<!\.[ch])(?<!\.cu|\.py)(?<!\.cuh|\.[ch]pp|\.hip)"
_ADDRESSES = [
    re.compile(pattern)
    for pattern in (
        rf"\b[a-z]+://(?:[^\s/@]*@)?{_HOST}(?::\d+)?(?:/[\w/.%?=&-]*\w)?",
        rf"(?:(?<=scheduler at )|(?<=worker at )){_HOST}:\d+",
        rf"(?![A-Za-z_]+:){_HOST}{_NOT_A_SOURCE_FILE}:\d{{4,5}}\b(?!:)",
        r"\('([\d.]{7,15}|[\da-f]*:[\da-f:]+)', \d+[, \d]*\)",  # as a socket's errors have it
    )
]
_CLUSTER_DEVICE = re.compile(r"(?<![\w./-])([\w.-]+)/[a-z]+:\d+\b")  # such as node7/cuda:0


def without_places(text: str) -> str:
    """Of a path only the last name is left, and of an address nothing."""
    if "/" not in text and ":" not in text and "('" not in text:
        return text
    for pattern in _ADDRESSES:
        text = pattern.sub("[address]", text)
    return _PATH.sub(_last_name, text)


def _last_name(path: re.Match[str]) -> str:
    folder, _, name = path[0].rstrip("/").rpartition("/")
    return path[0] if not name else "…" if folder.endswith("/home") else f"…/{name}"


class Redactor:
    """Numbers the hosts, so that a cluster's devices can still be told apart."""

    def __init__(self, tables: Iterable[Result]) -> None:
        said = "\n".join(dict.fromkeys(text for table in tables for text in _naming_hosts(table)))
        found = [host for pattern in (_CLUSTER_DEVICE, *_ADDRESSES) for host in pattern.findall(said)]
        self._aliases: dict[str, str] = {}
        for number, host in enumerate(dict.fromkeys(filter(None, [*found, socket.gethostname()])), start=1):
            self._aliases[host] = f"host{number}"
            if not (short := host.partition(".")[0]).isdigit():
                self._aliases.setdefault(short or host, f"host{number}")
        names = "|".join(map(re.escape, sorted(self._aliases, key=len, reverse=True))) or "(?!)"
        self._hosts = re.compile(rf"(?<![A-Za-z0-9])(?:{names})(?![A-Za-z0-9])")
        self.text = functools.lru_cache(maxsize=4096)(self._text)

    def folder(self, folder: Path, depth: int) -> Path:
        """For commands: as it was typed if that lies below the working folder, or else its last names."""
        if folder.is_absolute() or ".." in folder.parts:
            folder = Path(*folder.resolve().parts[1:][-depth:])
        return Path(self._without_hosts(str(folder)))

    def _text(self, text: str) -> str:
        return self._without_hosts(without_places(text))

    def _without_hosts(self, text: str) -> str:
        return self._hosts.sub(lambda host: self._aliases[host[0]], text)


def _naming_hosts(table: Result) -> Iterable[str]:
    yield from (device.id for device in table.devices)
    yield from (row.winner.device for row in table.problems if row.winner)
    yield from (drift.device for drift in table.drift)
    yield from (*table.notices, table.error or "")
    yield from (row.reason for row in table.problems if row.reason)
