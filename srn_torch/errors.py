"""Errors caused by input or settings. The command line prints them as one message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_IS_COMMAND_LINE = ContextVar("is_command_line", default=False)


class UserError(ValueError):
    """Invalid input or settings. The message names the cause and the fix."""


class DivergedError(UserError):
    """The training loss is not finite. `last_good` is the last model with a finite loss, if any."""

    last_good: Any = None


def format_setting(key: str) -> str:
    """Spell `key` as the caller does: `model.dimensions` on the command line, `dimensions` in Python."""
    return key if _IS_COMMAND_LINE.get() else key.partition(".")[2] or key


@contextmanager
def use_command_line_keys() -> Iterator[None]:
    """Make `format_setting` return full command-line keys inside the block."""
    token = _IS_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _IS_COMMAND_LINE.reset(token)
