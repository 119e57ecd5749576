import csv
import json
from pathlib import Path

import pytest

from tests.growth import reference

EXAMPLES = Path(__file__).parent / "examples"


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module", params=["graded", "binary"])
def example(request):
    directory = EXAMPLES / request.param
    dated = {int(row["time"]): (row["source"], row["target"]) for row in read_rows(directory / "links.csv")}
    for row in read_rows(directory / "ratings.csv"):
        dated[int(row["time"])] = (row["user"], row["item"], row["rating"])
    actions = [(*action[:2], *map(float, action[2:])) for _, action in sorted(dated.items())]
    model = json.loads((directory / "model.json").read_text())
    prior = {float(level): share for level, share in model["rating_prior"].items()}
    return actions, model["parameters"], prior, read_rows(directory / "expected.csv")


def test_reference_matches_the_worked_example(example):
    actions, parameters, prior, expected = example
    rows = reference.replay(actions, binary=len(prior) == 1)
    for column in expected[0].keys() - {"time", "log_prob"}:
        assert [row[column] for row in rows] == pytest.approx(
            [float(row[column]) for row in expected], abs=1e-8
        )
    assert reference.compute_log_probabilities(actions, parameters, prior) == pytest.approx(
        [float(row["log_prob"]) for row in expected], abs=1e-8
    )


@pytest.mark.parametrize("length", [0, 1, 7, 80])
@pytest.mark.parametrize("undirected", [False, True])
def test_next_actions_of_the_reference_sum_to_one(example, length, undirected):
    actions, parameters, prior, _ = example
    probabilities = reference.compute_next_probabilities(actions[:length], parameters, prior, undirected)
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-12)


def test_an_initial_state_counts_and_is_not_scored(example):
    actions, parameters, prior, _ = example
    whole = reference.compute_log_probabilities(actions[:150], parameters, prior)
    assert reference.compute_log_probabilities(actions[:150], parameters, prior, start=100) == whole[100:]
