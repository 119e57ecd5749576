"""Compiled kernels and the threads that run them."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core import event
from numba.core.caching import IndexDataCacheFile
from numba.extending import register_jitable

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


class _CompilingNotice(event.Listener):
    """Logs once that kernels are compiling. numba sends no event when it loads a kernel from its cache."""

    has_logged = False

    def on_start(self, compiling: event.Event) -> None:
        module = compiling.data["dispatcher"].py_func.__module__ or ""  # Generated code may have none.
        if not self.has_logged and module.startswith("srn_torch."):
            self.has_logged = True
            logging.getLogger(__name__).info(
                "Compiling numba kernels for this machine, which can take a minute. Later runs reuse them.",
                extra={"exclude_from_report": True},
            )

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _CompilingNotice())


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, without the GIL: numba's own thread pool does not mix with torch's.

    `options` go to `numba.njit`.
    """
    options.update(nogil=True, no_cfunc_wrapper=True, error_model="numpy")
    compiled: Any = numba.njit(**options)(function)
    if compiled is function:  # Under NUMBA_DISABLE_JIT.
        return function
    with suppress(RuntimeError):  # Raised where no cache directory is writable.
        compiled.enable_caching()
        # numba checks only the kernel's own file, so it would miss a change to a helper. The hash goes in the
        # file name, since numba unpickles a stale index before it checks it, and a renamed type then raises.
        root = Path(function.__code__.co_filename).parents[function.__module__.count(".")]
        digest, store = _hash_sources(root, function.__module__), compiled._cache
        store._cache_file = IndexDataCacheFile(
            store.cache_path, f"{store._impl.filename_base}.{digest[:12]}", digest
        )
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """Let kernels call a function, which stays plain Python elsewhere. It may not allocate arrays.

    Without allocation numba counts no references, which would cost more than these helpers' own work.
    Compiling takes time for every array in its arguments, so pass it no more than it needs.
    """
    return register_jitable(_nrt=False, no_cfunc_wrapper=True, error_model="numpy")(function)


def flat_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A kernel that, like a helper, allocates no arrays. It compiles in much less time."""
    return kernel(function, _nrt=False, **options)


def map_in_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], threads: int = 0
) -> Iterator[Result]:
    """Results in the order of `jobs`. By default there are as many `threads` as torch uses."""
    with ThreadPoolExecutor(threads or torch.get_num_threads()) as pool:
        yield from pool.map(function, jobs)


@cache
def _hash_sources(root: Path, module: str) -> str:
    """Hash the source of `module` and of its transitive imports from the same package."""
    visited, pending = set(), {module}
    while pending:
        visited.add(name := pending.pop())
        for parent, names in _IMPORT.findall(_read_source(root, name)):
            if parent.partition(".")[0] == module.partition(".")[0]:
                pending |= {parent, *(f"{parent}.{each}" for each in re.findall(r"\w+", names))} - visited
    return hashlib.sha256("".join(_read_source(root, name) for name in sorted(visited)).encode()).hexdigest()


@cache
def _read_source(root: Path, module: str) -> str:
    """Empty for a name that is no module."""
    path = root.joinpath(*module.split("."))
    files = (path.with_suffix(".py"), path / "__init__.py")
    return "".join(file.read_text(encoding="utf-8") for file in files if file.is_file())
