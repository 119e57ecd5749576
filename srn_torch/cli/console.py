"""Terminal output: log messages, progress bars and the final summary."""

import logging
import math
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from srn_torch.report.content import Table, format_number

_SUMMARY_ROWS = 16
_INTERVAL_SUFFIXES = ("_low", "_high")
_MAX_LINE_WIDTH = 110  # Characters in a line of prose.


class Console(logging.Handler):
    """Prints each of the package's log messages once, and keeps them as the report's notes."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.notes: list[str] = []
        self._bars: dict[str, tqdm] = {}  # By stage, outermost first.

    @contextmanager
    def capture_logs(self) -> Iterator[None]:
        logger = logging.getLogger("srn_torch")
        level, propagate = logger.level, logger.propagate
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(self)
        try:
            yield
        finally:
            self._close_bars()
            logger.removeHandler(self)
            logger.setLevel(level)
            logger.propagate = propagate

    def emit(self, record: logging.LogRecord) -> None:
        if (note := record.getMessage()) not in self.notes:
            if not hasattr(record, "exclude_from_report"):  # Such as the compilation notice.
                self.notes.append(note)
            self._close_bars()
            print(note, file=sys.stderr)

    def update_progress(self, stage: str, done: int, total: int) -> None:
        """`stage` is a path such as `fit/head/`. The bars of the stages around it stay."""
        self._close_bars(lambda other, bar: stage.startswith(other) and (other != stage or bar.n <= done))
        if stage not in self._bars:
            terminal = sys.stderr.isatty()
            interval_seconds = 0.3 if terminal else 10  # A log file keeps every redraw.
            self._bars[stage] = tqdm(
                desc=stage.rstrip("/"),
                total=total,
                initial=done,
                leave=False,
                delay=interval_seconds,
                mininterval=interval_seconds,
                miniters=1,
                position=len(self._bars) if terminal else 0,
                bar_format="{l_bar}{bar}| {n:,}/{total:,}, {elapsed} so far, {remaining} left",
            )
        bar = self._bars[stage]
        bar.total = total
        bar.update(done - bar.n)
        if done >= total:
            self._bars.pop(stage).close()

    def print_summary(self, headline: Sequence[str | Table], metrics: Mapping[str, float]) -> None:
        self._close_bars()
        for block in headline:
            print("\n" + _format_block(block))
        estimates = drop_intervals(metrics)
        shown = list(estimates)[:_SUMMARY_ROWS]
        width = max(map(len, shown), default=0)
        print()
        for name in shown:
            bounds = [format_number(metrics.get(name + suffix, math.nan)) for suffix in _INTERVAL_SUFFIXES]
            interval = f"  ({' to '.join(bounds)})" if all(bounds) else ""
            print(f"  {name:<{width}}  {format_number(estimates[name]):>12}{interval}")
        if len(estimates) > len(shown):
            print(f"  and {len(estimates) - len(shown)} more in metrics.json")

    def _close_bars(self, keep: Callable[[str, tqdm], bool] = lambda stage, bar: False) -> None:
        for stage, bar in reversed(list(self._bars.items())):
            if not keep(stage, bar):
                self._bars.pop(stage).close()


def drop_intervals(metrics: Mapping[str, float]) -> dict[str, float]:
    """The point estimates, without the `<name>_low` and `<name>_high` that bound some of them."""
    bounds = {name + suffix for name in metrics for suffix in _INTERVAL_SUFFIXES}
    return {name: value for name, value in metrics.items() if name not in bounds}


def _format_block(block: str | Table) -> str:
    if isinstance(block, str):
        return textwrap.fill(
            block, min(shutil.get_terminal_size().columns, _MAX_LINE_WIDTH), break_on_hyphens=False
        )
    rows = block.rows.to_string(index=False, float_format=format_number, na_rep="")
    return f"{_format_block(block.caption)}\n{textwrap.indent(rows, '  ')}"
