import numpy as np
import pandas as pd
import pytest

from srn_torch import UserError, read_network
from srn_torch.data.queries import parse_time

DAY = 1580428800  # 2020-01-31
NOON = DAY + 13 * 3600 + 30 * 60


def read_times(times, **settings):
    frame = pd.DataFrame({"source": range(len(times)), "target": -1, "time": times})
    return read_network(frame, **settings).coded_links


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[(text, DAY) for text in ("2020-01-31", "2020/1/31", "2020.01.31", "20200131", "31/01/2020")],
        *[(text, DAY) for text in ("1/31/20", "31.01.2020", "31-Jan-20", "January 31, 2020", "31 Jan 2020")],
        ("2020-01-31 13:30", NOON),
        ("2020-01-31T13:30:00.5Z", NOON + 0.5),
        ("2020-01-31T15:30:00+02:00", NOON),
        ("2020-01-31 13:30:00 UTC", NOON),
        ("2020-01-31 08:30:00 EST", NOON),
        ("2020-01-31T14:30:00+01:00[Europe/Paris]", NOON),
        ("1/31/2020 1:30 PM", NOON),
        ("Fri, 31 Jan 2020 13:30:00 GMT", NOON),
        ("Fri Jan 31 13:30:00 +0000 2020", NOON),
        ("Fri Jan 31 2020 15:30:00 GMT+0200 (Eastern European Time)", NOON),
        ("20200131133000", NOON),
        (str(NOON), NOON),
        (f"{NOON}500", NOON + 0.5),
        (f"{NOON}000000", NOON),
        ("1960-01-01", -315619200),
    ],
)
def test_spellings_of_time(text, seconds):
    links = read_times([text, text, ""], drop_missing_times=False)
    assert links.time_unit == "seconds"
    np.testing.assert_array_equal(links.time, [seconds, seconds, np.nan])


def test_typed_times():
    moment = pd.Series([pd.Timestamp("2020-01-31 14:30", tz="Europe/Paris")])
    assert read_times(moment).time == NOON
    assert read_times(moment.dt.date).time == DAY
    assert read_times(moment.dt.tz_convert(None).astype("datetime64[s]")).time == NOON


def test_date_column_beside_time_of_day(write_file):
    network = read_network(write_file("from,to,Date,Time\n1,2,31/01/2020,13:30\n2,3,31/01/2020,\n"))
    assert network.links["time"].tolist() == [NOON, DAY]


def test_other_numbers_are_steps():
    links = read_times([3, 2013, 0.5])
    assert (links.time_unit, links.time.tolist()) == ("steps", [3, 2013, 0.5])
    assert read_times([None, None]).time is None


def test_day_and_month_follow_completely_column_or_setting():
    assert read_times(["01/02/2020", "31/01/2020"]).time.tolist() == [DAY + 86400, DAY]
    assert read_times(["02/01/2020", "01/31/2020"]).time.tolist() == [DAY + 86400, DAY]
    assert (
        read_times(["01/02/2020"], day_first=True).time
        == read_times(["02/01/2020"], day_first=False).time
        == DAY + 86400
    )


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/01/2020", "01/02/2020"], "row 2: '01/02/2020' .* day_first"),
        (["31/01/2020", "01/31/2020"], "row 2: .* day first"),
        (["20/01/05", "20/03/15"], "row 1: .* may start with its year"),
        (["2020-01-31", "2020-13-01"], "row 2: .* not a date"),
        (["2020-01-31", "2020-02-30"], "row 2: .* not a date"),
        (["2020-01-31", "10:30"], "row 2: .* not a date"),
        (["2020-01-31", "today"], "row 2: .* not a date"),
        (["2020-01-31", "2020"], "row 2: .* not a date"),
        (["2020-01-31 10:00 IST"], "row 1: .* not a date"),
        (["2020-01-31 10:00Z", "2020-01-31 10:00"], "row 2: .* no time zone"),
        ([DAY * 1000, DAY], "row 2: .* another unit"),
        ([1, np.inf], "row 2: .* not a finite time"),
    ],
)
def test_ambiguous_times_are_rejected(times, message):
    with pytest.raises(UserError, match=message):
        read_times(times)


def test_parse_time():
    assert parse_time("2020-01-31", "seconds") == parse_time(DAY * 1000, "seconds") == DAY
    assert parse_time(2020, "seconds") == DAY - 30 * 86400
    assert parse_time("2", "steps") == 2
    assert parse_time(DAY, "steps") == DAY
    with pytest.raises(UserError, match="is a date"):
        parse_time("2020-01-31", "steps")
    with pytest.raises(UserError, match="not a clear time"):
        parse_time("soon", "seconds")


def test_numeric_time_beside_date_is_rejected(write_file):
    path = write_file("source,target,date,time\n1,2,2020-01-05,930\n2,3,2020-01-02,1415\n")
    with pytest.raises(UserError, match=r"line 2: '930' .* not a time of day.*'time': 'date'"):
        read_network(path)
    assert read_network(path, link_columns={"time": "date"}).links["time"].is_monotonic_decreasing


def test_times_that_spreadsheet_shortened_are_rejected(write_file):
    with pytest.raises(UserError, match=r"line 2: .* in column 'time' has lost digits"):
        read_network(write_file("source,target,time\n1,2,1.57787E+12\n2,3,1.578E+12\n"))


DAILY = [*pd.date_range("2020-01-01", periods=100).strftime("%Y-%m-%d")]


@pytest.mark.parametrize(
    ("times", "outlier"),
    [
        ([*DAILY, "2061-02-01"], "2061-02-01"),
        ([*DAILY, "2021-02-01"], "2021-02-01"),
        ([*DAILY, "2200-02-01", "2061-02-01", "2061-02-02"], "2061-02-01"),
        (["2002-02-01", *DAILY], "2002-02-01"),
        ([*range(DAY, DAY + 100), 5 * DAY], str(5 * DAY)),  # Too late for an epoch time, so these are steps.
        ([*np.repeat(range(2015, 2021), 20), 2061], "2061"),
    ],
)
def test_time_outlier_is_rejected_until_max_gap_covers_it(times, outlier):
    with pytest.raises(UserError, match=rf"has a row at {outlier}.*max_gap=\d+\.$") as error:
        read_times(times)
    assert len(read_times(times, max_gap=float(str(error.value).rpartition("=")[2]))) == len(times)


@pytest.mark.parametrize(
    "days",
    [
        np.arange(30) * 400,  # Sparse.
        np.repeat([0, 365, 3650], 50),  # Survey waves.
        [*range(200), 250, 370, 650, 1300],  # A log that thins out.
        [-900, *range(200)],  # A row from before the launch.
        [*range(200), 350],  # A pause of under 180 days.
    ],
)
def test_sparse_log_is_accepted(days):
    times = DAY + 86_400 * np.array(days)
    assert read_times(times).time.tolist() == times.tolist()


def test_time_outlier_in_ratings_is_rejected():
    ratings = pd.DataFrame({"user": range(101), "item": 1, "time": [*DAILY, "2061-02-01"]})
    with pytest.raises(UserError, match="has a row at 2061-02-01"):
        read_network(ratings=ratings)
    with pytest.raises(UserError, match="above 0"):
        read_network(ratings=ratings, max_gap=0)
