"""Tabular formats: DataFrames, Parquet, JSON Lines and Excel workbooks."""

__lazy_modules__ = ["openpyxl", "pyarrow.dataset", "pyarrow.parquet"]

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from pyarrow.dataset import FileSystemDataset, ParquetFileFormat
from pyarrow.parquet import ParquetDataset

from srn_torch.data.io.formats import streams
from srn_torch.data.io.formats.text import Text
from srn_torch.data.io.names import split_words
from srn_torch.data.io.options import ITEMS, USERS, TableKind
from srn_torch.data.io.table import HEAD_ROWS, EmptyTableError, Metadata, Table
from srn_torch.data.network import METADATA_KEY
from srn_torch.errors import UserError

_MAX_SHEET_ROWS = 2**20


def convert_frame(frame: pd.DataFrame, origin: str, *, keep_index: bool) -> Table:
    """Convert `frame`, with a named index as columns. With `keep_index`, an unnamed index is kept too."""
    metadata = Metadata(exported=frame.attrs.get(METADATA_KEY, {}))
    if keep_index or any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = None if list(frame.columns) == list(range(frame.shape[1])) else list(map(str, frame.columns))
    return Table(origin, names, frame.shape[1], lambda index: frame.iloc[:, index], metadata, first_id=0)


def read_parquet(path: Path) -> Table:
    def call(read: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        with streams.translate_parser_errors(path, "Parquet"):
            return read(*arguments, **keywords)

    dataset = call(ParquetDataset, path)
    names = dataset.schema.names
    streams.require_width(str(path), len(names))
    groups = call(lambda: [group for part in dataset.fragments for group in part.row_groups])
    streams.require_size(path, sum(max(group.total_byte_size, 16 * group.num_rows) for group in groups))
    scanner = FileSystemDataset(dataset.fragments, dataset.schema, ParquetFileFormat(), dataset.filesystem)
    attrs = json.loads((dataset.schema.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
    return Table(
        str(path),
        None if names == [str(index) for index in range(len(names))] else names,
        len(names),
        lambda index: call(dataset.read, [names[index]]).column(0),
        Metadata(exported=attrs.get(METADATA_KEY, {})),
        read_head=lambda index: call(scanner.head, HEAD_ROWS, columns=[names[index]]).column(0),
        first_id=0,
    )


def read_json_lines(text: Text) -> Table:
    """Parse with `json`: Arrow rounds long ids, rejects keys of mixed type, and has no limit on the width."""
    origin, line_numbers = str(text.path), []
    columns: dict[str, dict[int, Any]] = defaultdict(dict)
    with text.open_lines() as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line).items()
            except (ValueError, AttributeError, RecursionError) as error:
                raise UserError(
                    f"{origin}, line {number} is not a complete JSON object. Give one per line, as pandas "
                    "does with to_json(orient='records', lines=True)."
                ) from error
            for name, value in record:
                columns[name][number] = value
            line_numbers.append(number)
            streams.require_width(origin, len(columns))
    if not columns:
        raise EmptyTableError(f"{origin} is empty. Give a table with at least one row.")
    values = [list(map(column.get, line_numbers)) for column in columns.values()]
    table = Table(origin, list(columns), len(values), values.__getitem__)
    return replace(table, describe_row=lambda row: f"line {line_numbers[row]}")


def select_sheet(path: Path, names: list[str], kind: TableKind, noun: str) -> str:
    """Return the only one of `names`, or the one that contains a whole word of `kind.sheet_words`."""
    pattern = re.compile(f"(({'|'.join(kind.sheet_words)})s?)+(list|data|matrix)?")  # Also "trustnetwork".
    matches = names if len(names) == 1 else [n for n in names if any(map(pattern.fullmatch, split_words(n)))]
    if len(matches) != 1:
        found = ", ".join(names[:12]) or "nothing"
        raise UserError(f"{path} contains {found}. Name one {noun} '{kind.name}', or save it separately.")
    return matches[0]


def read_sheet(path: Path, kind: TableKind) -> Text:
    """Return a sheet as CSV, because it can have the same titles, headers and layouts as a text file."""
    streams.require_archive_size(path)
    advice = "Save it again as .xlsx, or as CSV."
    with streams.translate_parser_errors(path, "an Excel workbook", advice), path.open("rb") as file:
        sheets = _open_sheets(file, data_only=True)
        # A sheet of notes has one column.
        titles = [title for title, sheet in sheets.items() if _measure_width(sheet) > 1] or list(sheets)
        title, rows, blanks = select_sheet(path, titles, kind, "sheet"), [], set()
        for cells in _iterate_rows(sheets[title]):
            rows.append({index: cell.value for index, cell in enumerate(cells) if cell.value is not None})
            streams.require_width(str(path), max(rows[-1], default=0) + 1)
            stored = [cell for cell in cells if cell is not openpyxl.cell.read_only.EMPTY_CELL]
            blanks |= {cell.coordinate for cell in stored if cell.value is None and cell.data_type == "n"}
        for cells in _iterate_rows(_open_sheets(file, data_only=False)[title]) if blanks else ():
            if uncached := [c.coordinate for c in cells if c.data_type == "f" and c.coordinate in blanks]:
                raise UserError(
                    f"{path}, cell {uncached[0]}: the formula has no stored result. Open the workbook in a "
                    "spreadsheet program and save it, or replace the formulas by their values."
                )
    used = sorted(set().union(*rows))
    if len(used) == 1 and kind not in (USERS, ITEMS) and re.search("[,;|\t]", str(rows[-1].get(used[0]))):
        raise UserError(f"{path} has delimited text in one column. Split it with Text to Columns.")
    content = io.StringIO()
    csv.writer(content).writerows([row.get(index) for index in used] if row else [] for row in rows)
    return Text(path, content.getvalue().encode(), delimiter=",")


def _open_sheets(file: Any, *, data_only: bool) -> dict[str, Any]:
    book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
    return {sheet.title: sheet for sheet in book.worksheets if sheet.sheet_state == "visible"}


def _iterate_rows(sheet: Any, limit: int = _MAX_SHEET_ROWS) -> Iterator[Any]:
    sheet.reset_dimensions()  # Programs other than Excel often declare wrong ones.
    return islice(sheet.rows, limit)


def _measure_width(sheet: Any) -> int:
    return max((sum(c.value is not None for c in row) for row in _iterate_rows(sheet, HEAD_ROWS)), default=0)
