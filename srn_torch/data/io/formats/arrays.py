"""The formats that scipy reads: sparse matrices, Matrix Market, `.npz` and MATLAB files."""

__lazy_modules__ = ["scipy", "scipy.io", "scipy.sparse"]

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from srn_torch.data.io.formats import streams
from srn_torch.data.io.formats.records import select_sheet
from srn_torch.data.io.formats.text import Text
from srn_torch.data.io.options import RATINGS, TableKind
from srn_torch.data.io.table import Metadata, Table
from srn_torch.errors import UserError


def convert_sparse_matrix(
    matrix: Any, origin: str, kind: TableKind, first_id: int, undirected: bool | None = None
) -> Table:
    """Return the stored entries, with ids from `first_id`. A stored 0 is a rating, but not a link."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise UserError(f"{origin} is not a matrix of real numbers. Give one with a row per user.")
    if kind is not RATINGS and matrix.shape[0] != matrix.shape[1]:
        raise UserError(
            f"{origin} has {matrix.shape[0]:,} rows and {matrix.shape[1]:,} columns, and a matrix of links "
            "is square. If its columns are items, give it as the ratings."
        )
    entries = matrix.tocoo(copy=True)
    if not getattr(matrix, "has_canonical_format", True):
        entries.sum_duplicates()  # In scipy, a cell's value is the sum of its entries.
    kept = slice(None) if kind is RATINGS and matrix.format not in ("bsr", "dia") else entries.data != 0
    ids = [indices[kept].astype(np.int64) + first_id for indices in (entries.row, entries.col)]
    columns = dict(zip(kind.id_roles, ids, strict=True), weight=entries.data[kept].astype(np.float64))
    return Table.from_edges(origin, columns, Metadata(undirected, "strengths"))


def read_matrix_market(text: Text, kind: TableKind) -> Table:
    # scipy needs the banner's two percent signs, no byte-order mark, and a final line break.
    content = b"%%" + text.read().decode("utf-8-sig", "replace").lstrip("% \t").encode() + b"\n"
    with streams.translate_parser_errors(
        text.path, "Matrix Market", "Check that the size line matches the entries."
    ):
        _, _, entry_count, _, _, symmetry = scipy.io.mminfo(io.BytesIO(content))
        if entry_count > len(content) or b"\0" in content:  # scipy would allocate the entries first.
            raise ValueError(f"it is too short for its {entry_count:,} entries, or is not text")
        matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content), spmatrix=False))
    return convert_sparse_matrix(matrix, str(text.path), kind, 1, symmetry == "symmetric" or None)


def read_npz(path: Path, kind: TableKind) -> Table:
    streams.require_archive_size(path)
    with streams.translate_parser_errors(path, "a sparse matrix", "Write it with scipy.sparse.save_npz."):
        matrix = scipy.sparse.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
        return convert_sparse_matrix(matrix, str(path), kind, 0)


def read_matlab(path: Path, kind: TableKind) -> Table:
    with streams.translate_parser_errors(path, "a MATLAB file", "Save it again in MATLAB, with -v7."):
        matrices = {
            name: (shape, storage)
            for name, shape, storage in scipy.io.whosmat(path)
            if len(shape) == 2 and shape[1] > 1 and storage not in ("char", "cell", "struct", "object")
        }
        name = select_sheet(path, list(matrices), kind, "matrix")
        shape, storage = matrices[name]
        if storage != "sparse":
            streams.require_width(str(path), shape[1])
            streams.require_size(path, 8 * math.prod(shape))
        matrix = scipy.io.loadmat(path, variable_names=[name], spmatrix=False)[name]
    if scipy.sparse.issparse(matrix):
        return convert_sparse_matrix(matrix, str(path), kind, 1)
    native = matrix.dtype.newbyteorder("=")
    return Table(str(path), None, shape[1], lambda index: matrix[:, index].astype(native))
