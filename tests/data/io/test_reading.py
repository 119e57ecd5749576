import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from pandas.testing import assert_frame_equal

from srn_torch import UserError, read_network
from srn_torch.data import settle, synthetic_network


def build_links(*rows):
    return pd.DataFrame(rows, columns=["source", "target", "sign", "time"][: len(rows[0])])


def build_ratings(values):
    return pd.DataFrame({"user": range(len(values)), "item": range(len(values)), "rating": values})


def get_signs(network):
    return {(row.source, row.target): row.sign for row in settle(network).links.itertuples()}


def test_ids_are_labels(write_file):
    ids = ["007", "7", "NA", "nan", "0x1F", "-0", "1e3", "1.10", "1.1", "9007199254740993", str(2**70)]
    network = read_network(write_file("source,target\n" + "".join(f"{id_},7\n" for id_ in ids)))
    assert network.links["source"].tolist() == ids
    assert len(network.users) == len(ids)
    for odd in ("007", "0x1F", "-0", "+7"):
        assert read_network(write_file(f"source,target\n{odd},7\n7,0\n")).links["source"].tolist() == [
            odd,
            "7",
        ]


def test_large_ids_stay_exact(write_file):
    network = read_network(write_file(f"{2**53 + 1},{2**53}\n"))
    assert network.users.ids.tolist() == [2**53, 2**53 + 1]
    with pytest.raises(UserError, match="too large to be exact"):
        read_network(build_links((float(2**53), 1.0)))


@pytest.mark.parametrize("seven", [7, 7.0, "7", "7.0000000e+000", np.uint8(7)])
def test_number_is_one_user_in_any_form(seven):
    network = read_network(build_links(("7", "ann")), pd.DataFrame({"user": [seven], "item": [7]}))
    assert network.users.ids.tolist() == ["7", "ann"]
    assert network.items.ids.tolist() == [7]


def test_nfc_and_nfd_ids_are_equal():
    joined, apart = "Zo\u00eb", "Zoe\u0308"
    assert read_network(build_links((joined, "a"), ("a", apart))).users.ids.tolist() == [joined, "a"]
    network = read_network(build_links((apart, "a")))
    assert network.users.ids.tolist() == [apart, "a"]
    assert network.users.encode([joined]).tolist() == [0]


def test_sign_is_sign_of_weight():
    network = read_network(build_links((1, 2, 10), (1, 3, -0.5), (1, 4, 0), (1, 5, None)))
    assert network.links["sign"].tolist() == [1, -1, 0, 0]


def test_constant_sign_is_label_and_constant_weight_is_not():
    frame = build_links((1, 2, 1), (1, 3, 1))
    assert read_network(frame).links["sign"].tolist() == [1, 1]
    assert read_network(frame.rename(columns={"sign": "weight"})).links["sign"].tolist() == [0, 0]
    assert read_network(build_links((1, 2, 1), (1, 3, None))).links["sign"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("values", "mapping"),
    [
        ([0, 1], {0: -1, 1: 1}),
        ([1.0, 5.0], {"1": -1, "3": 0, "5": 1}),
        ([False, True], {False: -1, True: 1}),
        (["Foe", "pal"], {"foe": -1, "pal": 1}),
    ],
)
def test_values_that_are_not_signs_need_mapping(values, mapping):
    frame = build_links((1, 2, values[0]), (1, 3, values[1]))
    with pytest.raises(UserError, match=r"sign_values"):
        read_network(frame)
    assert read_network(frame, sign_values=mapping).links["sign"].tolist() == [-1, 1]
    assert read_network(frame, link_columns={"sign": "_"}).links["sign"].tolist() == [0, 0]
    with pytest.raises(UserError, match=r"row 1: .* not in sign_values"):
        read_network(frame, sign_values={9: 1})


def test_separate_table_of_signs(info_log):
    network = read_network(
        build_links((1, 2, -1), (2, 3, -1), (3, 4, 0), (4, 5, 1)),
        signs=build_links((1, 2, 5), (3, 4, 1), (4, 5, 3), (9, 1, 5)),
        sign_values={1: -1, 3: 0, 5: 1},
    )
    assert get_signs(network) == {(1, 2): 1, (2, 3): -1, (3, 4): -1, (4, 5): 1, (9, 1): 1}
    assert "1 had another sign before, and 1 are new" in info_log.text
    with pytest.raises(UserError, match="No pair in the signs DataFrame"):
        read_network(build_links((1, 2)), signs=build_links((5, 6, 1)))


def test_list_with_every_reverse_is_undirected():
    assert read_network(build_links((1, 2, 1, 5), (2, 1, 1, 5), (2, 1, 1, 5), (3, 3, -1, 5))).undirected
    assert not read_network(build_links((1, 2, 1, 5), (2, 1, -1, 5))).undirected
    assert not read_network(build_links((1, 2, 1, 5), (2, 1, 1, 6))).undirected
    assert not read_network(build_links((1, 2), (2, 3), (3, 1))).undirected
    assert not read_network(build_links((1, 2), (2, 1)), undirected=False).undirected


def test_undirected_list_gets_both_arcs_with_one_sign():
    network = read_network(build_links((1, 2, 1, 0), (3, 2, 1, 1), (2, 3, -1, 2)), undirected=True)
    assert get_signs(network) == {(1, 2): 1, (2, 1): 1, (2, 3): -1, (3, 2): -1}


def test_labels_of_undirected_list():
    both = build_links((1, 2), (2, 1))
    assert get_signs(read_network(both, signs=build_links((1, 2, -1)))) == {(1, 2): -1, (2, 1): -1}
    opposed = read_network(both, signs=build_links((1, 2, -1), (2, 1, 1)))
    assert (opposed.undirected, get_signs(opposed)) == (False, {(1, 2): -1, (2, 1): 1})


@pytest.mark.parametrize(
    ("values", "feedback"),
    [
        ([None, None], "likes"),
        ([4, 4], "likes"),
        ([1, 5], "graded"),
        (range(1, 101), "graded"),
        ([*range(1, 102), *[1] * 999], "counts"),
        (np.arange(1, 200) / 2, "graded"),
    ],
)
def test_feedback_is_inferred_from_values(values, feedback, info_log):
    assert read_network(ratings=build_ratings(values)).feedback == feedback
    assert f"as {feedback} feedback" in info_log.text


def test_counts_can_be_made_likes():
    network = read_network(ratings=build_ratings([0, 3, 500]), feedback="likes")
    assert network.ratings[["user", "rating"]].to_numpy().tolist() == [[1, 1], [2, 1]]
    with pytest.raises(UserError, match="negative count"):
        read_network(ratings=build_ratings([-1, 3]), feedback="counts")
    with pytest.raises(UserError, match="Use graded, counts or likes"):
        read_network(ratings=build_ratings([1, 3]), feedback="stars")


def test_missing_ratings_are_dropped_and_infinite_ones_rejected(info_log):
    network = read_network(ratings=build_ratings([1, np.nan, 5]))
    assert network.users.ids.tolist() == network.items.ids.tolist() == [0, 2]
    assert "have no rating: 1, from row 2 on" in info_log.text
    with pytest.raises(UserError, match=r"row 2: .* not a finite rating"):
        read_network(ratings=build_ratings([1, -np.inf]))


def test_tables_must_share_user_and_hold_row(info_log):
    network = read_network(build_links((0, 9)), build_ratings([1, 2, 3]))
    assert (len(network.users), len(network.items)) == (4, 3)
    assert "share 1 users" in info_log.text
    with pytest.raises(UserError, match="share no user"):
        read_network(build_links(("a", "b")), build_ratings([1, 2]))
    with pytest.raises(UserError, match="is empty"):
        read_network(build_links((1, 2)).iloc[:0])
    with pytest.raises(UserError, match="nothing to read"):
        read_network()
    with pytest.raises(UserError, match=r"a path, a pandas DataFrame, .* not list"):
        read_network([(1, 2)])


def test_variants_of_dataframe():
    frame = build_links(("b", 1, -1), ("a", 2, 1))
    kinds = [
        frame.astype({"source": "category", "target": "Int64", "sign": "float32"}),
        frame.astype(object),
        frame.convert_dtypes(dtype_backend="pyarrow"),
        frame.set_index(["source", "target"]),
        frame.set_axis(range(3), axis=1),
    ]
    for kind in kinds:
        assert_frame_equal(read_network(kind).links, read_network(frame).links)


def test_network_reads_back_from_its_own_tables(tmp_path):
    # The values alone would suggest steps, 0/1 labels and graded feedback.
    dated = build_links((1, 2, 1, "1960-01-01"), (2, 3, None, "1960-01-02"))
    network = read_network(dated, build_ratings([1, 2]), feedback="counts")
    network.links.to_parquet(tmp_path / "links.parquet")
    for table in (network.links, tmp_path / "links.parquet"):
        reloaded = read_network(table, network.ratings)
        assert_frame_equal(reloaded.links, network.links)
        assert (reloaded.coded_links.time_unit, reloaded.feedback) == ("seconds", "counts")


def test_parquet(tmp_path, write_file):
    expected = synthetic_network(20).ratings
    expected.to_parquet(tmp_path / "ratings.parquet")
    assert_frame_equal(read_network(ratings=tmp_path / "ratings.parquet").ratings, expected)
    with pytest.raises(UserError, match="cannot be read"):
        read_network(ratings=write_file("user,item\n1,2\n", "text.parquet"))


def test_matlab(tmp_path, write_file):
    path = tmp_path / "both.mat"
    trust = scipy.sparse.csc_matrix([[0, 1.0], [-1.0, 0]])
    scipy.io.savemat(path, {"rating": np.array([[1.0, 7, 3, 4], [2, 8, 3, 5]]), "trust": trust})
    network = read_network(path, path, rating_columns=["user", "item", "_", "rating"])
    assert get_signs(network) == {(1, 2): 1, (2, 1): -1}
    assert network.ratings[["user", "item", "rating"]].to_numpy().tolist() == [[1, 7, 4], [2, 8, 5]]
    with pytest.raises(UserError, match="cannot be read"):
        read_network(write_file(path.read_bytes()[:150], "cut.mat"))
    with pytest.raises(UserError, match="Save it as CSV"):
        read_network(write_file("", "book.xls"))


def test_edited_ratings_ignore_exported_feedback():
    likes = read_network(ratings=build_ratings([1, 1])).ratings
    assert read_network(ratings=likes.assign(rating=[1, 5])).feedback == "graded"
    plays = read_network(ratings=build_ratings([1, 500]), feedback="counts").ratings
    assert read_network(ratings=plays.assign(rating=[-1, 1])).feedback == "graded"


@pytest.mark.parametrize("word", ["NA", "NULL", "\\N"])
def test_word_for_missing_among_numbers_is_not_id(write_file, caplog, word):
    assert word in read_network(write_file(f"from,to\nann,bob\ncy,{word}\n")).users.ids
    assert not caplog.text
    assert read_network(write_file(f"from,to\n1,2\n3,{word}\n")).users.ids.tolist() == [1, 2]
    assert read_network(ratings=write_file(f"1,2,4\n{word},5,3\n")).ratings["rating"].tolist() == [4]
    assert "line 3" in caplog.text


def test_unused_setting_warns_and_invalid_setting_raises(caplog):
    read_network(build_links((1, 2)), feedback="likes")
    assert "feedback has no effect without ratings" in caplog.text
    with pytest.raises(UserError, match="True or False"):
        read_network(build_links((1, 2)), undirected="false")
