import csv
import unicodedata

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from srn_torch import UserError, read_network
from srn_torch.data import write_table

SPECIAL_IDS = [
    "=1+1",
    "'=x",
    "''@a",
    "'tis",
    "-5",
    "-x",
    "007",
    "NA",
    "# a",
    "#b",
    " a",
    "a ",
    "a,b",
    'q"',
    "x\ny",
]
text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=6)
ids = st.one_of(
    st.sampled_from([*SPECIAL_IDS, "a;b", "\tb", "c\rd", "user", "source"]),
    st.integers(-(2**65), 2**65).map(str),
    text.map(lambda id_: unicodedata.normalize("NFC", id_)),
)
times = st.one_of(st.none(), st.floats(1e9, 2e9))


def test_formulas_are_escaped(tmp_path):
    path = tmp_path / "out.csv"
    write_table(pd.DataFrame({"id": ["=1+1", "@a", "-x", "'+b", "'tis", "\tc"], "score": -1.5}), path)
    with path.open(newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == ["id", "'=1+1", "'@a", "'-x", "''+b", "'tis", "'\tc"]
    assert rows[1][1] == "-1.5"
    assert list(tmp_path.iterdir()) == [path]


def test_ids_that_look_like_grouped_numbers_read_back(tmp_path):
    network = read_network(pd.DataFrame({"source": ["1", "1.100"], "target": ["2,200", "2"]}))
    write_table(network.links, tmp_path / "links.csv")
    assert_frame_equal(read_network(tmp_path / "links.csv").links, network.links)


@pytest.mark.parametrize("name", ["links.csv.gz", "links.parquet"])
def test_name_that_would_not_read_back_is_rejected(tmp_path, name):
    with pytest.raises(UserError, match="plain CSV"):
        write_table(pd.DataFrame({"user": [1]}), tmp_path / name)


@settings(max_examples=50)
@given(st.lists(st.tuples(ids, ids, st.sampled_from([-1, 1, None]), times), min_size=1, max_size=6))
def test_links_read_back_unchanged(tmp_path_factory, rows):
    frame = pd.DataFrame(rows, columns=["source", "target", "sign", "time"])
    network, path = (
        read_network(frame, undirected=False, drop_missing_times=False),
        tmp_path_factory.mktemp("links") / "links.csv",
    )
    assert network.links["source"].astype(str).tolist() == frame["source"].tolist()
    write_table(network.links, path)
    assert_frame_equal(
        read_network(path, undirected=False, drop_missing_times=False).links, network.links, check_exact=True
    )


@given(st.lists(st.tuples(ids, ids, st.floats(-99, 99), st.integers(0, 99)), min_size=1, max_size=6))
def test_ratings_read_back_unchanged(tmp_path_factory, rows):
    scale = {"rating_scale": [-99, 99]}
    network = read_network(ratings=pd.DataFrame(rows, columns=["user", "item", "rating", "time"]), **scale)
    path = tmp_path_factory.mktemp("ratings") / "ratings.csv"
    write_table(network.ratings, path)
    assert_frame_equal(read_network(ratings=path, **scale).ratings, network.ratings, check_exact=True)
