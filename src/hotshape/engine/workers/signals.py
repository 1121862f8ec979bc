"""Make every way of asking the program to stop an orderly one."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_TERMINATING = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def termination_as_interrupt() -> contextlib.AbstractContextManager[None]:
    """Signals that would end the process at once raise KeyboardInterrupt; ignored ones stay ignored."""
    fatal = [number for number in _TERMINATING if signal.getsignal(number) == signal.SIG_DFL]
    return handled(fatal, signal.default_int_handler)


def stopping_sets(event: threading.Event) -> contextlib.AbstractContextManager[None]:
    """For a loop that ends in its own time, with a result. Under nohup SIGHUP stays ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    return handled(numbers, lambda *_: event.set())


def uninterrupted() -> contextlib.AbstractContextManager[None]:
    """For a short clean-up that a second Ctrl-C must not cut off."""
    return handled([signal.SIGINT, *_TERMINATING], signal.SIG_IGN)


@contextlib.contextmanager
def handled(numbers: list[signal.Signals], handler: Any) -> Iterator[None]:
    on_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if on_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
