"""Round trips and error cases for every file format."""

import gzip
import io
import zipfile

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from pandas.testing import assert_frame_equal

from srn_torch import UserError, from_pyg, read_network
from srn_torch.data import settle
from srn_torch.data.io.formats import streams

USERS = 9


def sample_links(seed):
    """Users 1 to `USERS`, with weights and dates. Odd seeds are undirected."""
    random = np.random.default_rng(seed)
    pairs = [
        (u, v) for u in range(1, USERS + 1) for v in range(1, USERS + 1) if u < v or (u > v and not seed % 2)
    ]
    table = pd.DataFrame(
        [(u, v) for u, v in pairs if v == u + 1 or random.random() < 0.3], columns=["source", "target"]
    )
    table["weight"] = [-2, *random.choice([-3, -1, 1, 2, 10], len(table) - 1)]
    table["time"] = random.integers(10**9, 2 * 10**9, len(table))
    network = settle(read_network(table, undirected=bool(seed % 2)))
    return network, network.links.assign(weight=network.coded_links.weight)[list(table)]


def to_sparse(table, first):
    size = USERS + 1 - first
    first_ids, second_ids, values = table.to_numpy()[:, :3].T
    return scipy.sparse.csr_array(
        (values, (first_ids.astype(int) - first, second_ids.astype(int) - first)), (size, size)
    )


def write_market(table, path):
    with path.open("wb") as file:
        scipy.io.mmwrite(file, to_sparse(table, 1))


# By a file's name: how to write a table. The first ones keep its times.
DATED_TABLES = {
    "a.csv": lambda table, path: table.to_csv(path, index=False),
    "a.tsv.gz": lambda table, path: table.to_csv(path, sep="\t", index=False, header=False),
    "a.parquet": lambda table, path: table.to_parquet(path),
    "a.xlsx": lambda table, path: table.assign(time=pd.to_datetime(table["time"], unit="s")).to_excel(
        path, startrow=1, startcol=1
    ),
    "a.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.json.gz": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.dat": lambda table, path: np.savetxt(path, table, "%d", "::"),
    "a.mat": lambda table, path: scipy.io.savemat(path, {"table": table.to_numpy()}),
}
TABLES = DATED_TABLES | {
    "a.mtx": write_market,
    "a.npz": lambda table, path: scipy.sparse.save_npz(path, to_sparse(table, 0)),
    "sparse.mat": lambda table, path: scipy.io.savemat(path, {"table": to_sparse(table, 1)}),
}
GRAPHS = {
    "a.graphml": nx.write_graphml,
    "a.graphml.gz": nx.write_graphml,
    "a.gml": nx.write_gml,
    "a.edgelist": lambda graph, path: nx.write_edgelist(graph.to_directed(), path),
}


def assert_same(read, network, *, dated):
    read = settle(read)
    assert (read.undirected, read.feedback) == (network.undirected, network.feedback)
    for table, expected in ((read.links, network.links), (read.ratings, network.ratings)):
        assert_frame_equal(table, expected if dated else expected.assign(time=np.nan))


@pytest.mark.parametrize("seed", range(4))
def test_links_are_same_in_every_format(tmp_path, seed):
    network, table = sample_links(seed)
    for name, write in TABLES.items():
        write(table, tmp_path / name)
        assert_same(read_network(tmp_path / name), network, dated=name in DATED_TABLES)
    for name, write in GRAPHS.items():
        write(network.to_networkx(), tmp_path / name)
        assert_same(read_network(tmp_path / name), network, dated=True)
    weighted = nx.from_pandas_edgelist(
        table.astype(str).astype({"weight": float}),
        edge_attr="weight",
        create_using=type(network.to_networkx()),
    )
    nx.write_pajek(weighted, tmp_path / "a.net")
    matrix = nx.to_pandas_adjacency(weighted)
    matrix.to_csv(tmp_path / "matrix.csv")
    matrix.to_excel(tmp_path / "matrix.xlsx")
    for source in (
        *(tmp_path / name for name in ("a.net", "matrix.csv", "matrix.xlsx")),
        matrix,
        to_sparse(table, 0),
    ):
        assert_same(read_network(source), network, dated=False)
    for read in (read_network(network.to_networkx()), from_pyg(network.to_pyg())):
        assert_same(read, network, dated=True)


@pytest.mark.parametrize("seed", [0, 2])
def test_ratings_are_same_in_every_format(tmp_path, seed):
    table = sample_links(seed)[1].set_axis(["user", "item", "rating", "time"], axis=1)
    table["rating"] = np.random.default_rng(seed).integers(1, 6, len(table))
    network = settle(read_network(ratings=table))
    for name, write in TABLES.items():
        write(table, tmp_path / name)
        assert_same(read_network(ratings=tmp_path / name), network, dated=name in DATED_TABLES)
    assert_same(read_network(ratings=network.to_networkx("ratings")), network, dated=True)
    matrix = table.pivot(index="user", columns="item", values="rating")
    matrix.to_csv(tmp_path / "matrix.csv")
    for source in (matrix, tmp_path / "matrix.csv"):
        assert_same(read_network(ratings=source, rating_layout="matrix"), network, dated=False)


def test_graph_keeps_attributes_and_isolated_nodes(tmp_path):
    graph = nx.karate_club_graph()
    graph.add_node(99, club="none", x=0.5, y=0.5)
    nx.write_graphml(graph, tmp_path / "club.graphml")
    network = read_network(tmp_path / "club.graphml")
    assert (len(network.users), network.count_ties(), network.label_count) == (35, 78, 0)
    assert network.user_attributes.to_dict() == {"club": nx.get_node_attributes(graph, "club")}
    assert dict(read_network(graph).to_networkx().nodes(data=True)) == dict(graph.nodes(data=True))


def test_rating_graph_must_be_bipartite():
    assert read_network(ratings=nx.DiGraph([("ann", "tea")])).items.ids.tolist() == ["tea"]
    with pytest.raises(UserError, match="which nodes are users"):
        read_network(ratings=nx.Graph([("ann", "tea")]))
    with pytest.raises(UserError, match="give it as the ratings"):
        read_network(scipy.sparse.csr_array(np.ones((2, 3))))


@pytest.mark.parametrize(
    ("sections", "undirected", "count"),
    [("*Arcs\n*Edges\n1 2\n2 3\n", True, 4), ("*Arcs\n1 2\n*Edges\n2 3 -1\n", False, 3)],
)
@pytest.mark.parametrize(
    "vertices", ["*Vertices 3\n", '%a\n*Network b\n*Vertices 3\n1 "A a" 0.1 0.2 0.5\n2 b\n3 c\n']
)
def test_pajek_with_arcs_and_edges(write_file, vertices, sections, undirected, count):
    network = read_network(write_file(vertices + sections))
    assert (len(network.users), network.undirected, len(network.links)) == (3, undirected, count)
    assert network.user_attributes is None


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.net", "*Vertices 3\n*Arcslist\n1 2 3\n", r"section that is not read: \*arcslist"),
        ("a.net", "*Vertices 2\n1 a\n2 a\n*Arcs\n1 2\n", "two vertices have the same label"),
        ("a.graphml", "<graphml><graph>", "cannot be read as GraphML"),
        ("a.gml", "graph [ node [", "cannot be read as GML"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 1\n", "as Matrix Market"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 9999999999\n1 2 1\n", "too short"),
        ("a.txt", "a b {}\nAnn Lee b {}\n", "as an edge list of networkx"),
        ("a.jsonl", '{"from": 1, "to": 2}\n\n{"from": 1}\n', "line 3: the value in column 'to' is missing"),
        ("a.json", '[\n{"from": 1, "to": 2}]', "line 1 is not a complete JSON object"),
        ("a.xlsx", "from,to\n", "cannot be read"),
        ("a.npz", "from,to\n", "cannot be read"),
    ],
)
def test_corrupt_file_is_rejected_with_its_cause(write_file, name, content, message):
    with pytest.raises(UserError, match=message):
        read_network(write_file(content, name))


def test_sheets_of_workbook_are_found_by_name(tmp_path):
    path = tmp_path / "survey.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"id": ["007"], "age": [30]}).to_excel(book, sheet_name="Nodes", index=False)
        pd.DataFrame({"from": ["007"], "to": [7]}).to_excel(book, sheet_name="Edges", index=False)
    assert read_network(path, user_attributes=path).user_attributes["age"].dropna().to_dict() == {"007": 30}
    with pytest.raises(UserError, match=r"contains Nodes, Edges\. Name one sheet 'ratings'"):
        read_network(ratings=path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_passed_on_and_named(write_file, encoding):
    path = write_file("from,to\nZoë,Åsa\n".encode(encoding))
    with pytest.raises(UserError, match=r"not UTF-8 text.* encoding="):
        read_network(path)
    with pytest.raises(UserError, match="not ascii text"):
        read_network(path, encoding="ascii")
    with pytest.raises(UserError, match="encoding is 'ansi-ish'"):
        read_network(path, encoding="ansi-ish")
    assert read_network(path, encoding=encoding).users.ids.tolist() == ["Zoë", "Åsa"]


def zip_bytes(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("part", content)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("name", "start", "line"),
    [
        ("a.graphml.gz", b"<graphml>", b"\n"),
        ("a.gml.gz", b"graph [", b"\n"),
        ("a.net.gz", b"*Vertices 2\n*Arcs\n", b"1 2\n"),
        ("a.mtx.gz", b"%%MatrixMarket matrix coordinate pattern general\n2 2 1\n", b"1 2\n"),
        ("a.edgelist.gz", b"", b"1 2 {}\n"),
        ("a.jsonl.gz", b"", b'{"from": 1, "to": 2}\n'),
        ("a.dat.gz", b"", b"1::2\n"),
        ("a.xlsx", b"", b" "),
        ("a.npz", b"", b" "),
    ],
)
def test_limits_on_size_hold_in_every_format(write_file, monkeypatch, name, start, line):
    content = start + line * (600_000 // len(line))
    path = write_file(gzip.compress(content) if name.endswith(".gz") else zip_bytes(content), name)
    monkeypatch.setattr(streams, "MIN_CHECKED_BYTES", 100_000)
    with pytest.raises(UserError, match="over 200 times its size"):
        read_network(path)
    monkeypatch.setattr(streams, "MAX_COMPRESSION_RATIO", 10**6)
    monkeypatch.setattr(streams, "MAX_DECOMPRESSED_BYTES", 100_000)
    with pytest.raises(UserError, match="exceeds the decompressed size limit"):
        read_network(path)


def test_limit_on_columns_contains_in_every_format(write_file, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["B1"] = book.active["XFD2"] = 1
    book.save(tmp_path / "wide.xlsx")
    keys = write_file("".join(f'{{"key{i}": 1}}\n' for i in range(1001)), "wide.jsonl")
    graph = nx.DiGraph([(i, i + 1, {f"key{i}": 1}) for i in range(1001)])
    for source in (tmp_path / "wide.xlsx", keys, graph):
        with pytest.raises(UserError, match="the limit is 1,000"):
            read_network(source)
    with pytest.raises(UserError, match="the limit is 1,000"):
        read_network(write_file(("0," * 1001 + "\n") * 2), link_layout="matrix")
