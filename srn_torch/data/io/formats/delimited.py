"""Delimited text. Arrow parses a regular file; the csv module parses the others, and locates errors."""

import codecs
import re
from array import array
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from srn_torch.data.io.formats.streams import open_bytes
from srn_torch.data.io.formats.text import COMMENT, COMMENT_MARKERS, DOUBLE_COLON, SPACES, Row, Text
from srn_torch.data.io.options import Dialect, TableKind
from srn_torch.data.io.table import HEAD_ROWS, Column, Table
from srn_torch.data.io.values.numbers import match_pattern
from srn_torch.data.settings import format_option
from srn_torch.errors import UserError

BATCH_ROWS = 50_000
type _Parsed = tuple[list[pa.ChunkedArray], Callable[[int], int]]  # Columns, and row index -> line number.


class DelimitedTable(Table):
    """The rows of `text`, as `dialect` describes them."""

    def __init__(self, text: Text, dialect: Dialect, kind: TableKind) -> None:
        self._text, self._dialect, self._kind = text, dialect, kind
        rows = text.read_rows(dialect.delimiter, strict=False, start=dialect.first_line)
        head = list(islice(rows, HEAD_ROWS))
        self._cell_count = len(head[0].cells)

        def read_head(index: int) -> list[str]:
            return [row.cells[index] if index < len(row.cells) else "" for row in head]

        super().__init__(str(text.path), dialect.names, dialect.width, read_head, text.metadata)

    def _read_columns(self, indices: list[int]) -> list[Column]:
        columns, get_line = self._parse_with_arrow(indices) or self._parse_with_csv(indices)
        return [
            Column(
                values,
                self._format_title(index),
                self.origin,
                lambda row: f"line {get_line(row)}",
                from_text=True,
                unquoted=index not in self._dialect.verbatim_columns,
            )
            for index, values in zip(indices, columns, strict=True)
        ]

    def _parse_with_arrow(self, indices: list[int]) -> _Parsed | None:
        """Return None unless every line from the first data row on is blank or a row of full width."""
        first_line, header = self._dialect.first_line, self._dialect.header_cells
        if not max(indices) < self._cell_count <= self.width or not (prepared := self._prepare_for_arrow()):
            return None
        (content, delimiter), names = prepared, [str(index) for index in range(self._cell_count)]

        def read_csv(selected: list[str]) -> pa.Table | None:
            with open_bytes(self._text.path, content) as stream:
                try:
                    table = pyarrow.csv.read_csv(
                        stream,
                        pyarrow.csv.ReadOptions(column_names=names, skip_rows=first_line - 1),
                        pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                        pyarrow.csv.ConvertOptions(
                            column_types=dict.fromkeys(names, pa.string()), include_columns=selected
                        ),
                    )
                except pa.ArrowInvalid:
                    return None
                line_count = stream.raw.line_count  # type: ignore[attr-defined]
                return table if len(table) == line_count - first_line + 1 else None

        if (table := read_csv([names[index] for index in sorted({0, *indices})])) is None:
            return None
        suspects = table["0"].filter(pc.less(table["0"], "0")).unique()  # Blanks and comments sort first.
        repeats_header = header and header[0] and pc.any(pc.equal(table["0"], header[0])).as_py()
        if repeats_header or match_pattern(suspects, COMMENT).any():
            return None
        if not match_pattern(suspects, r"^\s*$").any():
            return [table[names[index]] for index in indices], lambda row: first_line + row
        # A row is blank only if all its cells are, including those that were not requested.
        if table.num_columns < len(names) and (table := read_csv(names)) is None:
            return None
        filled = np.any([match_pattern(column, r"\S") for column in table.columns], axis=0)
        columns = [table[names[index]].filter(filled) for index in indices]
        return columns, lambda row: first_line + int(np.flatnonzero(filled)[row])

    def _prepare_for_arrow(self) -> tuple[bytes | None, str] | None:
        """Return content with a one-character delimiter and no padding around quotes, if that is possible."""
        text, delimiter, start = self._text, self._dialect.delimiter, self._dialect.first_line
        if delimiter == DOUBLE_COLON:
            return text.read().replace(b"::", b"\t"), "\t"
        padding = r"^ |  |\t| $" if delimiter == SPACES else rf'(^|{re.escape(delimiter)}) +"'
        head = text.read_lines(start, start + HEAD_ROWS)
        if not any(re.search(padding, line.rstrip("\r\n")) for line in head):
            return text.content, delimiter
        if delimiter != SPACES or b'"' in (content := text.read().removeprefix(codecs.BOM_UTF8)):
            return None
        content = content.replace(b"\t", b" ")
        for padded, trimmed in ((b"  ", b" "), (b"\n ", b"\n"), (b" \n", b"\n"), (b" \r", b"\r")):
            while padded in content:
                content = content.replace(padded, trimmed)
        return content.strip(b" "), delimiter

    def _parse_with_csv(self, indices: list[int]) -> _Parsed:
        chunks: list[list[pa.Array]] = [[] for _ in indices]
        line_numbers, rows = array("q"), self._read_valid_rows(max(indices) + 1)
        while batch := list(islice(rows, BATCH_ROWS)):
            line_numbers.extend(row.line for row in batch)
            for index, column in zip(indices, chunks, strict=True):
                column.append(pa.array([row.cells[index] for row in batch], pa.string()))
        return [pa.chunked_array(column, pa.string()) for column in chunks], line_numbers.__getitem__

    def _read_valid_rows(self, min_width: int) -> Iterator[Row]:
        dialect, width, delimiter = self._dialect, self.width, re.escape(self._dialect.delimiter)
        embedded_row = rf"\n[^\s{delimiter}]+({delimiter}[^\s{delimiter}]+){{{min(width - 1, 2)}}}"
        for row in self._text.read_rows(dialect.delimiter, start=dialect.first_line):
            cells = row.cells
            is_comment = len(cells) != width and cells[0].startswith(COMMENT_MARKERS)
            if is_comment or cells == dialect.header_cells:
                continue
            if len(cells) < min_width or (len(cells) > width and "".join(cells[width:]).strip()):
                prefix = self._kind.setting_prefix
                layout = prefix and format_option(f"{prefix}_layout", "lists")
                raise UserError(
                    f"{self.origin}, line {row.line}: expected {width} columns, and found {len(cells)}. "
                    "Correct or remove the line, and quote any value that contains the delimiter."
                    + (f" For adjacency lists, set {layout}." if layout and not self.names else "")
                )
            # Two stray quotes turn all the rows between them into one value.
            free_text = (cell for index, cell in enumerate(cells) if index not in dialect.verbatim_columns)
            if "\n" in "".join(cells) and any(re.search(embedded_row, cell) for cell in free_text):
                raise self._text.build_quote_error(row.line)
            yield row
