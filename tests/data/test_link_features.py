from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from srn_torch import UserError, from_pyg, read_network
from srn_torch.data import SplitSettings, settle, split_links, synthetic_network, write_table
from srn_torch.data.io.read import read_update
from srn_torch.data.network import FittedSchema
from srn_torch.data.queries import parse_link_features, read_pairs

NAMES = ["amount", "channel"]
TRADES = "source,target,sign,time,amount,channel,note\n1,2,1,5,9.5,web,x\n2,3,-1,6,,none,y\n1,2,-1,7,-4,,z\n"
EXPECTED = pd.DataFrame({"amount": [9.5, np.nan, -4], "channel": ["web", "none", None]})


def test_features_are_opt_in_and_survive_every_round_trip(write_file, tmp_path):
    assert read_network(write_file(TRADES)).coded_links.features is None
    network = read_network(write_file(TRADES), link_features=NAMES)
    write_table(network.links, tmp_path / "links.csv")
    nx.write_graphml(network.to_networkx(), tmp_path / "links.graphml")
    columns = ["source", "target", "sign", "time", *NAMES]
    for copy in (
        network,
        read_network(network.links),
        read_network(tmp_path / "links.csv", link_features=NAMES),
        read_network(tmp_path / "links.graphml"),
        read_network(write_file(TRADES.partition("\n")[2]), link_columns=columns, link_features=NAMES),
        from_pyg(network.to_pyg()),
    ):
        assert_frame_equal(copy.links.sort_values("time", ignore_index=True)[NAMES], EXPECTED)


def test_a_feature_is_not_taken_for_a_role(write_file):
    path = write_file("source,target,weight,signup_date\n1,2,-3,2020-01-01\n2,3,4,2020-01-02\n")
    links = read_network(path, link_features=["weight", "signup_date"]).coded_links
    assert (links.sign.any(), links.time, links.features["weight"].tolist()) == (False, None, [-3, 4])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"link_features": ["price"]}, "no columns named 'price'.* link_features"),
        ({"link_features": ["sign"]}, "reserved"),
        ({"link_features": ["amount"], "link_columns": {"sign": "amount"}}, "two roles"),
    ],
)
def test_invalid_features_are_rejected(write_file, settings, message):
    with pytest.raises(UserError, match=message):
        read_network(write_file(TRADES), **settings)


def test_a_typo_does_not_turn_numbers_into_categories(write_file):
    content = "source,target,amount\n" + "".join(f"{row},0,{row}\n" for row in range(1, 30)) + "5,6,1O\n"
    with pytest.raises(UserError, match=r"line 31: '1O' .* not a number"):
        read_network(write_file(content), link_features="amount")


def test_deduplication_keeps_the_latest_features_in_any_row_order(write_file):
    table = pd.read_csv(write_file(TRADES))
    assert settle(read_network(table, link_features=NAMES)).links["amount"].fillna(0).tolist() == [-4, 0]
    tied = [
        settle(read_network(rows, link_features=NAMES)).links
        for rows in (table.assign(time=1), table.assign(time=1)[::-1])
    ]
    assert_frame_equal(*tied)


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("protocol", ["time", "edge", "natural", "balanced"])
def test_features_stay_with_their_links_in_splits(protocol, undirected):
    table = synthetic_network(30).links.assign(amount=lambda links: links["source"] * links["target"])
    network = read_network(table, link_features=["amount"], undirected=undirected)
    split = split_links(network, SplitSettings(protocol=protocol), 0)
    for links in (split.train.links, replace(network, coded_links=split.test).links):
        assert len(links) > 0
        assert (links["amount"] == links["source"] * links["target"]).all()


def test_pair_from_a_sign_table_has_missing_features(write_file):
    signs = pd.DataFrame({"source": [2, 8], "target": [3, 9], "sign": [1, -1]})
    links = read_network(write_file(TRADES), signs=signs, link_features=NAMES, drop_missing_times=False).links
    assert_frame_equal(links[NAMES], EXPECTED.reindex(range(4)))


def test_updates_and_queries_keep_the_fitted_types(write_file):
    network = read_network(write_file(TRADES), link_features=NAMES)
    settings, schema = network.read_settings, FittedSchema.from_network(network)
    assert schema.link_features == {"amount": "number", "channel": "category"}
    path = write_file("source,target,sign,time,channel,amount\n1,3,1,8,7,\n")
    expected = pd.DataFrame({"amount": [np.nan], "channel": ["7"]})
    assert_frame_equal(read_update(path, None, None, settings, schema).network.coded_links.features, expected)
    for query in (read_pairs(path, settings=settings), pd.read_csv(path)):
        assert_frame_equal(parse_link_features(query, schema.link_features), expected)
    incomplete = pd.read_csv(path).drop(columns="amount")
    with pytest.raises(UserError, match="no columns named 'amount'"):
        read_update(incomplete, None, None, settings, schema)
    with pytest.raises(UserError, match="no column 'amount'"):
        parse_link_features(incomplete, schema.link_features)
    with pytest.raises(UserError, match="'amount' is 'many'"):
        parse_link_features(incomplete.assign(amount="many"), schema.link_features)


def test_categorical_integers_are_categories():
    table = pd.DataFrame({"source": [1, 2], "target": [2, 3], "shop": pd.Categorical([7, 8])})
    assert read_network(table, link_features=["shop"]).links["shop"].tolist() == ["7", "8"]
