"""Information that would change the result is used, or the read fails with the setting that decides."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse
from pandas.testing import assert_frame_equal

from srn_torch import UserError, read_network
from srn_torch.data import DataSettings, SplitSettings, split_links
from srn_torch.data.io.infer.options import infer_read_options
from srn_torch.data.io.options import RATINGS, Dialect, TimeFormat
from srn_torch.data.targets import LikeRule
from srn_torch.errors import use_command_line_keys

FILES = Path(__file__).parents[1] / "regressions"
GRAPHML = '<graphml><graph edgedefault="directed">{}</graph></graphml>'


def list_links(network, *columns):
    return network.links[["source", "target", *columns]].to_numpy().tolist()


def build_ratings(**columns):
    size = len(next(iter(columns.values())))
    return pd.DataFrame({"user": np.arange(size) // 7, "item": np.arange(size) % 11, **columns})


def test_infer_read_options_returns_explicit_options(write_file):
    path = write_file("Export\nmovie;user;plays;when\n7;1;3;31.01.2020\n8;1;5;01.02.2020\n")
    options = infer_read_options(path, RATINGS, DataSettings())
    header = ["movie", "user", "plays", "when"]
    assert options.dialect == Dialect(";", 3, header, 4, header)
    assert options.columns == {"user": 1, "item": 0, "rating": 2, "time": 3}
    assert (options.feedback, options.time_format) == ("counts", TimeFormat("seconds", day_first=True))


def test_messages_spell_settings_as_the_caller_does():
    table = build_ratings(liking=np.arange(20) % 5 + 1)
    with pytest.raises(UserError, match=r"rating_columns={'rating': 'liking'}\. .* feedback='likes'"):
        read_network(ratings=table)
    with (
        use_command_line_keys(),
        pytest.raises(UserError, match=r"'data.rating_columns={rating:liking}'.* data.feedback=likes"),
    ):
        read_network(ratings=table)


def test_long_tailed_amounts_are_counts():
    assert read_network(ratings=FILES / "hours_played.csv").feedback == "counts"
    rng = np.random.default_rng(0)
    for values in (rng.exponential(3, 600), rng.geometric(0.3, 600), rng.lognormal(0, 1, 600)):
        assert read_network(ratings=build_ratings(value=values)).feedback == "counts"
    for values in (
        rng.normal(size=600),
        rng.beta(1, 9, 600),
        rng.integers(1, 11, 600),
        rng.random(600) < 0.03,
    ):
        assert read_network(ratings=build_ratings(value=values)).feedback == "graded"


@pytest.mark.parametrize("name", ["quantity", "value"])
def test_returns_are_rejected_with_a_setting_that_keeps_the_purchases(name):
    table = pd.read_csv(FILES / "orders_with_returns.csv").rename(columns={"quantity": name})
    with pytest.raises(UserError, match=r"negative count.* feedback='likes'"):
        read_network(ratings=table)
    assert len(read_network(ratings=table, feedback="likes").ratings) == (table[name] > 0).sum()


def test_dislike_events_are_dislikes():
    network = read_network(ratings=FILES / "events_dislike.csv")
    values = network.coded_ratings.value
    is_like = LikeRule.from_values(values, network.feedback).is_like(values)
    assert np.array_equal(is_like, network.ratings["item"] != 999)


@pytest.mark.parametrize("name", ["event", "kind"])
def test_other_event_types_need_event_values(name):
    table = build_ratings(**{name: ["view"] * 150 + ["purchase", "return"] * 5})
    with pytest.raises(
        UserError, match=r"event_values={'view': 'like', 'purchase': 'like', 'return': 'dislike'}"
    ):
        read_network(ratings=table)
    mapping = {"view": "ignore", "purchase": "like"}
    with pytest.raises(UserError, match=r"row 152: 'return' .* not in event_values"):
        read_network(ratings=table, event_values=mapping)
    graded = read_network(ratings=table, event_values=mapping | {"return": "dislike"})
    assert (graded.feedback, graded.ratings["rating"].tolist()) == ("graded", [1, -1] * 5)
    likes = read_network(ratings=table, event_values=mapping | {"return": "ignore"})
    assert (likes.feedback, len(likes.ratings), len(likes.users)) == ("likes", 5, 2)
    assert len(read_network(ratings=table, rating_columns={"event": "_"}).ratings) == 160
    with pytest.raises(UserError, match="Map each value to one of"):
        read_network(ratings=table, event_values={"view": 1})


def test_event_values_filter_counts_and_read_unnamed_columns(write_file):
    table = build_ratings(quantity=[2, 5, 3], action=["buy", "return", "buy"])
    with pytest.raises(UserError, match="event_values"):
        read_network(ratings=table)
    network = read_network(ratings=table, event_values={"buy": "like", "return": "ignore"})
    assert (network.feedback, network.ratings["rating"].tolist()) == ("counts", [2, 3])
    network = read_network(
        ratings=write_file("1,7,4\n2,8,1\n3,9,4\n"), event_values={4: "like", 1: "dislike"}
    )
    assert network.ratings["rating"].tolist() == [1, -1, 1]


def test_grades_below_a_constant_head_are_not_read_as_likes():
    with pytest.raises(UserError, match="'liking' may contain one"):
        read_network(ratings=build_ratings(liking=[5] * 150 + [1]))


@pytest.mark.parametrize(("top", "fraction"), [(5, 0.05), (5, 0.3), (10, 0.4)])
def test_zero_that_may_mean_unrated_needs_rating_scale(top, fraction):
    rng = np.random.default_rng(0)
    values = rng.integers(1, top + 1, 1000) * (rng.random(1000) > fraction)
    with pytest.raises(UserError, match=rf"'0' .* rating_scale=\[1, {top}\]"):
        read_network(ratings=build_ratings(rating=values))
    assert len(read_network(ratings=build_ratings(rating=values), rating_scale=[0, top]).ratings) == 1000


@pytest.mark.parametrize("name", ["event_time", "Zeitpunkt"])
def test_column_of_dates_is_the_time_under_any_name(name):
    table = pd.read_csv(FILES / "event_time.csv").rename(columns={"event_time": name})
    expected = read_network(FILES / "trades.csv").links
    for source in (FILES / "event_time.csv", table, table.astype({name: "datetime64[s]"})):
        assert_frame_equal(read_network(source).links, expected)
    assert read_network(table, link_columns={"time": "_"}).coded_links.time is None


def test_ambiguous_time_columns_are_rejected():
    trades = pd.read_csv(FILES / "trades.csv")
    times, undated = trades.pop("time"), trades
    assert read_network(undated.assign(tradedAt=times)).links["time"].equals(times.astype(float))
    assert read_network(undated.assign(order_id=times)).coded_links.time is None
    birthdays = pd.to_datetime(undated["source"], unit="D")
    for columns in (
        {"a": times},
        {"a_at": times, "b_at": times},
        {"a": birthdays},
        {"a_time": undated.index},
    ):
        with pytest.raises(UserError, match=r"link_columns={'time': 'a.*{'time': '_'}"):
            read_network(undated.assign(**columns))


def test_few_missing_times_are_dropped_and_counted(caplog):
    network = read_network(FILES / "one_time_missing.csv")
    assert (len(network.links), split_links(network, SplitSettings(), 0).protocol) == (754, "time")
    assert "have no time: 1," in caplog.text


@pytest.mark.parametrize("missing", [np.nan, 0])
def test_many_missing_times_need_a_setting(missing):
    table = pd.read_csv(FILES / "trades.csv").astype({"time": float})
    table.loc[:499, "time"] = missing
    with pytest.raises(UserError, match=r"500 of 755 rows.* drop_missing_times=True"):
        read_network(table)
    assert len(read_network(table, drop_missing_times=True).links) == 255
    assert read_network(table, drop_missing_times=False).links["time"].isna().sum() == 500


def test_hour_stamps_and_short_years():
    assert (
        read_network(FILES / "hour_stamps.csv").links["time"][0]
        == pd.Timestamp("2023-11-14 22:00").timestamp()
    )
    assert read_network(FILES / "short_year.csv").links["time"][0] == pd.Timestamp("1975-01-31").timestamp()


@pytest.mark.parametrize("key", ["pupil_id", "customer_id"])
def test_attributes_join_on_the_key_of_the_ratings(key):
    ratings, attributes = (
        pd.read_csv(FILES / f"keyed_{name}.csv").rename(columns={"pupil_id": key})
        for name in ("ratings", "attributes")
    )
    joined = read_network(ratings=ratings, user_attributes=attributes).user_attributes
    assert joined["group"].to_dict() == attributes.set_index(key)["group"].to_dict()


def test_attributes_with_two_possible_keys_are_rejected():
    with pytest.raises(UserError, match="both 'id' and 'pupil_id'"):
        read_network(ratings=FILES / "likes.csv", user_attributes=FILES / "keyed_attributes.csv")
    tags = pd.DataFrame({"id": [1, 2, 3], "customer_id": [7, 7, 8], "tag": list("abc")})
    with pytest.raises(UserError, match="both 'id' and 'customer_id'"):
        read_network(ratings=FILES / "likes.csv", user_attributes=tags)


def test_rows_without_an_id_are_counted_and_can_be_dropped():
    table = pd.read_csv(FILES / "guest_rows.csv")
    for source in (FILES / "guest_rows.csv", table):
        with pytest.raises(
            UserError, match=rf"without an id: {table['user'].isna().sum()}\..* drop_missing_ids=True"
        ):
            read_network(ratings=source)
        network = read_network(ratings=source, drop_missing_ids=True)
        assert network.ratings[["user", "item"]].to_numpy().tolist() == table.dropna().to_numpy().tolist()
        assert len(network.items) == table.dropna()["item"].nunique()


def test_workbook_errors_and_formulas(tmp_path):
    with pytest.raises(UserError, match="cell C2: the formula has no stored result"):
        read_network(ratings=FILES / "uncached_formulas.xlsx")
    with pytest.raises(UserError, match=r"line 3: '#REF!' .* is missing"):
        read_network(FILES / "error_cells.xlsx")
    assert read_network(FILES / "error_cells.xlsx", drop_missing_ids=True).users.ids.tolist() == [
        "a",
        "b",
        "c",
    ]
    with pytest.raises(UserError, match="Name one sheet 'links'"):
        read_network(FILES / "sheet_names.xlsx")
    book = openpyxl.Workbook()
    for line in ("source;target", "a;b"):
        book.active.append([line])
    book.save(tmp_path / "one.xlsx")
    with pytest.raises(UserError, match="delimited text in one column"):
        read_network(tmp_path / "one.xlsx")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("two_graphs.graphml", [["a", "b", 0], ["d", "e", 0]]),
        ("default_for_all.graphml", [["a", "b", 1], ["b", "c", -1]]),
        ("relations.net", [["a", "b", 0], ["b", "c", 0]]),
        ("surrogate.jsonl", [["a", "b", 0], ["b\\ud83d", "c", 0]]),
        ("single_percent.mtx", [[1, 2, 1], [1, 4, 1], [2, 1, 1], [2, 3, -1], [3, 2, -1], [4, 1, 1]]),
    ],
)
def test_every_part_of_a_graph_file_is_read(name, expected):
    assert sorted(list_links(read_network(FILES / name), "sign")) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            '<node id="a"><graph edgedefault="directed"><edge source="b" target="c"/></graph></node>',
            ["ab", "bc"],
        ),
        ('<edge source="b" target="c" directed="false"/>', ["ab", "bc", "cb"]),
    ],
)
def test_graphml_with_nested_graph_or_mixed_directions(write_file, body, expected):
    network = read_network(write_file(GRAPHML.format(body + '<edge source="a" target="b"/>'), "a.graphml"))
    assert sorted(map("".join, list_links(network))) == expected


def test_gml_with_exponents_and_parallel_edges(write_file):
    assert read_network(FILES / "exponent.gml").coded_links.weight.tolist() == [0.5, -1]
    nodes = 'graph [ directed 1 node [ id 1 label "1e5" ] node [ id 2 label "b" ]'
    network = read_network(write_file(nodes + " edge [ source 1 target 2 ]" * 2 + " ]", "a.gml"))
    assert list_links(network) == [["1e5", "b"]] * 2


def test_pajek_sections_are_parsed_once_per_type(write_file, monkeypatch):
    import networkx as nx

    calls, parse = [], nx.parse_pajek
    monkeypatch.setattr(nx, "parse_pajek", lambda lines: calls.append(lines) or parse(lines))
    assert len(read_network(write_file("*Vertices 2\n1 a\n2 b\n" + "*Arcs\n1 2\n" * 50, "a.net")).links) == 50
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("*Vertices 4 2\n1 a\n2 b\n3 x\n4 y\n*Matrix\n1 0\n0 1\n", r"two-mode \*matrix"),
        ('*Vertices 2\n*Arcs :1 "likes"\n1 2\n*Arcs :2 "dislikes"\n2 1\n', "second relation"),
        ("4 4 3\n1 2\n2 3\n3 4\n", "size line"),
        ("4\n1 2\n2 3\n3 4\n", "size line"),
        ("6 5\n1 2\n2 3\n3 4\n4 5\n5 6\n", "size line"),
        ("source,target,action\n1,2,follow\n2,3,block\n", r"'block' .* may be a negative sign"),
    ],
)
def test_construct_that_would_be_misread_is_rejected_with_its_cause(write_file, content, message):
    with pytest.raises(UserError, match=message):
        read_network(write_file(content))


def test_coo_duplicates_are_summed_as_in_csr():
    matrix = scipy.sparse.coo_array(([1.0, 2, 5], ([0, 0, 1], [1, 1, 0])))
    assert_frame_equal(read_network(ratings=matrix).ratings, read_network(ratings=matrix.tocsr()).ratings)
    assert matrix.nnz == 3


def test_row_with_only_an_unused_cell_is_not_blank(write_file):
    with pytest.raises(UserError, match=r"line 3: .* is missing"):
        read_network(ratings=write_file("user,item,event\n1,2,like\n,,dislike\n3,4,dislike\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("source,target,logged\n1,2,soon\n2,3,2020-01-02\n3,4,2020-01-03\n", "line 2: 'soon' .* not a date"),
        ("source,target,day,logged\n1,2,3,2020-01-01\n2,3,1,2020-01-06\n", "'logged'}.*{'time': 'day'}"),
        ("source,target,time,logged\n1,2,,2020-01-01\n2,3,,2020-01-06\n", "{'time': 'logged'}"),
        ("source,target,year\n1,2,2001\n2,3,2002\n", "{'time': 'year'}"),
        ("4 4 3\n2 1 1\n3 2 -1\n4 1 1\n", "size line"),
    ],
)
def test_possible_time_column_or_size_line_is_not_ignored(write_file, content, message):
    with pytest.raises(UserError, match=message):
        read_network(write_file(content))


def test_event_words_in_place_of_ratings(write_file):
    for header in ("", "user,item,rating\n"):
        network = read_network(ratings=write_file(header + "1,2,like\n2,3,dislike\n"))
        assert network.ratings["rating"].tolist() == [1, -1]
    with pytest.raises(UserError, match=r"event_values={'yes': 'like', 'no': 'dislike'}"):
        read_network(ratings=write_file("user,item,enjoyed\n1,2,yes\n2,3,no\n"))


def test_unused_columns_of_any_type_are_ignored():
    table = pd.DataFrame({"source": [1, 2], "target": [2, 3], "blob": [b"\xff", b"a"], "tags": [[1], [2]]})
    assert len(read_network(table).links) == 2


def test_undated_new_labels_do_not_silently_change_the_split():
    signs = pd.DataFrame({"source": [46, 900], "target": [77, 1], "sign": [1, -1]})
    with pytest.raises(UserError, match="adds 1 pairs without a time"):
        read_network(FILES / "trades.csv", signs=signs)
    for drop, protocol in ((True, "time"), (False, "edge")):
        network = read_network(FILES / "trades.csv", signs=signs, drop_missing_times=drop)
        assert split_links(network, SplitSettings(), 0).protocol == protocol


@pytest.mark.parametrize(
    ("name", "kept", "deleted"),
    [
        ("event", "rate", "delete"),
        ("op", "insert", "DELETE"),
        ("what", "add", "remove"),
        ("is_deleted", False, True),
    ],
)
@pytest.mark.parametrize(
    "values", [{"rating": [5, 3, 4, 5]}, {"rating": [5, 3, 4, None]}, {"plays": [9, 1, 40, 9]}, {}]
)
def test_deletions_among_ratings_are_rejected(name, kept, deleted, values):
    ratings = pd.DataFrame(
        {"user": [1, 1, 2, 1], "item": [7, 8, 7, 7], **values, name: [kept] * 3 + [deleted]}
    )
    with pytest.raises(UserError, match=rf"row 4: .* column '{name}' may say that a rating was deleted"):
        read_network(ratings=ratings)
    assert len(read_network(ratings=ratings[:3]).ratings) == 3
    assert len(read_network(ratings=ratings.fillna(5), rating_columns={"event": "_"}).ratings) == 4


def test_deletions_among_links_and_signs_are_rejected():
    table = pd.DataFrame({"source": [1, 2, 1], "target": [2, 3, 2], "sign": [1, -1, 1], "deleted": [0, 0, 1]})
    with pytest.raises(UserError, match="may say that a sign was deleted"):
        read_network(table[["source", "target"]], signs=table)
    with pytest.raises(UserError, match="no_link=1"):
        read_network(table)
    assert list_links(read_network(table, no_link=1), "sign") == [[2, 3, -1]]


def test_tag_named_delete_is_no_deletion():
    tags = ["delete", *"abcdefg"]
    assert (
        len(
            read_network(
                ratings=pd.DataFrame({"user": range(8), "item": 1, "rating": [4, 5] * 4, "tag": tags})
            ).ratings
        )
        == 8
    )
