"""Give every way of asking the program to stop the same orderly exit as Ctrl-C."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Signals that would end the process at once raise KeyboardInterrupt; ignored ones stay ignored."""
    on_main = threading.current_thread() is threading.main_thread()
    fatal = [
        n
        for n in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
        if on_main and signal.getsignal(n) == signal.SIG_DFL
    ]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
