"""Conversion of node and edge columns to PyTorch Geometric and networkx graphs."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from srn_torch._utils.pyg_compat import patch_pyg_inspector
from srn_torch.errors import UserError

if TYPE_CHECKING:
    import networkx as nx
    from torch_geometric.data import HeteroData


class Nodes(NamedTuple):
    node_type: str
    ids: pd.Index
    attributes: pd.DataFrame | None


class Edges(NamedTuple):
    source_nodes: Nodes
    relation: str
    target_nodes: Nodes
    source: np.ndarray  # Indices into `source_nodes`.
    target: np.ndarray
    columns: dict[str, Any]  # None for an absent column.
    time_unit: str

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({name: column for name, column in self.columns.items() if column is not None})

    def get_metadata(self) -> dict[str, str]:
        """Return what the reader cannot infer from the columns, as strings, which graph files can store."""
        metadata = {} if self.columns["time"] is None else {"time_unit": self.time_unit}
        features = [name for name in self.columns if name not in ("sign", "rating", "time", "strength")]
        return metadata | ({"link_features": json.dumps(features)} if features else {})


def to_hetero_data(relations: list[Edges], **graph_attributes: Any) -> "HeteroData":
    import torch
    from torch_geometric.data import HeteroData

    patch_pyg_inspector()

    def add_columns(store: Any, table: pd.DataFrame | None) -> None:
        for name, values in () if table is None else table.items():
            if name in store:
                raise UserError(f"A PyG graph reserves the name '{name}'. Rename that column.")
            # `subgraph` indexes each attribute with a tensor, so strings must be an array and not a list.
            array = values.to_numpy(copy=True)
            store[name] = torch.from_numpy(array) if array.dtype.kind in "biuf" else array

    data = HeteroData(**graph_attributes)
    node_sets = {n.node_type: n for edges in relations for n in (edges.source_nodes, edges.target_nodes)}
    for node_type, nodes in node_sets.items():
        data[node_type].num_nodes = len(nodes.ids)
        add_columns(data[node_type], nodes.ids.to_frame(name="ids"))
        add_columns(data[node_type], nodes.attributes)
    for edges in relations:
        store = data[edges.source_nodes.node_type, edges.relation, edges.target_nodes.node_type]
        store.edge_index = torch.from_numpy(np.stack([edges.source, edges.target])).long()
        store.update(edges.get_metadata())
        add_columns(store, edges.to_frame())
    return data


def to_networkx(edges: Edges, *, undirected: bool, **graph_attributes: Any) -> "nx.Graph":
    """Build a graph without missing values and unknown signs, which networkx's writers reject."""
    import networkx as nx

    table = edges.to_frame().set_axis(pd.MultiIndex.from_arrays([edges.source, edges.target]))
    if undirected:
        table = table[edges.source <= edges.target]
    simple, multigraph = (nx.Graph, nx.MultiGraph) if undirected else (nx.DiGraph, nx.MultiDiGraph)
    graph = (simple if table.index.is_unique else multigraph)(**graph_attributes, **edges.get_metadata())

    def add_nodes(nodes: Nodes, side: int | None) -> list[Any]:
        labels = [id_ if side is None else (nodes.node_type, id_) for id_ in nodes.ids.tolist()]
        graph.add_nodes_from(labels, **({} if side is None else {"bipartite": side}))
        if nodes.attributes is not None:
            graph.add_nodes_from(zip(labels, _to_records(nodes.attributes), strict=True))
        return labels

    if edges.source_nodes is edges.target_nodes:
        sources = targets = add_nodes(edges.source_nodes, None)
    else:
        sources, targets = add_nodes(edges.source_nodes, 0), add_nodes(edges.target_nodes, 1)
    for (source, target), record in zip(table.index, _to_records(table), strict=True):
        known = {name: value for name, value in record.items() if value or name not in ("sign", "strength")}
        graph.add_edges_from([(sources[source], targets[target], known)])
    return graph


def _to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    records = table.to_dict("records")
    return [{name: value for name, value in row.items() if pd.notna(value)} for row in records]
