"""A text file as lines, and as rows of cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from srn_torch.data.io.formats import streams
from srn_torch.data.io.table import HEAD_ROWS, Metadata
from srn_torch.errors import UserError

SPACES = " "  # As a delimiter: any run of spaces and tabs.
DOUBLE_COLON = "::"
COMMENT_MARKERS = ("#", "%", "//")
_REMARK = r"(#|%|//)([\s#%*=!-]|$)"  # Without the space, "#python" is an id.
_SQL_FRAME = r"([|+][ :]?)?---[\s|+:,;-]*$|\(\d+ rows?( affected)?\)\s*$"  # A rule, or a row count.
COMMENT = rf"^\s*({_REMARK}|{_SQL_FRAME})"
is_comment = re.compile(COMMENT).match


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Text:
    """UTF-8 text: the file at `path`, or `content` derived from that file."""

    path: Path
    content: bytes | None = None
    delimiter: str | None = None  # Set if the file's format fixes it.
    metadata: Metadata = Metadata()  # noqa: RUF009

    @classmethod
    def from_path(cls, path: Path, encoding: str | None) -> Self:
        with streams.translate_io_errors(path, encoding):
            return cls(path, None if encoding is None else streams.read_bytes(path).decode(encoding).encode())

    @cached_property
    def head(self) -> list[str]:
        """The first lines that are neither blank nor comments."""
        with self.open_lines() as lines:
            head = list(islice((line for line in lines if line.strip() and not is_comment(line)), HEAD_ROWS))
        if any("\0" in line for line in head):
            raise streams.build_encoding_error(self.path)
        return head

    def read(self) -> bytes:
        return streams.read_bytes(self.path, self.content)

    @contextmanager
    def open_lines(self) -> Iterator[Iterator[str]]:
        with streams.open_bytes(self.path, self.content) as stream:
            yield io.TextIOWrapper(stream, "utf-8-sig", newline="")

    def read_lines(self, start: int, stop: int) -> list[str]:
        """Return the lines from number `start` up to but excluding `stop`, counted from 1."""
        with self.open_lines() as lines:
            return list(islice(lines, start - 1, stop - 1))

    def read_rows(self, delimiter: str, *, strict: bool = True, start: int = 1) -> Iterator[Row]:
        """Yield the rows from line `start` on, without blank rows and comments."""
        with self.open_lines() as lines:
            yield from self.split_lines(islice(lines, start - 1, None), delimiter, strict, start)

    def split_lines(
        self, lines: Iterable[str], delimiter: str, strict: bool, start: int = 1
    ) -> Iterator[Row]:
        row_line = 0  # The first line of the current row, which may span lines; 0 between rows.

        def filter_lines() -> Iterator[str]:
            nonlocal row_line
            for number, line in enumerate(lines, start):
                if row_line or line[:1].isalnum() or not is_comment(line):
                    row_line = row_line or number
                    if delimiter == DOUBLE_COLON:
                        line = line.replace(DOUBLE_COLON, "\t")
                    yield line.replace("\t", " ").strip() if delimiter == SPACES else line

        separator = "\t" if delimiter == DOUBLE_COLON else delimiter
        try:
            reader = csv.reader(filter_lines(), delimiter=separator, skipinitialspace=True, strict=strict)
            for cells in reader:
                if "".join(cells).strip():
                    yield Row(row_line, cells)
                row_line = 0
        except csv.Error as error:
            raise self.build_quote_error(row_line) from error

    def build_quote_error(self, line: int) -> UserError:
        advice = 'Close it, and write a quote inside a quoted value as "".'
        return UserError(f"{self.path}, line {line}: a quote is not closed at the end of its value. {advice}")
