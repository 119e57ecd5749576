"""Inference of a table's layout: one link or rating per row, a matrix, or adjacency lists."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from srn_torch.data.io.formats.layouts import BLANK_CELLS, TOTAL_NAMES, load_matrix, parse_matrix_cells
from srn_torch.data.io.formats.streams import MAX_COLUMNS, require_width
from srn_torch.data.io.formats.text import Row, Text
from srn_torch.data.io.infer.columns import ColumnSpec
from srn_torch.data.io.infer.dialect import NUMBER
from srn_torch.data.io.names import is_known_name, is_row_number, match_role
from srn_torch.data.io.options import RATINGS, Dialect, ListLayout, MatrixLayout
from srn_torch.data.io.table import HEAD_ROWS, Table
from srn_torch.data.settings import format_option
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)

type Cells = Sequence[Sequence[str]]
_MAX_GRADE = 10
_MAX_TITLE_ROWS = 5
_LIST_IN_CELL = re.compile(r"(?!\d{1,3}([, ]\d{3})+$)\[?\d+([, ]+\d+){2,}\]?")  # 4,8,15 but not 1,234,567.


def infer_layout_name(origin: str, head: Cells, spec: ColumnSpec) -> str:
    """Return the layout setting, or else "matrix" if rows and columns have the same names, or else "rows".

    `head` are the first rows, with any header. Any other table shaped like a matrix or like lists is
    rejected, because its first two columns would be misread as ids.
    """
    if spec.layout or not spec.kind.value_role:
        return spec.layout or "rows"
    start = _count_title_rows(head)
    start = next((index for index, row in enumerate(head[:start]) if spec.has_id_names(row)), start)
    rows = [[cell.strip() for cell in row] for row in head[start:]]
    if len(rows) < 2:
        return "rows"
    if spec.kind is not RATINGS and not spec.is_set and _has_same_names(rows):
        return "matrix"
    if candidates := _find_candidate_layouts(rows, spec):
        nouns = {"matrix": "a matrix", "lists": "adjacency lists"}
        fixes = " ".join(f"If it is {nouns[name]}, set {spec.format_layout(name)}." for name in candidates)
        raise UserError(
            f"{origin} does not look like a table with one {spec.kind.setting_prefix} per row. {fixes} "
            f"Only if it is such a table, set {spec.format_layout('rows')}."
        )
    return "rows"


def infer_table_layout_name(table: Table, spec: ColumnSpec) -> str:
    """Apply `infer_layout_name` to typed columns, reading them only if settings and header leave it open."""
    names = table.names or []
    if table.metadata.weights:  # The edges of a graph or a sparse matrix.
        return "rows"
    has_id_names = spec.has_id_names(names) and not _is_series(names[1:])
    if spec.layout or spec.is_set or has_id_names or not spec.kind.value_role:
        return spec.layout or "rows"
    head = list(zip(*map(table.get_head, range(table.width)), strict=True))
    return infer_layout_name(table.origin, [names, *head] if names else head, spec)


def infer_matrix_dialect(text: Text, delimiter: str, spec: ColumnSpec) -> Dialect:
    sample = islice(text.read_rows(delimiter), MAX_COLUMNS + HEAD_ROWS)
    rows = [Row(line, [cell.strip() for cell in cells]) for line, cells in sample]
    require_width(str(text.path), max(len(row.cells) for row in rows))
    del rows[: _count_title_rows([row.cells for row in rows[:HEAD_ROWS]])]
    if rows and rows[-1].cells[0].lower() in TOTAL_NAMES:
        rows.pop()
    if len(rows) < 2:
        raise UserError(f"{text.path} has fewer than 2 rows, so it is not a matrix.")
    names, width = None, len(rows[1].cells)
    if _has_matrix_header([row.cells for row in rows], spec):
        header = rows.pop(0).cells
        names = [""] * (len(header) == width - 1) + header  # R writes no name above the row names.
        width = len(names)
    if not any(row.cells[-1] for row in rows) and not (names[-1] if names else len(rows) == width):
        width -= 1  # Each line ends with a delimiter.
    return Dialect(delimiter, rows[0].line, names and names[:width], width)


def infer_matrix_layout(table: Table, spec: ColumnSpec) -> MatrixLayout:
    columns, settings = load_matrix(table), spec.settings
    has_row_names = _has_row_names(table, len(columns[0]), spec.kind is not RATINGS)
    if not (has_row_names and table.names) and (spec.kind is RATINGS or not (has_row_names or table.names)):
        logger.info("Numbered the unnamed rows or columns of %s from %d.", table.origin, table.first_id)
    scale = settings.rating_scale if spec.kind is RATINGS else None
    if spec.kind is RATINGS and scale is None and settings.feedback in (None, "graded"):
        cells = parse_matrix_cells(columns[has_row_names:])
        if np.isnan(cells).any() and (cells == 0).any():
            raise UserError(
                f"{table.origin} has both empty cells and zeros, so 0 may or may not be a rating. Set "
                f"{format_option('rating_scale', [0, 5])} or [1,5], or "
                f"{format_option('feedback', 'likes')} or counts."
            )
    return MatrixLayout(has_row_names, table.first_id, scale is not None and scale[0] <= 0 <= scale[1])


def infer_list_layout(origin: str, rows: Iterable[Row]) -> ListLayout:
    """Find a header that starts with a conventional name, or has a series such as friend1, friend2."""
    head = [Row(line, [cell.strip() for cell in cells]) for line, cells in islice(rows, HEAD_ROWS)]
    has_marker = [row.cells[0].startswith("#") for row in head]
    if has_marker == sorted(has_marker, reverse=True) and not all(has_marker):
        del head[: sum(has_marker)]  # networkx writes its comments without a space after the marker.
    for index, (line, names) in enumerate(head[:_MAX_TITLE_ROWS]):
        later = {_get_stem(cell) or cell for row in head[index + 1 :] for cell in row.cells}
        stems = Counter(_get_stem(name) for name in names[1:] if re.search(r"\D0*[12]$", name))
        stem = next((s for s, count in stems.items() if count > 1 and s != _get_stem(names[0])), None)
        starts_with_name = is_known_name(names[0]) and (_get_stem(names[0]) or names[0]) not in later
        if starts_with_name or (stem and stem not in later):
            logger.info("Took line %d of %s as its header.", line, origin)
            # Beside a series, other columns contain no ids.
            skipped = [i for i, name in enumerate(names) if i and stem and _get_stem(name) != stem]
            return ListLayout(line + 1, frozenset(skipped))
    return ListLayout(head[0].line if head else 1)


def _is_matrix_cell(cell: str) -> bool:
    return cell.lower() in (*BLANK_CELLS, "true", "false") or bool(NUMBER.fullmatch(cell))


def _has_matrix_cells(body: Cells) -> bool:
    return all(_is_matrix_cell(cell) for row in body for cell in row[1:])


def _get_magnitude(cell: str) -> float:
    return abs(float(cell.replace(",", "."))) if NUMBER.fullmatch(cell) else 0.0


def _are_distinct(cells: Sequence[str]) -> bool:
    return "" not in cells and len(set(cells)) == len(cells)


def _get_stem(name: str) -> str | None:
    """Return "friend" for "friend2", and None for a name without a number."""
    return match[1] if (match := re.fullmatch(r"(\D+)\d{1,6}", name)) else None


def _is_series(names: Sequence[str]) -> bool:
    """Test for consecutively numbered names, such as friend1, friend2, friend3."""
    if len(names) < 2 or not (stem := _get_stem(names[0])) or any(_get_stem(name) != stem for name in names):
        return False
    return len({int(name[len(stem) :]) - index for index, name in enumerate(names)}) == 1


def _count_title_rows(rows: Cells) -> int:
    """Count the rows above the first that contains a number, except for a header of matching width."""
    has_number = (any(cell.strip() and _is_matrix_cell(cell.strip()) for cell in row) for row in rows)
    start = next((index for index, found in enumerate(has_number) if found), 0)
    headers = [
        i for i in range(start) if "".join(rows[i][1:]).strip() and len(rows[i]) >= len(rows[start]) - 1
    ]
    # UCINET ends its preamble with "data:".
    return headers[-1] if headers and not rows[start - 1][0].strip().endswith(":") else start


def _may_have_length(body: Cells, row_count: int) -> bool:
    """Test whether a table that starts with `body` can have `row_count` rows."""
    return len(body) == row_count or row_count > len(body) >= 0.9 * HEAD_ROWS


def _has_same_names(rows: Cells) -> bool:
    header, body = rows[0], rows[1:]
    has_corner = len(header) >= len(body[0])
    names, row_names = [name for name in header[has_corner:] if name], [row[0] for row in body]
    matches = _may_have_length(body, len(names)) and _are_distinct(row_names) and set(row_names) <= set(names)
    # The first row of a symmetric matrix without names also equals its first column.
    may_be_data = has_corner and all(map(_is_matrix_cell, header)) and (header[0] != "" or len(names) < 3)
    return len(names) > 1 and matches and not may_be_data and _has_matrix_cells(body)


def _find_candidate_layouts(rows: Cells, spec: ColumnSpec) -> list[str]:
    first, has_id_names = rows[0], spec.has_id_names(rows[0])
    lines = [" ".join(row).rstrip() for row in rows]
    is_ragged = len({line.count(" ") for line in lines}) > 2
    if not has_id_names and is_ragged and all(re.fullmatch(r"\d+:?( \d+)*", line) for line in lines):
        return ["lists"]
    if spec.is_set:
        return []
    header = None if all(map(_is_matrix_cell, first[1:])) else first
    body, names = rows[1:] if header else rows, [name for name in first if name]
    has_value_names = header is not None and any(match_role(role, header) for role in spec.kind.roles[2:])
    # Matches user,film1,film2 and id1,id2,id3, but neither time,actor1,actor2 nor R's V1,V2,V3.
    has_own_series = len(names) > 3 if has_id_names or has_value_names else not _is_series(names)
    if has_own_series and _is_series(names[1:]):
        return ["matrix", "lists"] if _has_matrix_cells(body) else ["lists"]
    if any(len(row) == 2 and _LIST_IN_CELL.fullmatch(row[1]) for row in rows):
        return ["lists"]
    if has_id_names or min(map(len, body)) < 3:
        return []
    # A link matrix is square, so a long and narrow table is an edge list, however few its users are.
    is_edge_list = len(body[0]) <= 4 and (has_value_names or (spec.kind is not RATINGS and len(body) >= 8))
    is_matrix = not is_edge_list and (_is_adjacency_matrix(body) or _lacks_second_ids(header, body))
    return ["matrix"] if is_matrix else []


def _is_adjacency_matrix(body: Cells) -> bool:
    """Test for a square of numbers with a zero diagonal, or with only 0, 1 and -1."""
    width = len(body[-1])
    if len(body) == width + 1 and list(body[0]) == [str(index) for index in range(width)]:  # pandas' header.
        body = body[1:]
    is_numeric = all(len(row) == width and all(map(_is_matrix_cell, row)) for row in body)
    if not (is_numeric and _may_have_length(body, width)):
        return False
    has_zero_diagonal = not any(_get_magnitude(row[index]) for index, row in enumerate(body))
    return has_zero_diagonal or all(_get_magnitude(cell) <= 1 for row in body for cell in row)


def _lacks_second_ids(header: Sequence[str] | None, body: Cells) -> bool:
    """Test whether the second column looks like matrix cells rather than ids."""
    firsts, seconds = [row[0] for row in body], [row[1] for row in body]
    binary_count = sum(_is_matrix_cell(cell) and _get_magnitude(cell) <= 1 for cell in seconds)
    if len(body[0]) > 4 and binary_count >= 0.75 * len(body):
        return len(body) > 2
    if not _has_matrix_cells(body) or any(_get_magnitude(c) > _MAX_GRADE for row in body for c in row[1:]):
        return False
    if header and len(body) > 2 and _are_distinct(firsts) and not any(map(is_known_name, header[1:])):
        return True
    pair_count = len(set(zip(firsts, seconds, strict=True)))
    return len(body) >= 8 and 1 < pair_count < 0.75 * len(body) and len(set(firsts)) <= _MAX_GRADE + 1


def _has_matrix_header(rows: Cells, spec: ColumnSpec) -> bool:
    (corner, *names), width, row_names = rows[0], len(rows[1]), [row[0] for row in rows[1:]]
    is_square_below = spec.kind is not RATINGS and len(row_names) == width
    if is_square_below or not all(map(_is_matrix_cell, names)) or len(names) == width - 2:
        return True
    # A row of numbers is a header if it and the first column are distinct ids, and the corner is a label.
    has_label = not corner or is_known_name(corner) or corner.lower() == "name"
    if not _is_matrix_cell(corner):
        largest = max((_get_magnitude(cell) for row in rows[1:] for cell in row[1:]), default=0)
        has_large_names = max(map(_get_magnitude, names), default=0) > max(2 * largest, _MAX_GRADE)
        has_label |= has_large_names or all(map(_is_matrix_cell, row_names))
    return has_label and _are_distinct(names) and _are_distinct(row_names)


def _has_row_names(table: Table, row_count: int, has_links: bool) -> bool:
    first, names = [cell.strip() for cell in table.get_head(0)[:row_count]], table.names or []
    if not all(map(_is_matrix_cell, first)):
        return True
    if names and (is_row_number(names[0]) or is_known_name(names[0])) and not _is_series(names):
        return True
    if has_links:
        return table.width - (bool(names) and names[-1].lower() in TOTAL_NAMES) == row_count + 1
    precedes_series = _is_series(names[1:]) and not _is_series(names)
    # Integer grades would repeat in more than 11 rows.
    are_integer_ids = _are_distinct(first) and all(map(str.isdigit, first))
    return are_integer_ids and (precedes_series or row_count > _MAX_GRADE + 1)
