"""Time and memory on large and lopsided inputs, from CSV files to the checkpoint. All are synthetic."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import srn_torch as srn
from scripts.speed.timing import Row, measure_seconds, run_command_line
from srn_torch.data import write_table

# Users, items, ratings and links of the BRI paper's two sets. It gives no number of links for the second.
EPINIONS = (132_000, 1_560_000, 13_600_000, 850_000)
PULSE = (1_200_000, 400, 29_000_000, 0)
SKEW = 1.5  # Of the log-normal activity and popularity.
TASTES = 3
HUB = 100_000

Tables = dict[str, pd.DataFrame]


def generate_heavy_tailed(users: int, items: int, ratings: int, links: int, likes: bool = False) -> Tables:
    """Ratings and signs follow hidden tastes, and every user and item occurs."""
    random = np.random.default_rng(0)
    taste, appeal = (random.normal(size=(count, TASTES)).astype(np.float32) for count in (users, items))
    user, item = _draw_distinct_pairs(users, items, ratings, random)
    tables = {"ratings": pd.DataFrame({"user": user, "item": item})}
    if not likes:
        stars = 3.5 + 0.4 * (taste[user] * appeal[item]).sum(1) + random.normal(scale=0.7, size=ratings)
        tables["ratings"]["rating"] = stars.round().clip(1, 5).astype(np.int8)
    if links:
        source, target = _draw_distinct_pairs(users, users, links, random)
        sign = np.where((taste[source] * taste[target]).sum(1) + random.normal(size=links) < -2, -1, 1)
        tables["links"] = pd.DataFrame({"source": source, "target": target, "sign": sign})
    return tables


def add_times(tables: Tables) -> Tables:
    random = np.random.default_rng(2)
    return {name: table.assign(time=random.random(len(table))) for name, table in tables.items()}


def generate_log(actions: int) -> Tables:
    tables = generate_heavy_tailed(
        actions // 40, actions // 10, ratings=7 * actions // 10, links=3 * actions // 10
    )
    return add_times(tables | {"links": tables["links"].drop(columns="sign")})


def time_reading() -> Iterator[Row]:
    table = generate_heavy_tailed(*EPINIONS[:3], links=0)["ratings"]
    named = table.assign(user="u" + table["user"].astype(str), item="i" + table["item"].astype(str))
    for ids, rows in {"integer": table, "text": named}.items():
        with tempfile.TemporaryDirectory() as directory:
            write_table(rows, path := Path(directory) / "ratings.csv")
            ours = measure_seconds(lambda path=path: srn.read_network(ratings=path))
            theirs = measure_seconds(lambda path=path: pd.read_csv(path, engine="pyarrow"))
        yield Row(f"Read {len(rows):,} ratings with {ids} ids", ours, "`read_csv` with pyarrow", theirs)


def time_scaling() -> Iterator[dict[str, str]]:
    for factor in (1, 10):
        users, items, ratings, links = (factor * size for size in (5_000, 10_000, 200_000, 50_000))
        work = f"{users:,} users, {items:,} items, {ratings:,} ratings, {links:,} links"
        yield from _time_tasks(
            work, generate_heavy_tailed(users, items, ratings, links), "signs", "ratings", "ranking"
        )
        yield from _time_tasks(f"{factor * 272_000:,} actions", generate_log(factor * 272_000), "growth")


def time_hubs() -> Iterator[dict[str, str]]:
    for work, tables in iter_hub_inputs():
        yield from _time_tasks(work, tables, "signs", "ratings", "growth")


def iter_hub_inputs() -> Iterator[tuple[str, Tables]]:
    """Each joins a network whose other users have a few links and ratings."""
    random, everyone = np.random.default_rng(1), np.arange(1, HUB + 1)
    plain = generate_heavy_tailed(HUB + 1, 20_000, 3 * HUB, 3 * HUB)
    hub = pd.DataFrame({"source": 0, "target": everyone, "sign": random.choice([-1, 1], HUB, p=[0.15, 0.85])})
    hit = pd.DataFrame({"user": everyone, "item": 0, "rating": random.integers(1, 6, HUB)})
    for work, added in {
        f"{HUB:,} users with no hub": {},
        f"and one who links to all {HUB:,}": {"links": hub},
        "and an item that all rate": {"ratings": hit},
    }.items():
        tables = {name: pd.concat([table, added.get(name)]) for name, table in plain.items()}
        yield work, add_times(tables)


def time_paper_sizes() -> Iterator[dict[str, str]]:
    yield from _time_tasks(
        "132K users, 1.56M items, 13.6M ratings, 850K links",
        generate_heavy_tailed(*EPINIONS),
        "signs",
        "ratings",
    )
    yield from _time_tasks(
        "1.2M users, 400 items, 29M likes", generate_heavy_tailed(*PULSE, likes=True), "ranking"
    )
    yield from _time_tasks("10M actions", generate_log(10_000_000), "growth")


def _time_tasks(work: str, tables: Tables, *tasks: str) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory() as directory:
        for name, table in tables.items():
            write_table(table, Path(directory) / f"{name}.csv")
        files = [f"data.{name}={directory}/{name}.csv" for name in tables]
        for task in tasks:
            yield {"Input": work, "Task": task, "Command line": str(run_command_line(f"task={task}", *files))}


def _draw_distinct_pairs(
    rows: int, columns: int, count: int, random: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """In random order."""
    weights = [random.lognormal(sigma=SKEW, size=size) for size in (rows, columns)]

    def draw(side: int, size: int) -> np.ndarray:
        drawn = random.multinomial(size, weights[side] / weights[side].sum())
        return random.permutation(np.arange(len(drawn)).repeat(drawn))

    keys = np.union1d(
        np.arange(rows) * columns + draw(1, rows), draw(0, columns) * columns + np.arange(columns)
    )
    while (missing := count - len(keys)) > 0:
        drawn = pd.unique(draw(0, 2 * missing) * columns + draw(1, 2 * missing))
        keys = pd.unique(np.append(keys, drawn))[:count]
    return np.divmod(random.permutation(keys), columns)
