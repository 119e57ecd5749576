"""Inference of a text file's delimiter, title and header."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from srn_torch.data.io.formats.streams import require_width
from srn_torch.data.io.formats.text import COMMENT_MARKERS, DOUBLE_COLON, SPACES, Row, Text
from srn_torch.data.io.infer.columns import ColumnSpec
from srn_torch.data.io.names import is_known_name, strip_type_suffix
from srn_torch.data.io.options import ITEMS, USERS, Dialect
from srn_torch.data.io.table import HEAD_ROWS, EmptyTableError
from srn_torch.data.io.values.categories import SIGN_WORDS
from srn_torch.data.io.values.numbers import MISSING_WORDS
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)

DELIMITERS = "\t;,|"  # In order of preference, since a comma may be a decimal separator.
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_NUMBER_OR_DATE = re.compile(r"[-+.\N{MINUS SIGN}]?\d[\d\s.,:/+\-eETZ]*")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


def infer_delimiter(text: Text, spec: ColumnSpec) -> str:
    if text.delimiter:
        return text.delimiter
    if text.head and all(re.fullmatch(r"[\w.-]+::[\w.-]+(::.*)?\s*", line) for line in text.head):
        return DOUBLE_COLON
    lines = [_QUOTED.sub("x", line).strip(" \r\n").replace("'", "").replace('"', "") for line in text.head]
    lines = [line[:2000] for line in lines if line.strip()][:50]
    # A title or a ragged row makes the sniffer fail on a short sample. Each line is then sniffed alone.
    votes = Counter(_sniff("\n".join(lines)))
    votes = votes or Counter(_sniff(s) or SPACES for s in lines if len(s.split()) > 1 or _sniff(s))
    delimiter = max(votes, key=lambda candidate: (votes[candidate], candidate != SPACES), default=",")
    if delimiter == SPACES or _is_space_separated([line for line in lines if delimiter in line], delimiter):
        return "," if spec.kind in (USERS, ITEMS) else SPACES  # In a list of ids, a space is part of an id.
    return delimiter


def infer_dialect(text: Text, delimiter: str, rows: list[Row], spec: ColumnSpec) -> Dialect:
    """Describe a file with one link, rating or id per row, of which `rows` are the first."""
    origin = str(text.path)
    require_width(origin, max(len(row.cells) for row in rows))
    has_r_header = _has_r_header(text, rows)
    header, data = (rows[0], rows[1:]) if has_r_header else _split_header(origin, rows, spec, delimiter)
    if not data:
        raise EmptyTableError(f"{origin} is empty below its header. Give a table with at least one row.")
    if titles := [row for row in rows if row.line < (header or data[0]).line]:
        logger.info("Skipped the title of %s, up to line %d.", origin, titles[-1].line)
    first_line, cell_count = data[0].line, len(data[0].cells)
    verbatim = _find_verbatim_columns(text.read_lines(first_line, first_line + HEAD_ROWS), delimiter)
    cells = header.cells if header else _find_commented_header(text, delimiter, data[0], spec)
    if cells is None:
        _reject_size_line(text, delimiter, data)
        # A trailing delimiter starts no column.
        filled = max(index + 1 for row in data for index, cell in enumerate(row.cells) if cell.strip())
        return Dialect(delimiter, first_line, None, min(filled, cell_count), None, verbatim)
    names = [strip_type_suffix(_strip_comment_marker(name).strip()) for name in cells]
    if "list_of" in cells[-1] and cell_count > len(cells):  # JODIE has one name for all its feature columns.
        names[-1:] = [""] * (cell_count - len(cells) + 1)
    if 0 in verbatim and all(len(row.cells) == len(names) + 1 and row.cells[-1] for row in data):
        names.insert(0, "")  # R writes no name above the row names.
    return Dialect(delimiter, first_line, names, len(names), header.cells if header else None, verbatim)


def _sniff(sample: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    try:
        return sniffer.sniff(sample, DELIMITERS).delimiter if set(sample) & set(DELIMITERS) else ""
    except csv.Error:
        return ""


def _is_space_separated(lines: list[str], delimiter: str) -> bool:
    """Test whether `delimiter` is only a decimal comma, or a tab that aligns columns."""
    words = [line.split() for line in lines]
    if len({len(row) for row in words}) != 1 or delimiter not in ",\t":
        return False
    if delimiter == ",":
        is_decimal = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?").fullmatch
        return len(words[0]) > 2 and all(is_decimal(word) for row in words for word in row if "," in word)
    has_spaces = [" " in line.strip() for line in lines]
    if all(has_spaces):
        return all(map(NUMBER.fullmatch, words[-1]))
    return not any(has_spaces) and len({line.rstrip().count("\t") for line in lines}) > 1


def _find_verbatim_columns(lines: Sequence[str], delimiter: str) -> frozenset[int]:
    """Find the columns in which every value is quoted, or one has surrounding spaces inside its quotes."""
    quoted, padded = "\1", "\2"
    masked = _QUOTED.sub(lambda m: quoted if m[0][1:-1] == m[0][1:-1].strip() else padded, "".join(lines))
    rows = [line.split(None if delimiter == SPACES else delimiter) for line in masked.splitlines() if line]
    columns = [{cell.strip() for cell in column} for column in zip(*rows, strict=False)]
    return frozenset(index for index, cells in enumerate(columns) if cells == {quoted} or padded in cells)


def _strip_comment_marker(text: str) -> str:
    return text.lstrip("#%/ ") if text.lstrip().startswith(COMMENT_MARKERS) else text


def _find_commented_header(text: Text, delimiter: str, first: Row, spec: ColumnSpec) -> list[str] | None:
    above = [_strip_comment_marker(line) for line in text.read_lines(1, first.line) if line.strip()]
    for _, cells in text.split_lines(above[-1:], delimiter, strict=False):
        has_names = spec.is_header(cells) and (spec.is_set or spec.has_id_names(cells))
        if has_names and len(cells) == len(first.cells):
            return cells
    return None


def _reject_size_line(text: Text, delimiter: str, rows: list[Row]) -> None:
    """Reject a first row with the numbers of nodes and edges, which would be misread as a link."""
    (line, cells), rest = rows[0], rows[1:]
    if not rest or len(cells) > 3 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return
    sizes, widths = [int(cell) for cell in cells], {len(row.cells) for row in rest}
    ids = [int(cell) for row in rest for cell in row.cells[:2] if cell.isdecimal() and len(cell) < 10]
    if len(widths) > 1 or max(ids, default=0) > max(sizes[:2]):
        return
    is_size_line = widths != {len(cells)} and (len(cells) == 1 or sizes[-1] >= len(rest))
    min_rows = 2 if len(cells) == 3 and sizes[0] == sizes[1] else 5  # Fewer rows could match by chance.
    if (
        widths == {len(cells)}
        and delimiter == SPACES
        and len(cells) > 1
        and sizes[-1] >= len(rest) >= min_rows
    ):
        remaining = islice(text.read_rows(delimiter, strict=False, start=line + 1), sizes[-1] + 1)
        is_size_line = max(ids, default=0) <= max(sizes[:-1]) and sum(1 for _ in remaining) == sizes[-1]
    if is_size_line:
        raise UserError(
            f"{text.path}, line {line}: '{' '.join(cells)}' looks like a size line, with the counts of nodes "
            "and edges. If it is, remove it or start it with '# '. If it is data, move it below another row."
        )


def _has_r_header(text: Text, rows: list[Row]) -> bool:
    """Test for R's `write.table`, which quotes its header and omits the name of the first column."""
    (line, cells), rest = rows[0], rows[1:]
    is_shorter = bool(rest) and all(len(row.cells) == len(cells) + 1 and row.cells[-1] for row in rest)
    is_text = len(cells) > 1 and not any(_mark_numeric(rows[0]))
    return is_shorter and is_text and text.read_lines(line, line + 1)[0].startswith('"')


def _split_header(
    origin: str, rows: list[Row], spec: ColumnSpec, delimiter: str
) -> tuple[Row | None, list[Row]]:
    """Return the header, if there is one, and the data among `rows`."""
    if _has_pandas_header(origin, rows, spec, delimiter):
        return rows[0], rows[1:]
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    for index, row in enumerate(rows):
        # With spaces as the delimiter, the words of a title may be known names too.
        has_width = delimiter != SPACES or len(row.cells) == width or all(map(is_known_name, row.cells))
        if has_width and spec.is_header(row.cells) and (spec.is_attributes or not _has_id_pattern(row, rows)):
            reference = rows[-1 if rows[-1] != row else 0]
            data_above = [other for other in rows[:index] if _resembles_data(other, reference)]
            if len(data_above) > 3 or (data_above and rows[index - 1].line + 1 == row.line):
                raise UserError(f"{origin}, line {row.line}: there is a header below data. Move it up.")
            return row, rows[index + 1 :]
    while len(rows) > 1 and _is_title(rows[0], rows[-1], width):
        rows = rows[1:]
    return (rows[0], rows[1:]) if _has_unknown_header(origin, rows, spec) else (None, rows)


def _has_pandas_header(origin: str, rows: list[Row], spec: ColumnSpec, delimiter: str) -> bool:
    """Test for the 0,1,2 that pandas writes above unnamed columns, after any empty cell for the index."""
    line, cells = rows[0]
    labels = cells if cells[0] else cells[1:]
    if len(labels) < 2 or len(rows) < 2 or labels != [str(index) for index in range(len(labels))]:
        return False
    if not cells[0] or not any(all(_mark_numeric(row)[:2]) for row in rows[1:]):
        return True
    if spec.header_advice and delimiter != SPACES:
        shown, later = delimiter.join(labels), {cell.strip() for row in rows[1:] for cell in row.cells}
        # If it is data, either the ids are numbered in order of appearance or the first ones recur.
        if len(labels) > 2 or not ({"0", "1"} & later or rows[1].cells[0] == "2"):
            raise UserError(
                f"{origin}, line {line}: '{shown}' is ambiguous: data, or the header that pandas writes for "
                f"unnamed columns. If it is a header, remove the line. If it is data: {spec.column_advice}"
            )
        logger.warning(f"Took '{shown}' in {origin} as data. If pandas wrote it as a header, remove it.")
    return False


def _has_unknown_header(origin: str, rows: list[Row], spec: ColumnSpec) -> bool:
    (line, cells), rest = rows[0], rows[1:]
    later_ids = {cell.strip() for row in rest for cell in row.cells[:2]}
    if any(_mark_numeric(rows[0])) or any(cell.strip() in later_ids for cell in cells[:2]):
        return False
    above_numbers = [
        index
        for index, cell in enumerate(cells)
        if cell.strip()[:1].isalpha() and cell.strip().lower() not in (*MISSING_WORDS, *SIGN_WORDS)
        if (below := [value for row in rest if (value := "".join(row.cells[index : index + 1]).strip())])
        if all(map(_NUMBER_OR_DATE.fullmatch, below))
    ]
    # A word above numbers may be an id, but it is not a sign, a rating or a time.
    if above_numbers and (spec.header_advice is None or max(above_numbers) >= 2):
        return True
    shown = ", ".join(cell[:30] for cell in cells[:6])
    if spec.header_advice:
        problem = f"'{shown}' is ambiguous: a header, or data"
        raise UserError(f"{origin}, line {line}: {problem}. {spec.header_advice}")
    logger.info("Took '%s' in line %d of %s as data, not as a header.", shown, line, origin)
    return False


def _has_id_pattern(row: Row, rows: list[Row]) -> bool:
    """Test whether `row` has the form of other rows: "user1,user2" is data above "user3,user1"."""
    own, *stems = ({re.sub(r"(\d+|.)$", "", cell.strip()) for cell in r.cells[:2]} for r in (row, *rows))
    has_twin = any(stem == own and other.cells != row.cells for stem, other in zip(stems, rows, strict=True))
    return len(row.cells) > 1 and len(own) == 1 and has_twin


def _resembles_data(row: Row, data: Row) -> bool:
    has_ids = all(cell.strip() for cell in row.cells[:2]) and not row.cells[0].startswith(COMMENT_MARKERS)
    return has_ids and _mark_numeric(row) == _mark_numeric(data)


def _mark_numeric(row: Row) -> list[bool]:
    return [bool(_NUMBER_OR_DATE.fullmatch(cell.strip())) for cell in row.cells]


def _is_title(row: Row, data: Row, width: int) -> bool:
    if row.cells[0].startswith(COMMENT_MARKERS):
        return _mark_numeric(row)[1:] != _mark_numeric(data)[1:]
    has_one_cell = sum(bool(cell.strip()) for cell in row.cells) == 1 < width
    has_other_width = len(row.cells) != width and _mark_numeric(data)[0]
    return not _mark_numeric(row)[0] and (has_one_cell or has_other_width)
