from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from srn_torch import from_pyg, read_network
from srn_torch.data import SplitSettings, settle, split_links, write_table

WEIGHTED = "1,2,10,5\n2,3,-4,6\n3,1,0,7\n1,3,1,8\n"


def test_weights_survive_every_round_trip(write_file, tmp_path):
    network = read_network(write_file(WEIGHTED))
    write_table(network.links, tmp_path / "links.csv")
    for reloaded in (
        network,
        *map(read_network, (network.links, tmp_path / "links.csv")),
        from_pyg(network.to_pyg()),
    ):
        assert reloaded.coded_links.weight.tolist() == [10, -4, 0, 1]
        assert_frame_equal(reloaded.links, network.links)
    assert settle(network).coded_links.weight.tolist() == [10, 1, -4, 0]
    assert read_network(write_file("1,2,1\n2,3,-1\n")).coded_links.weight is None


def test_duplicate_keeps_latest_weight_and_label_replaces_it(write_file):
    assert settle(read_network(write_file("1,2,-3,9\n1,2,10,5\n"))).coded_links.weight.tolist() == [-3]
    network = read_network(write_file(WEIGHTED), signs=write_file("1,2,-1\n", "signs.csv"))
    assert network.coded_links.weight.tolist() == [-1, -4, 0, 1]


def test_hidden_sign_does_not_leak_through_weight(write_file):
    network = read_network(write_file(WEIGHTED))
    links = network.coded_links
    assert replace(links, sign=links.sign * [0, 1, 1, 1]).weight.tolist() == [0, -4, 0, 1]
    assert network.with_signs(1).coded_links.weight is None
    assert not split_links(
        network, SplitSettings(protocol="natural", labels=0), 0
    ).train.coded_links.weight.any()
    for table in (network.links.assign(sign=0), network.links.drop(columns="sign")):
        assert not read_network(table).coded_links.weight_or_sign.any()


def test_undirected_tie_counts_once(write_file):
    network = read_network(write_file(WEIGHTED[:-8]), undirected=True)
    assert (network.count_ties(), network.count_ties(4), network.label_count) == (3, 2, 2)
    assert network.with_signs(0).label_count == 0


@pytest.mark.parametrize(
    ("content", "undirected", "kind"),
    [(WEIGHTED, False, nx.DiGraph), (WEIGHTED[:-8], True, nx.Graph), (WEIGHTED, True, nx.MultiGraph)],
)
def test_to_networkx_has_one_edge_for_each_tie(write_file, content, undirected, kind):
    attributes = pd.DataFrame({"user": [1, 2], "group": ["a", np.nan]})
    graph = read_network(write_file(content), undirected=undirected, user_attributes=attributes).to_networkx()
    assert (type(graph), graph.number_of_edges()) == (kind, content.count("\n"))
    assert dict(graph.nodes(data=True)) == {1: {"group": "a"}, 2: {}, 3: {}}
    assert (2, 3, {"sign": -1, "time": 6, "strength": 4}) in list(graph.edges(data=True))
