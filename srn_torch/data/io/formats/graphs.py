"""networkx graphs, and the formats that networkx reads: GraphML, GML, Pajek and its edge lists."""

__lazy_modules__ = ["networkx"]

import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import networkx as nx
import pandas as pd

from srn_torch.data.io.formats.streams import read_bytes, require_size, require_width, translate_parser_errors
from srn_torch.data.io.formats.text import Text, is_comment
from srn_torch.data.io.names import is_known_name
from srn_torch.data.io.options import RATINGS, TableKind
from srn_torch.data.io.table import Metadata, NodeList, Table
from srn_torch.errors import UserError

EDGE_LIST_LINE = re.compile(r"[^{]+?([ \t,;])(?:(?!\1)[^{])+\1\{(\}|'.*\})\s*$")
_BARE_EXPONENT = re.compile(r'"[^"]*"|(?<![\w.])(\d+)([eE][-+]?\d+)')  # Strings match too, and are skipped.
_MEMORY_PER_BYTE = 30  # networkx stores each edge as several Python objects.
# A drawing is computed from the links, so as attributes these would pass for causes of them.
_DRAWING_ATTRIBUTES = ["x", "y", "z", "r", "g", "b", "size", "shape", "color", "ic", "bc"]


def convert_graph(graph: Any, origin: str, kind: TableKind) -> Table:
    """Return a row per arc or rating, with the edge attributes as further columns."""
    edges = list(graph.edges(data=True))
    if kind is RATINGS:
        users, items = _split_bipartite(graph, origin)
        edges = [(u, v, data) if u in users else (v, u, data) for u, v, data in edges]
        metadata = Metadata(users=_list_nodes(graph, users, origin), items=_list_nodes(graph, items, origin))
    else:
        if not graph.is_directed():
            edges += [(v, u, data) for u, v, data in edges if u != v]
        metadata = Metadata(not graph.is_directed(), "strengths", _list_nodes(graph, graph, origin))
    ids = {role: [_get_id(edge[side]) for edge in edges] for side, role in enumerate(kind.id_roles)}
    values = _collect_columns([data for *_, data in edges], graph.graph.get("edge_default"), origin)
    columns = ids | {name: column for name, column in values.items() if name not in (*ids, "id")}
    return Table.from_edges(origin, columns, replace(metadata, exported=parse_graph_metadata(graph.graph)))


def parse_graph_metadata(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `Metadata.exported` from the attributes of a graph that a `Network` exported."""
    unbounded, exported = [-math.inf, math.inf], dict[str, Any]()
    if attributes.get("time_unit") in ("seconds", "steps"):
        exported |= {"time_unit": attributes["time_unit"], "time_range": unbounded}
    if attributes.get("feedback") in ("graded", "counts"):
        exported |= {"feedback": attributes["feedback"], "rating_range": unbounded}
    with suppress(KeyError, TypeError, ValueError):  # Absent, or another program's attribute.
        exported["features"] = list(map(str, json.loads(attributes["link_features"])))
    return exported


def read_graphml(path: Path, kind: TableKind) -> Table:
    with translate_parser_errors(path, "GraphML"):
        root = ElementTree.fromstring(_read_graph_bytes(path))
        _flatten_graphml(root)
        graph = nx.read_graphml(io.BytesIO(ElementTree.tostring(root)), force_multigraph=True)
    return _convert_file_graph(graph, path, kind)


def read_gml(path: Path, kind: TableKind, encoding: str | None) -> Table:
    with translate_parser_errors(path, "GML", encoding=encoding):
        text = _read_graph_bytes(path).decode(encoding or "utf-8-sig")
        # networkx reads 5e-01 as 5 unless it has a point, and rejects undeclared parallel edges.
        text = _BARE_EXPONENT.sub(lambda match: f"{match[1]}.0{match[2]}" if match[1] else match[0], text)
        text = re.sub(r"(?m)^\s*graph\s*\[", "graph [ multigraph 1 ", text, count=1)
        graph = nx.parse_gml(text, label=None)
        labels = nx.get_node_attributes(graph, "label")
        if len(set(labels.values())) == len(graph):
            graph = nx.relabel_nodes(graph, {node: graph.nodes[node].pop("label") for node in labels})
    return _convert_file_graph(graph, path, kind)


def read_edge_list(text: Text, kind: TableKind, delimiter: str) -> Table:
    lines, advice = _read_content_lines(text), "Write it with a delimiter that no id contains."
    with translate_parser_errors(text.path, "an edge list of networkx", advice):
        separator = None if delimiter == " " else delimiter
        graph = nx.parse_edgelist(lines, comments=None, delimiter=separator, create_using=nx.MultiDiGraph)
        if graph.number_of_edges() < len(lines):
            raise ValueError("a line has fewer than two ids")
    ids = {role: [edge[side] for edge in graph.edges] for side, role in enumerate(kind.id_roles)}
    values = _collect_columns([data for *_, data in graph.edges(data=True)], None, str(text.path))
    # The format declares no direction, and one id may be both a user and an item.
    return Table.from_edges(str(text.path), ids | values | ids, Metadata(weights="strengths"))


def read_pajek(text: Text, kind: TableKind) -> Table:
    """Parse each type of section separately, because networkx reads only one section of edges correctly."""
    sections: dict[str, list[str]] = defaultdict(list)
    headers, section = [], ""
    for line in _read_content_lines(text):
        if line.startswith("*"):
            headers.append(line.lower())
            section = line.split()[0].lower()
        elif section and not line.startswith("%"):
            sections[section].append(re.sub(r"^\d+:\s*", "", line))  # Without the number of its relation.
    outline = "\n".join(headers)
    two_mode = re.search(r"(?m)^\*vertices\s+\d+[ \t]+(\d+)$", outline)
    unsupported = sorted(sections.keys() - {"*vertices", "*arcs", "*edges", "*matrix"})
    unsupported += [f"a second {name}" for name in ("*vertices", "*matrix") if outline.count(name) > 1]
    unsupported += ["a two-mode *matrix"] * bool(two_mode and "*matrix" in sections)
    unsupported += ["a second relation"] * (len(set(re.findall(r"(?m)^\*\w+\s*:(\d+)", outline))) > 1)
    if unsupported:
        advice = "Save one network with one relation, as *Vertices and *Arcs or *Edges."
        raise UserError(f"{text.path} has a Pajek section that is not read: {unsupported[0]}. {advice}")
    # networkx needs a label on every vertex.
    labelled = [line if len(line.split()) > 1 else f"{line} {line}" for line in sections.pop("*vertices", [])]
    vertices = [f"*vertices {len(labelled)}", *labelled]
    with translate_parser_errors(text.path, "Pajek"):
        graph = nx.parse_pajek(vertices)
        if len(graph) < len(labelled):
            raise ValueError("two vertices have the same label")
        parts = [nx.parse_pajek([*vertices, section, *lines]) for section, lines in sections.items()]
    if not any(part.is_directed() for part in parts):
        graph = nx.MultiGraph(graph)
    for part in parts:
        graph.add_edges_from((part.to_directed() if graph.is_directed() else part).edges(data=True))
    for node, attributes in graph.nodes(data=True):
        number = attributes.pop("id", node)
        if two_mode and number.isdecimal():
            attributes["bipartite"] = int(int(number) > int(two_mode[1]))
    return _convert_file_graph(graph, text.path, kind)


def _flatten_graphml(root: ElementTree.Element) -> None:
    """Rewrite what networkx misreads: further and nested graphs, mixed directions, and shared defaults."""
    graphs = root.findall(".//{*}graph")
    nodes, edges = root.findall(".//{*}node"), []
    for graph in graphs:
        default = str(graph.get("edgedefault") == "directed").lower()
        edges += [(e, e.attrib.pop("directed", default) in ("true", "1")) for e in graph.findall("{*}edge")]
    is_directed = any(directed for _, directed in edges)
    for edge, directed in list(edges):
        edge.attrib.pop("id", None)  # networkx would merge the parallel edges that share one.
        if is_directed and not directed and edge.get("source") != edge.get("target"):
            reverse = ElementTree.Element(
                edge.tag, source=edge.get("target", ""), target=edge.get("source", "")
            )
            reverse.extend(edge)
            edges.append((reverse, True))
    for node in nodes:
        node[:] = node.findall("{*}data")
    graphs[0].set("edgedefault", "directed" if is_directed else "undirected")
    kept = [*graphs[0].findall("{*}data"), *root.findall(".//{*}hyperedge")]
    graphs[0][:] = [*kept, *nodes, *(edge for edge, _ in edges)]
    node_keys = {data.get("key") for node in nodes for data in node}
    edge_keys = {data.get("key") for edge, _ in edges for data in edge}
    for key in root.findall("{*}key"):
        if key.get("for", "all") == "all":
            key.set("for", "node" if key.get("id") in node_keys - edge_keys else "edge")


def _read_graph_bytes(path: Path) -> bytes:
    content = read_bytes(path, limit_lines=False)
    require_size(path, len(content), _MEMORY_PER_BYTE)
    return content


def _read_content_lines(text: Text) -> list[str]:
    require_size(text.path, len(text.read()), _MEMORY_PER_BYTE)
    with text.open_lines() as lines:
        return [line.strip() for line in lines if line.strip() and not is_comment(line)]


def _convert_file_graph(graph: Any, path: Path, kind: TableKind) -> Table:
    for _, attributes in graph.nodes(data=True):
        for name in _DRAWING_ATTRIBUTES if "x" in attributes and "y" in attributes else ():
            attributes.pop(name, None)
    return convert_graph(graph, str(path), kind)


def _split_bipartite(graph: Any, origin: str) -> tuple[dict[Any, None], dict[Any, None]]:
    """Return the users and the items, as ordered sets."""
    side = dict(graph.nodes(data="bipartite"))
    if None in side.values() and graph.is_directed():
        side = {node: graph.in_degree(node) > 0 for node in graph}
    if not set(side.values()) <= {0, 1} or any(side[u] == side[v] for u, v, *_ in graph.edges):
        raise UserError(
            f"{origin} does not say which nodes are users and which are items. Give each node the attribute "
            "bipartite, 0 for a user and 1 for an item, or direct every edge from a user to an item."
        )
    return {node: None for node in graph if not side[node]}, {node: None for node in graph if side[node]}


def _get_id(node: Any) -> Any:
    """Unwrap the nodes ("user", id) and ("item", id) of `Network.to_networkx`."""
    return node[1] if isinstance(node, tuple) and len(node) == 2 and node[0] in ("user", "item") else node


def _list_nodes(graph: Any, nodes: Iterable[Any], origin: str) -> NodeList:
    columns = _collect_columns([graph.nodes[node] for node in nodes], graph.graph.get("node_default"), origin)
    columns = {name: column for name, column in columns.items() if name != "bipartite" and _is_scalar(column)}
    return NodeList([_get_id(node) for node in nodes], pd.DataFrame(columns) if columns else None)


def _collect_columns(records: list[dict[Any, Any]], defaults: Any, origin: str) -> dict[str, list[Any]]:
    """Return a column per attribute. Lists are kept only under a known name, so that they are rejected."""
    defaults = defaults if isinstance(defaults, dict) else {}
    names = dict.fromkeys(name for record in (defaults, *records) for name in record)
    require_width(origin, len(names))
    columns = {str(name): [record.get(name, defaults.get(name)) for record in records] for name in names}
    return {name: column for name, column in columns.items() if is_known_name(name) or _is_scalar(column)}


def _is_scalar(column: list[Any]) -> bool:
    return all(map(pd.api.types.is_scalar, column))
