import pandas as pd
import pytest

from srn_torch import UserError, read_network
from srn_torch.data.queries import read_pairs


def list_pairs(network):
    return network.links[["source", "target"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "header",
    [
        "source,target",
        "Trustor,TRUSTEE",
        "from,to",
        "userID,friendID",
        "user1,user2",
        "src_id,dst_id",
        "id,friend",
    ],
)
def test_conventional_names_in_either_order(write_file, header):
    assert list_pairs(read_network(write_file(f"{header}\nann,bob\n"))) == [["ann", "bob"]]
    assert list_pairs(read_network(write_file(",".join(header.split(",")[::-1]) + "\nann,bob\n"))) == [
        ["bob", "ann"]
    ]


@pytest.mark.parametrize("content", ["giver,taker\nann,bob\n", "a,b\n1,2\n2,3\n"])
def test_first_row_of_unknown_names_that_might_be_data_is_ambiguous(write_file, content):
    with pytest.raises(UserError, match=r"line 1: .* ambiguous.*link_columns"):
        read_network(write_file(content))


def test_setting_resolves_ambiguous_first_row(write_file):
    path = write_file("giver,taker\nann,bob\n")
    assert list_pairs(read_network(path, link_columns=["taker", "giver"])) == [["bob", "ann"]]
    assert list_pairs(read_network(path, link_columns={"source": "giver", "target": "taker"})) == [
        ["ann", "bob"]
    ]
    assert len(list_pairs(read_network(path, link_columns=["source", "target"]))) == 2


@pytest.mark.parametrize(
    "content", ["ann,bob\nbob,cy\n", "user1,user2\nuser3,user1\n", "user1,user2,-1\nuser3,user4,1\n"]
)
def test_first_row_like_others_is_data(write_file, content):
    assert len(list_pairs(read_network(write_file(content)))) == 2


@pytest.mark.parametrize(
    ("content", "signs", "dated"),
    [
        ("1,2,-3\n2,3,5\n", [-1, 1], False),
        ("1,2,1\n2,3,1\n", [0, 0], False),
        ("1,2,1289241911\n2,3,1289241912\n", [0, 0], True),
        ("1,2,2020-01-31\n2,3,2020-02-01\n", [0, 0], True),
        ("1,2,-1,7\n2,3,,8\n", [-1, 0], True),
        ("1,2,1,7\n2,3,1,8\n", [0, 0], True),
        ("ann,bob,\N{MINUS SIGN}1\ncy,dave,1\n", [-1, 1], False),
        ("1,2,+\n2,3,-\n", [1, -1], False),
    ],
)
def test_third_column_of_links(write_file, content, signs, dated):
    links = read_network(write_file(content)).links
    assert links["sign"].tolist() == signs
    assert links["time"].notna().all() == dated


def test_third_column_of_ratings(write_file):
    dated = read_network(ratings=write_file("1,2,1289241911\n2,3,1289241912\n"))
    assert (dated.feedback, dated.ratings["time"][0]) == ("likes", 1289241911)
    assert read_network(ratings=write_file("1,2,4\n2,3,5\n")).ratings["rating"].tolist() == [4, 5]


@pytest.mark.parametrize(
    "content", ["1,2,3\n2,3,7\n", "1,2,0\n2,3,1\n", "1,2,-1,4,5\n", "1,2,1289241911,-1\n"]
)
def test_other_tables_need_their_columns_named(write_file, content):
    with pytest.raises(UserError, match=r"link_columns="):
        read_network(write_file(content))


@pytest.mark.parametrize("header", ["", "a,b,c,d,e\n", "source,target,sign,time,other\n"])
@pytest.mark.parametrize("setting", [["target", "source", "_", "time"], "[to, from, _, timestamp]"])
def test_listed_roles_go_by_position(write_file, header, setting):
    network = read_network(write_file(header + "1,2,-9,5,0\n"), link_columns=setting)
    assert network.links.to_numpy().tolist() == [[2, 1, 0, 5]]


def test_listed_names_select_from_header():
    frame = pd.DataFrame({"n": [9], "film": [2], "who": [1], "points": [4.5], "date": [7]})
    expected = [[1, 2, 4.5, 7]]
    for setting in (["who", "film", "points", "date"], {"user": "who", "rating": "points"}):
        assert read_network(ratings=frame, rating_columns=setting).ratings.to_numpy().tolist() == expected
    assert read_network(ratings=frame, rating_columns=["who", "film", "date"]).ratings["time"][0] == 7


@pytest.mark.parametrize(
    ("header", "setting", "message"),
    [
        ("from,src,to", None, "both 'from' and 'src' could be the source"),
        ("from,to,Label,Weight", None, "both 'Label' and 'Weight' .* link_columns={'sign': 'Weight'}"),
        ("user,item,x", None, "no target column among user, item, x"),
        ("source,target,x", ["source", "tagret"], "'tagret' in link_columns"),
        ("source,target,x", {"origin": "x"}, "no role 'origin'"),
        ("source,target,x", {"sign": "y"}, "no columns named 'y'"),
        ("source,target,x", ["source", "target", "_", "time"], "lists 4 columns"),
    ],
)
def test_ambiguous_columns_are_rejected(write_file, header, setting, message):
    with pytest.raises(UserError, match=message):
        read_network(write_file(f"{header}\n1,2,3\n"), link_columns=setting)


def test_unused_columns_are_logged(write_file, info_log):
    read_network(write_file("source,target,score,sign\n1,2,0.3,-1\n"))
    assert "Did not use these columns" in info_log.text
    assert "'score'" in info_log.text


def test_unused_column_with_negative_values_is_rejected(write_file):
    path = write_file("from,to,liking\n1,2,-5\n")
    assert read_network(path, link_columns={"sign": "_"}).label_count == 0
    with pytest.raises(UserError, match=r"link_columns={'sign': 'liking'}"):
        read_network(path)


def test_pandas_default_header(write_file, caplog):
    assert list_pairs(read_network(write_file("0,1\nann,bob\n"))) == [["ann", "bob"]]
    assert list_pairs(read_network(write_file("0,1\n0,6\n"))) == [[0, 1], [0, 6]]
    assert "If pandas wrote it as a header" in caplog.text
    for content in ("0,1\n5,6\n", "0,1,2\n0,6,-1\n"):
        with pytest.raises(UserError, match="ambiguous: data, or the header that pandas writes"):
            read_network(write_file(content))


@pytest.mark.parametrize(
    ("content", "kind", "expected"),
    [
        ("target,source\n007,b\n7,b\n", None, {"source": ["b", "b"], "target": ["007", "7"]}),
        ("userID,movieID,rating\n2,5,1\n1,5,1\n", None, {"user": [2, 1], "item": [5, 5]}),
        ("2,1\n", None, {"source": [2], "target": [1]}),
        ("2,1\n", "ratings", {"user": [2], "item": [1]}),
        ("user\nAnn Lee\n'=x\n", "users", {"user": ["Ann Lee", "=x"]}),
        ("Ann Lee\nBob Ray\n", "users", {"user": ["Ann Lee", "Bob Ray"]}),
        ("3\n1\n3\n", "users", {"user": [3, 1, 3]}),
    ],
)
def test_read_pairs_keeps_order_of_query(write_file, content, kind, expected):
    assert read_pairs(write_file(content), kind).to_dict("list") == expected
