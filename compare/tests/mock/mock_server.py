"""The parts from which tests put together a server that uses the mock GPU. Its first argument is its port."""

from __future__ import annotations

import ctypes
import os
import shlex
import socket
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PORT = int(sys.argv[1])
# Whether this is the cell `new`.
NEW = "NEW" in os.environ
IS_TRACED = "CUDA_COMPARE_TRACE" in os.environ
# The step of `gpu` that opens the range with which PyTorch marks an operator.
GELU = "'push=aten::gelu, op_id = 1'"

gpu_lock = threading.Lock()


def gpu(steps: str) -> None:
    """Does in this process what the command `gpu` does with these arguments."""
    words = [ctypes.create_string_buffer(word.encode()) for word in ["gpu", *shlex.split(steps)]]
    pointers = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
    with gpu_lock:
        ctypes.CDLL("libgpu.so").main(len(words), pointers)


def note(name: str, line: object) -> None:
    """Adds a line to the file of this name in the test's lab."""
    with open(os.path.join(os.environ["LAB"], name), "a") as file:
        print(line, file=file)


def serve(answer: Callable[[int], object], health: Callable[[], int] = lambda: 200) -> None:
    """Answers each request in a thread of its own. `answer` gets the number of the load, from 0."""
    loads = 0

    def reply(connection: socket.socket) -> None:
        nonlocal loads
        with connection:
            if b"/health" in connection.recv(4096):
                connection.sendall(b"HTTP/1.0 %d Status\r\n\r\n" % health())
            else:
                loads += 1
                connection.sendall(f"answer {answer(loads - 1)}\n".encode())

    listener = socket.create_server(("127.0.0.1", PORT))
    print(f"listening on {PORT}")
    while True:
        threading.Thread(target=reply, args=listener.accept()[:1]).start()


note("processes", os.getpid())
