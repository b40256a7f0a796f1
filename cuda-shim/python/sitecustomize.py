"""Runs before a measured script. It leads imports to the copy, reports them, and names operators."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import importlib.machinery
import importlib.util
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType
    from typing import Any, NoReturn


CHECKOUT = os.environ.get("CUDA_COMPARE_ORIGIN", "")
opened_in_checkout: set[str] = set()
# The time that this process has taken to compile and store each module that had no bytecode.
compiling_seconds: list[float] = []


def note_opened(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook that notes each file that the script opens in the user's project, not in the copy."""
    if event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if path.startswith(CHECKOUT + os.sep):
            opened_in_checkout.add(path)


def describe_modules(standard: tuple[str, ...]) -> list[dict[str, Any]]:
    """Lists the modules that were imported from files, apart from the standard library's."""
    modules = []
    for name, module in list(sys.modules.items()):
        # A lazy module would import itself if it were asked in the usual way.
        try:
            attributes = object.__getattribute__(module, "__dict__")
        except AttributeError:
            continue
        file, version = attributes.get("__file__"), attributes.get("__version__")
        if not isinstance(file, str) or not os.path.isabs(file) or name in ("sitecustomize", "__main__"):
            continue
        is_installed = "-packages" + os.sep in file
        if is_installed and "." in name or not is_installed and file.startswith(standard):
            continue
        version = str(version) if isinstance(version, str) else None
        modules.append({"name": name, "file": file, "version": version})
    return modules


def report_imports() -> None:
    """Leaves what this process has imported and loaded where cuda-compare reads it."""
    import json

    standard = os.path.dirname(os.__file__)
    path = os.path.join(os.environ["CUDA_COMPARE_LOADED"], str(os.getpid()))
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        report = {
            "prefix": sys.prefix,
            "path": [os.path.abspath(folder) for folder in sys.path if str(folder) != standard],
            "modules": describe_modules((standard, os.path.realpath(standard))),
            "opened": sorted(opened_in_checkout),
            "compiling_seconds": sum(compiling_seconds),
            "mapped": sorted({line[line.index("/") : -1] for line in maps if "/" in line}),
        }
        with open(path, "w") as file:
            json.dump(report, file)


def report_imports_at_exit() -> None:
    """`os._exit` skips the handlers of `atexit`."""
    leave = os._exit

    def report_and_leave(status: int) -> NoReturn:
        with contextlib.suppress(Exception):
            report_imports()
        leave(status)

    atexit.register(report_imports)
    os._exit = report_and_leave


def report_imports_after_a_load() -> None:
    """A server is killed, and never exits. So it follows the loads, as the tracer's loads.h describes."""
    import fcntl

    folder = os.environ["CUDA_COMPARE_LOADS"]
    # A library such as gevent may replace these later.
    sleep, start_thread = time.sleep, _thread.start_new_thread

    def announced_phase() -> int:
        with open(os.path.join(folder, "phase")) as file:
            return int(file.read())

    def follow(follower: int, first_phase: int) -> None:
        # Loads run in the odd phases. Nobody need wait for this thread before the next one has ended.
        load = first_phase | 1
        with contextlib.suppress(Exception):
            os.write(follower, b"%d\n" % load)
            while announced_phase() <= load:
                sleep(0.05)
            report_imports()
        # This drops the lock, so cuda-compare waits for this thread no more.
        with contextlib.suppress(OSError):
            os.close(follower)

    def sign_in() -> None:
        with contextlib.suppress(OSError):
            path = os.path.join(folder, "followers", os.urandom(8).hex())
            follower = os.open(path, os.O_WRONLY | os.O_CREAT)
            fcntl.lockf(follower, fcntl.LOCK_EX)
            start_thread(follow, (follower, announced_phase()))

    sign_in()
    os.register_at_fork(after_in_child=sign_in)


def in_copy(path: str) -> str | None:
    """Where a file or folder of the user's project lies in the run's copy, if the copy has it."""
    origin, copy = os.environ["CUDA_COMPARE_ORIGIN"], os.environ["CUDA_COMPARE_COPY"]
    real = os.path.realpath(path)
    is_of_project = (real + os.sep).startswith(origin + os.sep) and not real.startswith(copy)
    place = copy + real[len(origin) :]
    return place if is_of_project and os.path.exists(place) else None


class CopyFinder:
    """An importer that takes from the copy whatever the others would take from the user's project.

    An editable install leads there, and would give every cell the same code.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        """Asks the importers behind this one."""
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            place = in_copy(spec.origin) if spec.origin and spec.has_location else None
            return importlib.util.spec_from_file_location(name, place) if place else spec
        return None


def import_from_the_copy() -> None:
    """Leads the folders on the path to the copy, and then whatever is found in other ways."""
    sys.path[:] = [os.path.isabs(folder) and in_copy(folder) or folder for folder in sys.path]
    own = [folder for folder in os.environ.get("CUDA_COMPARE_OWN_PACKAGES", "").split(os.pathsep) if folder]
    installed = (place for place, folder in enumerate(sys.path) if folder.endswith("-packages"))
    first_installed = next(installed, len(sys.path))
    sys.path[first_installed:first_installed] = own
    sys.meta_path.insert(0, CopyFinder())


def bytecode_beside_source(path: object) -> str | None:
    """For a file in cuda-compare's folder of bytecode, the one that Python would use without that folder.

    The project's copy has none that counts, since it may be left from another commit.
    """
    ours = os.environ.get("CUDA_COMPARE_BYTECODE")
    if not ours or not isinstance(path, str) or not path.startswith(ours + os.sep):
        return None
    folder, name = os.path.split(path[len(ours) :])
    copy = os.environ.get("CUDA_COMPARE_COPY")
    if copy and (folder + os.sep).startswith(copy + os.sep):
        return None
    return os.path.join(folder, "__pycache__", name)


def reuse_bytecode() -> None:
    """Has imports read the bytecode that the environment has, and notes the time spent on making the rest.

    New bytecode goes to a folder of cuda-compare's, since the environment is never changed. Python
    would then look only there. It still checks whatever it reads against the source.
    """
    loader: Any = importlib.machinery.SourceFileLoader
    read, write = loader.get_data, loader.set_data
    last_read: dict[int, float] = {}

    def get_data(self: object, path: str) -> Any:
        last_read[_thread.get_ident()] = time.perf_counter()
        existing = bytecode_beside_source(path)
        return read(self, existing if existing and not os.path.exists(path) else path)

    def set_data(self: object, *arguments: Any, **named: Any) -> None:
        write(self, *arguments, **named)
        # The last thing that this thread read was the module's source.
        began = last_read.pop(_thread.get_ident(), None)
        if began is not None:
            compiling_seconds.append(time.perf_counter() - began)

    loader.get_data, loader.set_data = get_data, set_data


def in_each_new_thread(start: Callable[[], None], stop: Callable[[], None]) -> None:
    """Has each thread that is started from now on call `start` first, and `stop` last."""
    import threading

    thread_class: Any = threading.Thread
    # Unlike `run`, this method is not overridden by subclasses.
    bootstrap = thread_class._bootstrap_inner

    def wrapped(thread: threading.Thread) -> None:
        run = thread.run

        def run_between() -> None:
            with contextlib.suppress(Exception):
                start()
            try:
                run()
            finally:
                vars(thread).pop("run", None)
                with contextlib.suppress(Exception):
                    stop()

        vars(thread)["run"] = run_between
        bootstrap(thread)

    thread_class._bootstrap_inner = wrapped


def nvtx_settings(torch: Any) -> tuple[Any, ...]:
    """The arguments with which `emit_nvtx` turns the profiler on, which differ between releases."""
    profiler = torch.autograd.profiler
    settings: list[Any] = []
    enable, synchronize = profiler._enable_profiler, torch.cuda.synchronize
    profiler._enable_profiler = lambda *arguments: settings.extend(arguments)
    # It would start CUDA, which the script may mean to do later, or after a fork.
    torch.cuda.synchronize = lambda: None
    try:
        profiler.emit_nvtx(record_shapes=True).__enter__()
    finally:
        profiler._enable_profiler, torch.cuda.synchronize = enable, synchronize
    return tuple(settings)


def name_operators(torch: Any) -> None:
    """Has PyTorch put each operator in an NVTX range, except while the script profiles itself.

    Its profiler is on for one thread only, and a server runs its model in others.
    """
    import threading

    profiler = torch.autograd.profiler
    enable, disable, prepare = (
        profiler._enable_profiler,
        profiler._disable_profiler,
        profiler._prepare_profiler,
    )
    settings = nvtx_settings(torch)
    this_thread = threading.local()

    def start() -> None:
        enable(*settings)
        this_thread.is_ours = True

    def stop() -> None:
        if getattr(this_thread, "is_ours", False):
            this_thread.is_ours = False
            disable()

    def making_way(step: Callable[..., Any]) -> Callable[..., Any]:
        def for_the_host(config: Any, activities: set[Any], *rest: Any, **named: Any) -> Any:
            stop()
            # CUPTI serves one client, and that is the tracer.
            own = activities and (
                activities - {profiler.ProfilerActivity.CUDA} or {profiler.ProfilerActivity.CPU}
            )
            return step(config, own, *rest, **named)

        return for_the_host

    def disable_and_resume() -> Any:
        result = disable()
        start()
        return result

    start()
    # PyTorch warns of a profiler that is still on at the end, which would show in the script's output.
    atexit.register(stop)
    in_each_new_thread(start, stop)
    profiler._enable_profiler, profiler._prepare_profiler = making_way(enable), making_way(prepare)
    profiler._disable_profiler = disable_and_resume


def mark_tuning(autotuner: Any) -> None:
    """Puts each of Triton's trials in a range that the tracer knows. Before 3.4, every run repeats them."""
    trial = autotuner.Autotuner._bench

    def marked(*arguments: Any, **named: Any) -> Any:
        torch = sys.modules.get("torch")
        with torch.cuda.nvtx.range("cuda-compare: autotuning") if torch else contextlib.nullcontext():
            return trial(*arguments, **named)

    autotuner.Autotuner._bench = marked


class AfterImport:
    """An importer that only waits for one module, and then adapts it."""

    def __init__(self, name: str, adapt: Callable[[Any], None]) -> None:
        """`adapt` is given the module once that is loaded."""
        self.name, self.adapt = name, adapt

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        """Finds the module as the others would."""
        if name != self.name or self not in sys.meta_path:
            return None
        place = sys.meta_path.index(self)
        del sys.meta_path[place]
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(place, self)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_adapt(module: ModuleType) -> None:
                load(module)
                # A release that works otherwise is still timed, and gets rows by kernel.
                with contextlib.suppress(Exception):
                    self.adapt(module)

            spec.loader.exec_module = load_and_adapt  # type: ignore[method-assign]
        return spec


def run_the_environments_own() -> None:
    """This file hides it."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


reuse_bytecode()
run_the_environments_own()
if "CUDA_COMPARE_ORIGIN" in os.environ:
    import_from_the_copy()
if "CUDA_COMPARE_LOADED" in os.environ:
    report_imports_at_exit()
    if "CUDA_COMPARE_LOADS" in os.environ:
        report_imports_after_a_load()
    if CHECKOUT and hasattr(sys, "addaudithook"):
        sys.addaudithook(note_opened)
if "CUDA_COMPARE_TRACE" in os.environ:
    sys.meta_path.insert(0, AfterImport("torch", name_operators))
    sys.meta_path.insert(0, AfterImport("triton.runtime.autotuner", mark_tuning))
