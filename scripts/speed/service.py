"""A fitted model in use: an update and a removal against a fit, and `task=predict` against Python."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import srn_torch as srn
from scripts.speed.signs_in_time import generate_log
from scripts.speed.timing import Row, measure_seconds, run_task
from srn_torch.data.queries import read_pairs

_REPEATS = 7
_SECONDS_PER_DAY = 86_400


def time_operations(name: str, rows: pd.DataFrame, task: str, **settings: Any) -> Iterator[dict[str, str]]:
    """Fit on all but the last days of `rows`. Time each operation, and the first query that follows it."""
    table_name, id_column = ("links", "target") if task == "signs" else ("ratings", "user")
    day = rows["time"] // _SECONDS_PER_DAY
    last_days = np.unique(day)[-_REPEATS:]
    network, models = srn.read_network(**{table_name: rows[day < last_days[0]]}), []
    warm_up = srn.read_network(**{table_name: rows[day < last_days[0]][:3000]})
    srn.fit(warm_up, task, device="cpu", **settings)  # Imports and compiles.
    fit_seconds = measure_seconds(lambda: models.append(srn.fit(network, task, device="cpu", **settings)), 1)
    model, first_row = models[0], rows[:1].drop(columns="time")
    query = partial(model, first_row["user"] if task == "ranking" else first_row)
    query()
    operations: dict[str, list[Callable[[], Any]]] = {
        "A day's update": [partial(model.update, **{table_name: rows[day == each]}) for each in last_days],
        "Remove one user": [
            partial(model.remove, users=user) for user in rows[id_column].sample(_REPEATS, random_state=0)
        ],
    }
    for operation_name, calls in operations.items():
        samples = [(measure_seconds(call, 1), measure_seconds(query, 1)) for call in calls]
        seconds, query_seconds = np.median(samples, axis=0)
        yield {
            "Model": name,
            "Fit": f"{fit_seconds:.3g} s",
            "Operation": operation_name,
            "Time": f"{1000 * seconds:.3g} ms",
            "Times as fast": f"{fit_seconds / seconds:,.0f}",
            "Next query": f"{1000 * query_seconds:.3g} ms",
            "Times as fast, with it": f"{fit_seconds / (seconds + query_seconds):,.0f}",
        }


def run_benchmarks() -> Iterator[dict[str, str]]:
    links = srn.data.load_network(srn.data.DataSettings(name="bitcoin-otc")).links
    yield from time_operations("Signs in time, `bitcoin-otc`", links, "signs")
    yield from time_operations("Static signs, `bitcoin-otc`", links, "signs", protocol="edge")
    for name in ("ciao-small", "ciao"):
        ratings = srn.data.load_network(srn.data.DataSettings(name=name)).ratings
        for task in ("ratings", "ranking"):
            yield from time_operations(f"{task.capitalize()}, `{name}`", ratings, task)


def time_million_links() -> Iterator[dict[str, str]]:
    yield from time_operations("Signs in time, 1M links", generate_log(1_000_000, 100_000), "signs")


def time_predict() -> Iterator[Row]:
    """Both sides run in this process, so neither pays for imports. Only the task writes a CSV file."""
    network = srn.data.load_network(srn.data.DataSettings(name="epinions-signed"))
    with tempfile.TemporaryDirectory() as directory:
        checkpoint, pairs = Path(directory, "model.pt"), Path(directory, "pairs.csv")
        srn.fit(network, device="cpu", protocol="edge").save(checkpoint)
        srn.data.write_table(network.links[["source", "target"]], pairs)

        def predict(reason_count: int) -> None:
            keys = [f"checkpoint={checkpoint}", f"pairs={pairs}", f"reasons={reason_count}"]
            run_task("task=predict", *keys, output_directory=tempfile.mkdtemp(dir=directory))

        def run_python(method: str) -> None:
            getattr(srn.load(checkpoint), method)(read_pairs(pairs))

        task_seconds = {count: measure_seconds(partial(predict, count), 2) for count in (0, 3)}
        python_seconds = {
            method: measure_seconds(partial(run_python, method), 2) for method in ("predict_signs", "reasons")
        }
    for reason_count, method in ((0, "predict_signs"), (3, "predict_signs"), (3, "reasons")):
        work = f"`task=predict reasons={reason_count}` on all links of `epinions-signed`"
        yield Row(work, task_seconds[reason_count], f"`{method}` in Python", python_seconds[method])
