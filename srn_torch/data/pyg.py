"""Reading of PyTorch Geometric graphs."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from srn_torch.data.ids import normalize_ids
from srn_torch.data.io.formats.graphs import parse_graph_metadata
from srn_torch.data.io.options import LINKS, RATINGS, TableKind
from srn_torch.data.io.read import read_network
from srn_torch.data.io.table import Metadata, NodeList, Table
from srn_torch.data.network import Network
from srn_torch.data.settings import to_list
from srn_torch.errors import UserError

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData, TemporalData

_WEIGHT_KEYS = ("edge_weight", "edge_label", "edge_attr", "msg")
_TIME_KEYS = ("time", "edge_time", "t", "timestamp")
_RESERVED_KEYS = ("ids", "n_id", "node_id", "node_type", "batch", "sign", "strength")


def from_pyg(data: "HeteroData | Data | TemporalData", **settings: Any) -> Network:
    """Read a PyTorch Geometric graph with at most one type of link and one type of rating.

    A node's id is its `ids` entry, or else its index. Any other key with one value per node is an attribute.
    Edge values come from `sign` or `rating`, or else from a one-column `edge_weight`, `edge_label`,
    `edge_attr` or `msg`.

    Args:
        data: A `HeteroData`; a `Data`, which contains links; or a `TemporalData`, which contains ratings if
            every destination index exceeds every source index, and links otherwise.
        **settings: Keywords of `read_network`, such as `sign_values`.

    Returns:
        The network.

    Raises:
        UserError: The graph has no edges, is inconsistent, or comes from a transform that loses its types
            or values.
    """
    if not hasattr(data, "edge_stores"):
        raise UserError(f"from_pyg takes a graph of PyTorch Geometric, not {type(data).__name__}.")
    context = {key: getattr(data, key, None) for key in ("feedback", "undirected")}
    context["features"] = to_list(settings.get("link_features"))
    convert = _convert_heterogeneous if hasattr(data, "edge_types") else _convert_homogeneous
    if not any((tables := convert(data, context)).values()):
        raise UserError("The graph has no edges. Give it an edge_index of links or of ratings.")
    return read_network(**tables, **settings)


def _convert_heterogeneous(data: Any, context: dict[str, Any]) -> dict[str, Any]:
    if not data.edge_types:
        return {}
    user = "user" if "user" in data.node_types else data.edge_types[0][0]
    types = [edge for edge in data.edge_types if edge[0] == user and not edge[1].startswith("rev_")]
    links, ratings = [edge for edge in types if edge[2] == user], [edge for edge in types if edge[2] != user]
    if len(links) > 1 or len(ratings) > 1:
        raise UserError(f"The graph has several types of links or ratings: {types}. Keep one of each.")
    users, tables = _list_nodes(data[user]), {}
    if links:
        tables["links"] = _convert_edges(data[links[0]], LINKS, users, users, context)
    if ratings:
        items = _list_nodes(data[ratings[0][2]])
        tables["ratings"] = _convert_edges(data[ratings[0]], RATINGS, users, items, context)
    return tables


def _convert_homogeneous(data: Any, context: dict[str, Any]) -> dict[str, Any]:
    store = data.to_dict()
    if "src" in store and "dst" in store:
        store["edge_index"] = index = np.stack([_to_array(store["src"]), _to_array(store["dst"])])
        kind = RATINGS if index.size and index[0].max() < index[1].min() else LINKS
        return {kind.name: _convert_edges(store, kind, None, None, context)}
    if any(key in store and len(store[key].unique()) > 1 for key in ("node_type", "edge_type")):
        raise UserError(
            "The graph mixes several types of nodes or edges, as after to_homogeneous(), so its edges are "
            "not all links between users. Give the HeteroData, or keep one type of edge."
        )
    users = _list_nodes(data.stores[0]) if "edge_index" in store else None
    return {"links": _convert_edges(store, LINKS, users, users, context)}


def _list_nodes(store: Any) -> NodeList:
    count = len(store["ids"]) if "ids" in store and np.ndim(store["ids"]) else store.num_nodes
    if count is None:
        raise UserError("The graph does not say how many nodes it has. Set num_nodes for each type of node.")
    columns = {
        name: _to_array(values)
        for name, values in store.items()
        if name not in _RESERVED_KEYS + _TIME_KEYS + _WEIGHT_KEYS and not name.endswith("_mask")
        if np.ndim(values) == 1 and store.is_node_attr(name)
    }
    ids = normalize_ids(_to_array(store["ids"])).to_numpy() if "ids" in store else np.arange(count)
    return NodeList(ids, pd.DataFrame(columns) if columns else None)


def _convert_edges(
    store: Any, kind: TableKind, sources: NodeList | None, targets: NodeList | None, context: dict[str, Any]
) -> Table | None:
    """Return None if `store` has no edges. Without node lists, the indices are the ids."""
    if "edge_index" not in store and ("adj_t" in store or "adj" in store):
        raise UserError(
            "The graph has a sparse adjacency matrix in place of an edge_index. Give the graph from before "
            "ToSparseTensor, or use ToSparseTensor(remove_edge_index=False)."
        )
    index = _to_array(store["edge_index"]) if "edge_index" in store else np.empty((2, 0), int)
    if index.ndim != 2 or len(index) != 2 or (index.size and index.dtype.kind not in "iu"):
        raise UserError("An edge_index must contain integers in two rows: the sources and the targets.")
    if not index.size:
        return None
    ids = _decode_ids(index[0], sources), _decode_ids(index[1], targets)
    columns = dict(zip(kind.id_roles, ids, strict=True))
    declared = {key: store.get(key, None) for key in ("time_unit", "link_features")}
    exported = parse_graph_metadata(context | declared)
    exported["signs"] = "sign" in store
    features = (context["features"] or exported.get("features", [])) if kind is LINKS else []
    # After a RandomLinkSplit, `edge_label` belongs to other pairs, and may be shifted by 1.
    is_split = any(key.endswith("edge_label_index") for key in store)
    arrays = {}
    for key in (kind.roles[2], "strength", *features, *_WEIGHT_KEYS, *_TIME_KEYS):
        if key not in store or (is_split and key == "edge_label"):
            continue
        values = _to_array(store[key])
        is_node_time = key == "time" and "edge_time" in store
        if len(values) != index.shape[1] and not is_node_time:
            problem = f"has {len(values):,} values of '{key}' for {index.shape[1]:,} edges"
            raise UserError(f"The graph {problem}. Give one value per edge, or delete it.")
        if values.size == index.shape[1]:
            arrays[key] = values.ravel()
    if kind.roles[2] in arrays:
        columns |= {key: arrays[key] for key in (kind.roles[2], "strength") if key in arrays}
    elif weights := [arrays[key] for key in _WEIGHT_KEYS if key in arrays and key not in features]:
        columns["weight"] = weights[0]
    elif is_split:
        raise UserError(
            "The graph is a part of a RandomLinkSplit, whose edge_label belongs to edge_label_index, not to "
            "its edges. Give the graph from before the split, or delete both if the edges have no values."
        )
    if times := [arrays[key] for key in ("edge_time", *_TIME_KEYS) if key in arrays]:
        columns["time"] = times[0]
    columns |= {name: arrays[name] for name in features if name in arrays}
    items = targets if kind is RATINGS else None
    metadata = Metadata(context["undirected"], "strengths", sources, items, exported)
    return Table.from_edges(f"the PyG graph's {kind.name}", columns, metadata)


def _decode_ids(indices: np.ndarray, nodes: NodeList | None) -> np.ndarray:
    if (is_invalid := (indices < 0) | (indices >= (np.inf if nodes is None else len(nodes.ids)))).any():
        raise UserError(
            f"An edge of the graph names the node {indices[is_invalid][0]}, which it does not have. "
            "Number the nodes from 0, and set num_nodes."
        )
    return indices if nodes is None else nodes.ids[indices]


def _to_array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    return np.atleast_1d(values if isinstance(values, np.ndarray) else np.array(values, object))
