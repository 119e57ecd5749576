"""CSV output that is safe to open in a spreadsheet and reads back unchanged."""

import csv
import io
import os

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from srn_torch._utils.files import write_atomically
from srn_torch.data.ids import to_arrow
from srn_torch.data.network import METADATA_KEY
from srn_torch.errors import UserError

# Text that a spreadsheet would evaluate. Leading apostrophes match too, which makes the escape reversible.
_FORMULA = r"('*( *[-+=@]|[\t\r\n]))"


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write UTF-8 CSV atomically, without the index. Strings are quoted, and missing values are empty.

    A string that starts with =, +, -, @, a tab or a line break gets a leading apostrophe, so that a
    spreadsheet does not evaluate it. `read_network` removes the apostrophe.

    Args:
        frame: The table.
        path: The output file, ending in .csv or .txt.

    Raises:
        UserError: `path` has another extension.
    """
    if not os.fspath(path).lower().endswith((".csv", ".txt")):
        raise UserError(f"write_table writes plain CSV. Give a path that ends in .csv, not {path}.")
    has_signs = frame.attrs.get(METADATA_KEY, {}).get("signs") and "sign" in frame
    if has_signs and set(frame["sign"].unique()) == {0, 1}:  # Unknown signs would read back as 0/1 labels.
        frame = frame.assign(sign=frame["sign"].where(frame["sign"] != 0))
    columns = [_escape_formulas(to_arrow(frame.iloc[:, index])) for index in range(frame.shape[1])]
    names = _escape_formulas(pa.array([str(name) for name in frame.columns], pa.string())).to_pylist()
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(names)
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        file.write(header.getvalue().encode())
        pyarrow.csv.write_csv(pa.table(columns, names), file, pyarrow.csv.WriteOptions(include_header=False))


def unescape_formulas(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(text, f"^'{_FORMULA}"), pc.utf8_slice_codeunits(text, 1), text)


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_string(column.type):
        return column
    is_formula = pc.match_substring_regex(column, f"^{_FORMULA}")
    if not pc.any(is_formula).as_py():  # Saves two copies of the column.
        return column
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)
