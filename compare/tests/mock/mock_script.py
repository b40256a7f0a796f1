"""The parts from which tests put together a script that starts slowly, and then uses the mock GPU."""

from __future__ import annotations

import ctypes
import os
import shlex
import time

STARTED = time.monotonic()
# The first process of this run.
RUN = os.getpid()
# Whether this is the cell `new`.
NEW = "NEW" in os.environ
IS_TRACED = "CUDA_COMPARE_TRACE" in os.environ
# Whether this run is to be held. One that is only surveyed is released from its start.
IS_HELD = "CUDA_COMPARE_HOLD" in os.environ and not os.path.exists(
    os.path.join(os.environ["CUDA_COMPARE_HOLD"], "released")
)
KIND = "held" if IS_HELD else "traced" if IS_TRACED else "plain"


def gpu(steps: str) -> None:
    """Does in this process what the command `gpu` does with these arguments."""
    words = [ctypes.create_string_buffer(word.encode()) for word in ["gpu", *shlex.split(steps)]]
    pointers = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
    ctypes.CDLL("libgpu.so").main(len(words), pointers)


def mark(event: str) -> None:
    """Tells the test of an event, by the name of a new pipe. A file would keep runs from starting ahead."""
    cell = "new" if NEW else "old"
    name = f"{time.monotonic_ns():020} {RUN} {KIND} {cell} {event}"
    os.mkfifo(os.path.join(os.environ["EVENTS"], name))


def is_first(name: str) -> bool:
    """Whether this is the first time that any run has asked with this name."""
    try:
        os.mkfifo(f"{os.environ['EVENTS']}-{name}")
    except FileExistsError:
        return False
    return True


def start_up() -> None:
    """Takes as long as imports might, and then creates the context. Plain runs need not be slow."""
    mark("start")
    time.sleep(0.55 if IS_TRACED else 0)
    mark("ready")
    gpu("")
    mark("context")
