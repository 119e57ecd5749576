"""Conversion of matrices and adjacency lists to tables with one link or rating per row."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srn_torch.data.ids import normalize_ids
from srn_torch.data.io.formats.text import Row
from srn_torch.data.io.options import RATINGS, ListLayout, MatrixLayout, TableKind
from srn_torch.data.io.table import Column, Metadata, NodeList, Table
from srn_torch.data.io.values.numbers import MISSING_WORDS, parse_numbers
from srn_torch.errors import UserError

BLANK_CELLS = (*MISSING_WORDS, "-")
TOTAL_NAMES = ("total", "totals", "sum", "grand total")
_LIST_IN_CELL = re.compile(r"[\d, ]+|\[[\d, ]*\]")


def convert_to_rows(table: Table) -> list[Row]:
    """Return the cells of a table with typed columns as strings."""
    columns = [normalize_ids(column.values).cast(pa.string()) for column in table.load(range(table.width))]
    rows = zip(*(column.fill_null("").to_pylist() for column in columns), strict=True)
    return [Row(number, list(cells)) for number, cells in enumerate(rows, 1)]


def parse_lists(origin: str, rows: Iterable[Row], layout: ListLayout, kind: TableKind) -> Table:
    users, lists = [], []
    for line, raw_cells in (row for row in rows if row.line >= layout.first_line):
        user, *cells = (cell.strip() for i, cell in enumerate(raw_cells) if i not in layout.skipped_columns)
        if not user:
            raise UserError(f"{origin}, line {line}: the first id is missing. Fill it in, or remove the row.")
        if len(cells) == 1 and _LIST_IN_CELL.fullmatch(cells[0]):
            cells = re.findall(r"\d+", cells[0])
        users.append(user.removesuffix(":"))
        lists.append([cell for cell in cells if cell.lower() not in BLANK_CELLS])
    sources = np.repeat(np.array(users, object), [len(ids) for ids in lists])
    columns = dict(zip(kind.id_roles, (sources, [id_ for ids in lists for id_ in ids]), strict=True))
    return Table.from_edges(origin, columns, Metadata(users=NodeList(users)))


def load_matrix(table: Table) -> list[Column]:
    """Load all columns, without a last row of totals."""
    columns = table.load(range(table.width))
    if not columns or not len(columns[0]):
        raise UserError(f"{table.origin} is empty. Give a matrix with at least one cell.")
    row_count = len(columns[0]) - (str(columns[0].values[-1]).strip().lower() in TOTAL_NAMES)
    return [replace(column, values=column.values[:row_count]) for column in columns]


def parse_matrix_cells(columns: list[Column]) -> np.ndarray:
    def replace_words(column: Column) -> Column:
        values = column.values
        for word, number in (("true", "1"), ("false", "0"), ("-", "")) if column.is_text else ():
            values = pc.replace_substring_regex(values, rf"(?i)^\s*{word}\s*$", number)
        return replace(column, values=values)

    if not columns:
        raise UserError("The matrix has no column of values. Give a matrix with at least one cell.")
    return np.column_stack([parse_numbers(replace_words(column)) for column in columns])


def parse_matrix(table: Table, layout: MatrixLayout, kind: TableKind) -> Table:
    """Return a row for each cell that is neither empty nor, unless `layout.zero_is_rating`, 0."""
    columns, start = load_matrix(table), int(layout.has_row_names)
    has_totals = table.names and table.names[-1].lower() in TOTAL_NAMES
    stop = table.width - bool(has_totals)
    cells, row_names = parse_matrix_cells(columns[start:stop]), columns[0].values
    row_names = pc.utf8_trim_whitespace(row_names) if columns[0].is_text else row_names
    row_ids = normalize_ids(row_names) if start else None
    column_ids = normalize_ids(table.names[start:stop]) if table.names else None
    if kind is not RATINGS:
        row_ids, column_ids = _align_user_ids(table.origin, row_ids, column_ids, len(cells) == cells.shape[1])
    first, second = (
        np.arange(count) + layout.first_id if ids is None else ids.to_numpy()
        for ids, count in zip((row_ids, column_ids), cells.shape, strict=True)
    )
    row, column = np.nonzero(~np.isnan(cells) & ((cells != 0) | layout.zero_is_rating))
    edges = dict(zip(kind.id_roles, (first[row], second[column]), strict=True), weight=cells[row, column])
    return Table.from_edges(table.origin, edges, Metadata(weights="survey", users=NodeList(first)))


def _align_user_ids(origin: str, rows: Any, columns: Any, is_square: bool) -> tuple[Any, Any]:
    """Return the row and column ids of a link matrix. In a square one, either may stand for both."""
    if rows is None or columns is None:
        if is_square:
            return (columns, columns) if rows is None else (rows, rows)
    else:
        texts = [[str(id_) for id_ in ids.to_pylist()] for ids in (rows, columns)]
        # R names the column of 7 X7 or V7, and that of "Ann Lee" Ann.Lee.
        stripped = [[re.sub(r"^[XV](?=\d)|\W", "", text).casefold() for text in side] for side in texts]
        if stripped[0] == stripped[1]:
            return rows, rows
        if set(texts[0]) & set(texts[1]):
            return rows, columns
    raise UserError(
        f"The rows and the columns of {origin} are not the same users. Give both the same names, or if the "
        "columns are items, give the matrix as the ratings."
    )
