"""An update is read as the fit's tables were, and is rejected if it contradicts them."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from srn_torch import UserError, read_network
from srn_torch.data import synthetic_network
from srn_torch.data.io.read import read_update
from srn_torch.data.network import FittedSchema
from srn_torch.data.queries import parse_times, read_pairs

FILES = Path(__file__).parents[1] / "regressions"


def read_batch(network, schema, links=None, ratings=None):
    return read_update(links, ratings, None, network.read_settings, schema).network


def read_against(network, links=None, ratings=None, **settings):
    schema = FittedSchema.from_state(FittedSchema.from_network(network).to_state())
    return read_update(
        links, ratings, None, replace(network.read_settings, **settings), schema, network.users, network.items
    )


@pytest.mark.parametrize("weights", [[1, 1], [3, 5], [0, 1]])
@pytest.mark.parametrize("header", ["", "source,target,weight\n"])
def test_positive_weights_are_signs_for_signed_fit(write_file, header, weights):
    network = read_network(write_file(header + "5,6,-2\n6,7,4\n"))
    batch = read_batch(
        network, FittedSchema(signed=True), write_file(header + "5,7,{}\n7,8,{}\n".format(*weights))
    )
    assert batch.coded_links.weight_or_sign.tolist() == weights


def test_columns_and_order_of_dates_are_remembered(write_file):
    network = read_network(
        ratings=write_file("7,1,31/01/2020,4\n8,1,30/01/2020,2\n"), rating_columns="item,user,time,rating"
    )
    schema = FittedSchema(rating_time_unit="seconds", feedback="graded")
    for source in (
        write_file("9,2,01/02/2020,5\n"),
        pd.DataFrame({"user": [2], "item": 9, "rating": 5, "time": "2020-02-01"}),
    ):
        batch = read_batch(network, schema, ratings=source)
        assert (batch.feedback, batch.ratings.to_numpy().tolist()) == ("graded", [[2, 9, 5, 1580515200]])


def test_time_unit_and_scale_are_kept(write_file):
    network = read_network(ratings=write_file("user,item,rating,time\n1,1,1,5\n1,2,5,6\n"))
    schema = FittedSchema(rating_time_unit="steps", feedback="graded", rating_span=(1, 5))
    assert read_batch(
        network, schema, ratings=write_file("2,2,3,20200131\n")
    ).coded_ratings.time.tolist() == [20200131]
    with pytest.raises(UserError, match="is a date, and the data's times are plain numbers"):
        read_batch(network, schema, ratings=write_file("2,2,3,2020-01-31\n"))
    with pytest.raises(UserError, match=r"'99' .* off the scale"):
        read_batch(network, schema, ratings=write_file("2,2,99,7\n"))
    assert not len(read_batch(network, schema, ratings=write_file("user,item,rating,time\n")).ratings)


def test_query_keeps_its_times(write_file):
    query = read_pairs(write_file("source,target,time\n1,2,2020-02-01\n2,3,\n"))
    assert parse_times(query["time"], "seconds").tolist() == pytest.approx(
        [1580515200, float("nan")], nan_ok=True
    )
    for form in ("2020-02-01", 1580515200, 1580515200_000, pd.Timestamp("2020-02-01").to_datetime64()):
        assert parse_times([form], "seconds").tolist() == [1580515200]
    with pytest.raises(UserError, match="is a plain number"):
        parse_times([3], "seconds")


def test_update_grades_may_exceed_fitted_range(write_file):
    network = read_network(ratings=write_file("user,item,rating\n1,1,40\n1,2,95\n"))
    schema = FittedSchema(feedback="graded", rating_span=(40, 95))
    assert read_batch(network, schema, ratings=write_file("2,1,98\n2,2,9\n")).ratings["rating"].tolist() == [
        98,
        9,
    ]


@pytest.mark.parametrize("columns", [None, {"source": "giver", "target": "taker"}])
def test_date_is_joined_to_its_hour_whatever_ids_are_called(write_file, columns):
    path = write_file("giver,taker,sign,date,time\n1,2,1,2020-02-01,00:01\n2,3,-1,2020-02-01,00:02\n")
    network = read_network(path, link_columns=columns)
    assert network.coded_links.time.tolist() == [1580515260, 1580515320]
    assert read_batch(network, FittedSchema(signed=True, link_time_unit="seconds"), path).links.equals(
        network.links
    )


def test_update_reports_no_link_rows_as_removals(write_file):
    network = read_network(write_file("source,target,action\n1,2,follow\n2,3,follow\n"), no_link="unfollow")
    path = write_file("source,target,action\n1,2,unfollow\n3,4,follow\n")
    update = read_update(path, None, None, network.read_settings, FittedSchema())
    assert update.removed_links[["source", "target"]].to_numpy().tolist() == [[1, 2]]
    assert update.network.links[["source", "target"]].to_numpy().tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("table", "fit", "update", "message"),
    [
        ("links", "trades", "update_truncated", "line 3: '171' .* may be truncated"),
        ("links", "trades", "update_without_signs", "no sign column, and the fit's links had one"),
        ("links", "trades_local", "update_with_zone", "has a time zone, and the fit's times had none"),
        ("links", "update_with_zone", "trades_local", "has no time zone, and the fit's times had one"),
        ("ratings", "likes", "update_stars", "is a grade, and the model was fitted on likes"),
        ("ratings", "likes", "events_dislike", "is a dislike, and the model was fitted on likes"),
        ("ratings", "events_dislike", "likes", "no single column with the event types"),
        ("ratings", "padded_ids", "update_unpadded", "item '1' is new, but the model has '0001'"),
        ("ratings", "likes", "padded_ids", "item '0001' is new, but the model has '1'"),
    ],
)
def test_update_that_contradicts_fit_is_rejected(table, fit, update, message):
    network = read_network(**{table: FILES / f"{fit}.csv"})
    assert repr(read_against(network, **{table: FILES / f"{fit}.csv"}).network) == repr(network)
    with pytest.raises(UserError, match=message):
        read_against(network, **{table: FILES / f"{update}.csv"})


def test_equal_instants_in_any_unit_are_equal_floats():
    network = read_network(FILES / "trades_milliseconds.csv")
    resent = pd.read_csv(FILES / "update_resent_nanoseconds.csv")
    typed = resent.assign(time=pd.to_datetime(resent["time"]))
    for source in (FILES / "update_resent_nanoseconds.csv", resent, typed, typed.astype({"time": str})):
        assert read_against(network, source).network.links["time"].isin(network.links["time"]).all()


def test_unfollow_is_removal_without_setting(write_file):
    network = read_network(FILES / "friends.csv", FILES / "likes.csv")
    update = read_against(network, FILES / "update_unfollow.csv")
    assert (len(update.network.links), update.removed_links.iloc[0, :2].tolist()) == (0, [500, 3])
    path = write_file("source,target,status\n500,3,deleted\n")
    with pytest.raises(UserError, match="no_link='deleted'"):
        read_against(network, path)
    assert len(read_against(network, path, no_link="deleted").removed_links) == 1


def test_removals_and_signs_in_separate_columns(write_file):
    header = "source,target,sign,action\n"
    network = read_network(
        write_file(header + "1,2,-1,add\n2,3,1,add\n3,1,1,add\n2,3,,remove\n"), no_link="remove"
    )
    assert network.links["sign"].tolist() == [-1, 1]
    update = read_against(network, write_file(header + "1,2,,remove\n4,1,,add\n"))
    assert (update.network.links["source"].tolist(), update.removed_links["source"].tolist()) == ([4], [1])
    assert read_against(network, write_file(header + "4,1,,add\n")).removed_links.empty


def test_update_keeps_meaning_of_values():
    plays = pd.DataFrame({"user": [1, 2], "item": [1, 2], "value": [3, 500]})
    for network in (
        read_network(ratings=plays, feedback="likes"),
        read_network(ratings=plays.assign(value=3)),
    ):
        assert read_against(network, ratings=plays[:1]).network.ratings["rating"].tolist() == [1]
    events = plays.rename(columns={"value": "kind"}).assign(kind=["up", "down"])
    network = read_network(ratings=events, event_values={"up": "like", "down": "dislike"})
    for source in (events[1:], network.ratings[1:]):
        assert read_against(network, ratings=source).network.ratings["rating"].tolist() == [-1]
    with pytest.raises(UserError, match=r"'0' .* off the scale"):
        read_against(synthetic_network(20), ratings=plays.assign(value=[0, 4]))


def test_links_need_no_sign_column_if_signs_had_their_own_table():
    links = pd.DataFrame({"source": [1, 2], "target": [2, 3]})
    network = read_network(links, signs=links.assign(sign=[1, -1]))
    assert len(read_against(network, links).network.links) == 2


@pytest.mark.parametrize("values", [{"rating": [5, 3, 4]}, {}])
def test_update_of_only_deleted_ratings_is_rejected(values):
    ratings = pd.DataFrame({"user": [1, 1, 2], "item": [7, 8, 7], **values})
    with pytest.raises(UserError, match="a rating was deleted"):
        read_against(read_network(ratings=ratings), ratings=ratings.assign(action="delete"))
