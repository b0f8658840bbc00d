"""The signals that ask a command to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

ENDINGS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]  # Windows has no SIGHUP.


@contextmanager
def handling(handler: Any, *numbers: signal.Signals) -> Iterator[None]:
    """A signal that is ignored stays so, as `nohup` intends."""
    with ExitStack() as restore:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is not signal.SIG_IGN:
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
