"""Service calls, attributes, the latent model and repeated links, at one and at ten times a size.

The inputs are synthetic. The command line runs in this process, so neither side pays for imports.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import srn_torch as srn
from scripts.speed import signs_in_time, sizes
from scripts.speed.timing import measure_seconds, run_task

SCALES = (1, 10)
WARM_UP_SCALE = 0.2


class Job(NamedTuple):
    """One feature, as the keys of a run and as the Python call on the same files."""

    name: str
    keys: list[str]
    call: Callable[[], object]


def time_scales(iter_jobs: Callable[[Path, float], Iterator[Job]]) -> Iterator[dict[str, str]]:
    _, small, large = (_time_jobs(iter_jobs, scale) for scale in (WARM_UP_SCALE, *SCALES))
    for name in small:
        cells = (f"{one:.2g} s, {ten:.3g} s" for one, ten in zip(small[name], large[name], strict=True))
        yield {"Work": name} | dict(zip(("Command line", "Python"), cells, strict=True))


def iter_service_jobs(directory: Path, scale: float) -> Iterator[Job]:
    log = signs_in_time.generate_log(int(10_000 * scale), int(1000 * scale), links_a_day=int(30 * scale))
    tables = {"history": log[:-100], "today": log[-100:], "erase": pd.DataFrame({"user": [3]})}
    history, today, erase = _write_tables(directory, tables).values()
    yield Job(
        "Fit signs in time, and list `risk`",
        ["task=signs", f"data.links={history}"],
        lambda: srn.fit(srn.read_network(history), device="cpu").risk(),
    )
    checkpoint = directory / "0" / "model.pt"  # Of the run above.
    keys, saved = ["task=update", f"checkpoint={checkpoint}"], directory / "updated.pt"
    yield Job(
        "Load, add 100 links, and save",
        [*keys, f"data.links={today}"],
        lambda: srn.load(checkpoint).update(links=today).save(saved),
    )
    yield Job(
        "Load, remove a user, and save",
        [*keys, f"remove.users={erase}"],
        lambda: srn.load(checkpoint).remove(users=[3]).save(saved),
    )


def iter_attribute_jobs(directory: Path, scale: float) -> Iterator[Job]:
    counts = [int(scale * count) for count in (1000, 2000, 30_000, 10_000)]
    tables, rng = sizes.generate_heavy_tailed(*counts), np.random.default_rng(0)
    ratings, links = tables["ratings"], tables["links"]
    # Columns that follow the data, so that feature selection keeps them.
    for entity, other in (("user", "item"), ("item", "user")):
        groups = ratings.groupby(entity)
        columns = {"level": groups["rating"].mean().round(), "group": "g" + groups[other].first().astype(str)}
        tables[f"{entity}_attributes"] = pd.DataFrame(columns).reset_index()
    links["amount"] = rng.lognormal(3 + (links["sign"] < 0)).round()
    paths = _write_tables(directory, tables)
    keys = [*(f"data.{name}={path}" for name, path in paths.items()), "data.link_features=[amount]"]
    for task, answer in {
        "signs": lambda model: model.predict_signs(links),
        "ratings": lambda model: model.predict_ratings(ratings),
        "ranking": lambda model: (model.recommend(), model.recommend_users()),
    }.items():
        yield Job(
            f"`task={task}` with attributes",
            [f"task={task}", *keys],
            lambda task=task, answer=answer: answer(
                srn.fit(srn.read_network(**paths, link_features=["amount"]), task, device="cpu")
            ),
        )


def iter_growth_jobs(directory: Path, scale: float) -> Iterator[Job]:
    actions, rng = int(20_000 * scale), np.random.default_rng(0)
    tables = sizes.generate_log(actions)
    links = tables["links"]
    messages = links.sample(actions, replace=True, random_state=0).assign(time=rng.random(actions))
    links["sign"] = rng.choice([-1, 1], len(links), p=[0.1, 0.9])
    paths, (repeats,) = _write_tables(directory, tables), _write_tables(directory, {"m": messages}).values()
    keys, checkpoint = [f"data.{name}={path}" for name, path in paths.items()], directory / "0" / "model.pt"
    yield Job(
        "Fit `latent` with signs",
        ["task=growth", "model=latent", *keys],
        lambda: srn.fit(srn.read_network(**paths), "growth", "latent", device="cpu"),
    )
    yield Job(
        "Sample as many actions from it",
        ["task=generate", f"checkpoint={checkpoint}", f"actions={actions}"],
        lambda: srn.load(checkpoint).sample(actions),
    )

    def compare() -> object:
        study = srn.growth.study_growth(srn.read_network(**paths), srn.growth.GrowthSettings("latent"))
        return srn.growth.compare_models(study.log, study.models, samples=2)

    yield Job(
        "Compare two samples of each variant", ["task=compare", "model=latent", "samples=2", *keys], compare
    )

    def forecast() -> object:
        network = srn.read_network(repeats)
        return srn.fit(network, "growth", "extended", device="cpu").forecast_links(network)

    yield Job("Forecast repeated links", ["task=forecast", f"data.links={repeats}"], forecast)


time_service = partial(time_scales, iter_service_jobs)
time_attributes = partial(time_scales, iter_attribute_jobs)
time_growth = partial(time_scales, iter_growth_jobs)


def _time_jobs(
    iter_jobs: Callable[[Path, float], Iterator[Job]], scale: float
) -> dict[str, tuple[float, float]]:
    """Return the seconds of each job's run and call. Run n writes to the subdirectory n."""
    with tempfile.TemporaryDirectory() as directory:
        return {
            job.name: (
                measure_seconds(
                    partial(run_task, *job.keys, output_directory=Path(directory, str(index))), 1
                ),
                measure_seconds(job.call, 1),
            )
            for index, job in enumerate(iter_jobs(Path(directory), scale))
        }


def _write_tables(directory: Path, tables: sizes.Tables) -> dict[str, Path]:
    paths = {name: directory / f"{name}.csv" for name in tables}
    for name, table in tables.items():
        srn.data.write_table(table, paths[name])
    return paths
