"""What a back end's piece is given inside the program."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from . import dynamo
from .counting import CallCounter, CallLog

_INVARIANCE = (
    "VLLM_BATCH_INVARIANT",
    "SGLANG_ENABLE_DETERMINISTIC_INFERENCE",
    "CUBLAS_BATCH_INVARIANCE_FLAGS",
)
_LOG = CallLog(os.environ.get("HOTSHAPE_COUNTS"))


class Hook:
    def __init__(self, tag: str, module: ModuleType) -> None:
        self.module = module
        self.recording = "HOTSHAPE_RECORD" in os.environ  # in a capture, and in the proof's profiled runs
        self.checks = int(os.environ.get("HOTSHAPE_CHECK") or 0)  # first hits to compute both ways
        self.settings: Any = json.loads(os.environ.get("HOTSHAPE_HOOK_SETTINGS") or "{}").get(tag)
        self.winners: Any = None
        if path := os.environ.get("HOTSHAPE_HOOK_WINNERS"):
            with contextlib.suppress(FileNotFoundError):  # it goes with the folder's last winner
                self.winners = _read_winners(path).get(tag)
        self.aside = _LOG.aside  # a context for long work on the GPU that is not the program's
        self._tag = tag
        self._said: set[str] = set()
        self._passed_on: dict[str, CallCounter] = {}

    def batch_invariant(self) -> bool:
        """Whether the program wants the same bits at every batch size. Ask when a call is first met."""
        values = (os.environ.get(name, "").lower() for name in _INVARIANCE)
        return any(value not in ("", "0", "false", "no", "off") for value in values)

    def hide_from_dynamo(self, *functions: Callable[..., Any]) -> None:
        """And all that they call. Dynamo would compile them after a graph break."""
        dynamo.hide(functions)

    def warn(self, text: str) -> None:
        """Once for each text."""
        if text not in self._said:
            self._said.add(text)
            print(f"hotshape: {text}", file=sys.stderr)

    def counter(self, call: dict[str, Any]) -> CallCounter:
        """Keep one for each distinct call. `call` is JSON, from which the back end makes a subject."""
        return CallCounter(_LOG, {"tag": self._tag, "call": call})

    def passed_on(self, why: str) -> CallCounter:
        """For calls that are no subject. `why` reads "function: reason"."""
        if why not in self._passed_on:
            self._passed_on[why] = CallCounter(_LOG, {"tag": self._tag, "why": why})
        return self._passed_on[why]


def _read_winners(path: str) -> Any:
    head, _, rest = Path(path).read_bytes().partition(b',"winners":')
    body = rest.rstrip()[:-1]
    if not (body and head.endswith(b'"crc32":%d' % zlib.crc32(body))):
        raise ValueError(f"{path} is damaged; `hotshape run --print-env` writes it again")
    return json.loads(body)


def install(tag: str, module: ModuleType) -> None:
    hook = Hook(tag, module)
    if hook.recording or hook.winners:
        importlib.import_module(f"{__package__}.pieces.{tag}").install(hook)
