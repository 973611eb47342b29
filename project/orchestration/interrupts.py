"""Ctrl-C during a Dagster run."""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt at the end of the block if SIGINT or SIGTERM arrived during it.

    Dagster installs its own handler, which fails the step or, after the last step, drops the signal. Python
    writes each signal to the wake-up socket whichever handler is installed.
    """
    if threading.current_thread() is not threading.main_thread():
        # Only the main thread handles signals, and `set_wakeup_fd` raises in any other.
        yield
        return
    reader, writer = socket.socketpair()
    with reader, writer:
        reader.setblocking(False)
        writer.setblocking(False)
        previous_descriptor = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous_descriptor)
        with suppress(BlockingIOError):
            if {signal.SIGINT, signal.SIGTERM} & set(reader.recv(4096)):
                raise KeyboardInterrupt
