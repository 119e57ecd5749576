import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from srn_torch import UserError, from_pyg, read_network
from srn_torch.data import DataSettings, load_network
from srn_torch.data.attributes import AttributeTable
from srn_torch.data.datasets.loading import list_source_files
from srn_torch.growth.ordering import build_action_log

LINKS = pd.DataFrame({"source": [3, 1], "target": [1, 2]})
RATINGS = pd.DataFrame({"user": [1, 2], "item": ["x", "y"]})
CLEAN = "user,class,age\n3,b,17.5\n9,c,15\n1,a,NA\n"
EXPECTED = pd.DataFrame(
    {"class": ["a", None, "b"], "age": [None, None, 17.5]}, pd.Index([1, 2, 3], name="user")
)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " "),
        CLEAN.replace("user", "pupil"),
        CLEAN.replace("user", ""),
        "Pupils,,\n" + CLEAN + "3,b,17.5\n",
        ",class,ID,age\n0,b,3.0,17.5\n1,a,1.0,\n",
    ],
)
def test_attributes_have_a_row_for_each_user_in_order(write_file, content):
    assert_frame_equal(read_network(LINKS, user_attributes=write_file(content)).user_attributes, EXPECTED)


def test_values_stay_what_they_are(write_file):
    path = write_file("user,zip,faith,year\n1,01234,none,2\n2,99999,other,3\n3,,NA,4\n")
    attributes = read_network(LINKS, user_attributes=path).user_attributes
    assert attributes.loc[1].tolist() == ["01234", "none", 2]
    assert attributes.loc[3].isna().tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("3,b\n1,a\n", "needs a header"),
        ("user\n1\n", "needs a header"),
        ("user,height\n1,1.5\n2,1.5\n1,1.6\n", "user '1' has several values of 'height'"),
        ("user,class\nann,a\n", "No id in column 'user'"),
        ("user,class,class\n1,a,b\n", "several columns named 'class'"),
    ],
)
def test_unclear_attributes_are_refused(write_file, content, message):
    with pytest.raises(UserError, match=message):
        read_network(LINKS, user_attributes=write_file(content))


def test_attributes_go_to_pyg_and_back_and_read_from_their_own_table():
    ratings = pd.DataFrame({"user": [1, 2], "item": ["x", "y"]})
    genres = pd.DataFrame({"author": ["Lee"], "item": ["y"]})
    network = read_network(LINKS, ratings, user_attributes=EXPECTED, item_attributes=genres)
    assert network.item_attributes["author"].dropna().to_dict() == {"y": "Lee"}
    again = from_pyg(network.to_pyg())
    assert_frame_equal(again.user_attributes, EXPECTED)
    assert_frame_equal(again.item_attributes, network.item_attributes)


def test_a_run_reads_and_lists_the_files_of_attributes(write_file):
    paths = [write_file("3,1\n1,2\n", "links.csv"), write_file(CLEAN)]
    settings = DataSettings(links=str(paths[0]), user_attributes=str(paths[1]))
    assert_frame_equal(load_network(settings).user_attributes, EXPECTED)
    assert list_source_files(settings) == paths


@pytest.mark.parametrize(
    "table",
    [
        {"item": ["x", "z"], "tag": ["a|b", "c"], "year": [1, 2]},
        {"item": ["x", "z", "x", "x"], "tag": ["a", "c", "b", "a"], "year": [1, 2, None, 1]},
        {"item": ["x", "z"], "tag": [["a", "b"], ["c"]], "year": [1, 2]},
    ],
    ids=["separator", "rows", "lists"],
)
def test_items_may_have_several_values_and_no_rating(table):
    network = read_network(ratings=RATINGS, item_attributes=pd.DataFrame(table))
    assert network.items.ids.tolist() == ["x", "y", "z"]
    assert network.item_attributes.dropna().T.to_dict("list") == {"x": ["a|b", 1], "z": ["c", 2]}


def test_growth_rejects_an_id_with_several_rows():
    users = pd.DataFrame({"user": [1, 1], "class": ["a", "b"]})
    with pytest.raises(UserError, match="several rows for 'class'"):
        build_action_log(read_network(LINKS.assign(time=[1, 2]), user_attributes=users))


def test_ciao_has_categories_that_growth_ignores(data_dir):
    network = load_network(DataSettings(name="ciao-small"))
    assert AttributeTable.from_frame(network.item_attributes).fields[0].labels.tolist() == list("123456")
    assert not build_action_log(network).attributes
