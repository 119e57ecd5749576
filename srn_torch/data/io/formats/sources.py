"""Dispatch of a path or an object to the parser of its format, by extension, type or banner."""

import os
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from srn_torch._utils.files import expand_path
from srn_torch.data.io.formats import arrays, graphs, layouts, records
from srn_torch.data.io.formats.delimited import DelimitedTable
from srn_torch.data.io.formats.streams import get_format_suffix, require_size
from srn_torch.data.io.formats.text import Text
from srn_torch.data.io.options import ListLayout, MatrixLayout, ReadOptions, TableKind
from srn_torch.data.io.table import Metadata, Table
from srn_torch.data.settings import DataSettings
from srn_torch.errors import UserError

if TYPE_CHECKING:
    import networkx as nx
    from scipy.sparse import sparray, spmatrix

type Source = str | os.PathLike[str] | pd.DataFrame | nx.Graph | sparray | spmatrix
_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNSUPPORTED = (".xls", ".ods", ".gexf", ".pkl", ".pt", ".npy", ".rds", ".rda", ".dta", ".sav", ".tar")


@dataclass
class OpenSource:
    """Delimited text or a typed table. The cache lets inference and parsing read each column once."""

    content: Text | Table
    _tables: list[tuple[Any, Table]] = field(default_factory=list)

    def get_table(self, options: ReadOptions) -> Table:
        """Return the table that `options.dialect` and `options.layout` describe."""
        key = options.dialect, options.layout
        if not (cached := [table for other, table in self._tables if other == key]):
            cached.append(self._build_table(options))
            self._tables.append((key, cached[0]))
        return cached[0]

    def _build_table(self, options: ReadOptions) -> Table:
        content, dialect, layout = self.content, options.dialect, options.layout
        if isinstance(layout, MatrixLayout):
            return layouts.parse_matrix(self.get_table(replace(options, layout=None)), layout, options.kind)
        if isinstance(content, Table):
            if layout is None:
                return content
            return layouts.parse_lists(content.origin, layouts.convert_to_rows(content), layout, options.kind)
        assert dialect is not None
        if isinstance(layout, ListLayout):
            rows = content.read_rows(dialect.delimiter)
            return layouts.parse_lists(str(content.path), rows, layout, options.kind)
        return DelimitedTable(content, dialect, options.kind)


def open_source(source: "Source | Table | OpenSource", kind: TableKind, settings: DataSettings) -> OpenSource:
    if isinstance(source, OpenSource):
        return source
    if isinstance(source, Table):
        return OpenSource(source)
    if isinstance(source, str | os.PathLike):
        return OpenSource(_open_path(resolve_path(source), kind, settings))
    if isinstance(source, pd.DataFrame):
        is_matrix = getattr(settings, f"{kind.setting_prefix}_layout", None) == "matrix" or (
            len(source) == source.shape[1] and set(map(str, source.index)) == set(map(str, source.columns))
        )
        keep_index = is_matrix and not source.index.equals(pd.RangeIndex(len(source)))
        return OpenSource(records.convert_frame(source, f"the {kind.name} DataFrame", keep_index=keep_index))
    # A caller that has such an object has imported its library.
    if (networkx := sys.modules.get("networkx")) and isinstance(source, networkx.Graph):
        return OpenSource(graphs.convert_graph(source, f"the graph of {kind.name}", _require_pairs(kind)))
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(source):
        origin = f"the matrix of {kind.name}"
        return OpenSource(arrays.convert_sparse_matrix(source, origin, _require_pairs(kind), 0))
    expected = "a path, a pandas DataFrame, a networkx graph or a scipy sparse matrix"
    raise UserError(f"The {kind.name} must be {expected}, not {type(source).__name__}.")


def resolve_path(source: str | os.PathLike[str]) -> Path:
    path = expand_path(source)
    if not path.exists():
        raise UserError(f"There is no file at {path}. Relative paths start from {Path.cwd()}.")
    return path


def list_table_files(path: Path) -> list[Path]:
    """List `path`, or the parts of a Parquet directory."""
    parts = sorted(path.rglob("*")) if path.suffix.lower() in _PARQUET_SUFFIXES else []
    return [file for file in (path, *parts) if file.is_file()]


def _open_path(path: Path, kind: TableKind, settings: DataSettings) -> Text | Table:
    suffix = get_format_suffix(path)
    if suffix in _PARQUET_SUFFIXES:
        return records.read_parquet(path)
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of the file that contains the {kind.name}.")
    require_size(path, path.stat().st_size)
    if suffix in _UNSUPPORTED:
        raise UserError(f"{path} is in an unsupported format. Save it as CSV, .xlsx, Parquet or GraphML.")
    match suffix:
        case ".mat":
            return arrays.read_matlab(path, _require_pairs(kind))
        case ".npz":
            return arrays.read_npz(path, _require_pairs(kind))
        case ".graphml":
            return graphs.read_graphml(path, _require_pairs(kind))
        case ".gml":
            return graphs.read_gml(path, _require_pairs(kind), settings.encoding)
        case ".xlsx" | ".xlsm":
            return records.read_sheet(path, kind)
        case ".jsonl" | ".ndjson" | ".json":
            return records.read_json_lines(Text.from_path(path, settings.encoding))
    columns = getattr(settings, f"{kind.setting_prefix}_columns", None)
    return _open_text(Text.from_path(path, settings.encoding), kind, isinstance(columns, str | list | tuple))


def _open_text(text: Text, kind: TableKind, has_column_list: bool) -> Text | Table:
    """Dispatch the formats that their first lines identify, since they have no fixed extension."""
    banner, head = "".join(text.read_lines(1, 2)), text.head
    if re.match(r"(?i)\s*%+\s*matrixmarket", banner):
        return arrays.read_matrix_market(text, _require_pairs(kind))
    if banner.lstrip().startswith(("<?xml", "<graphml")):
        return graphs.read_graphml(text.path, _require_pairs(kind))
    if any(re.match(r"(?i)\s*\*vertices\s+\d", line) for line in head[:3]):
        return graphs.read_pajek(text, _require_pairs(kind))
    if head and not has_column_list and (edge := graphs.EDGE_LIST_LINE.match(head[0])):
        return graphs.read_edge_list(text, _require_pairs(kind), edge[1])
    if not (konect := re.fullmatch(r"%\s*(sym|asym|bip)\s+(\w+)\s*", banner)):
        return text
    if konect[1] == "bip" and kind.id_roles[0] == "source":
        raise UserError(f"{text.path} declares a bipartite graph, not links. Give it as the ratings.")
    if konect[2] in ("unweighted", "positive", "posweighted", "multiposweighted"):
        return replace(text, metadata=Metadata(konect[1] == "sym", "strengths"))
    weights: Any = "increments" if konect[2] == "dynamic" else None
    return replace(text, metadata=Metadata(konect[1] == "sym", weights))


def _require_pairs(kind: TableKind) -> TableKind:
    if len(kind.id_roles) < 2:
        raise UserError(f"The {kind.name} must be a table, not a graph or a matrix.")
    return kind
