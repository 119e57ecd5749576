"""Control of NumPy's BLAS threads."""

from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """For code that alternates between NumPy and torch: idle threads of either spin on the other's cores."""
    with threadpool_limits(1, "blas"):
        yield
