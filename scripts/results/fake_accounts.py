"""How far fake accounts move a temporal model's outputs, with and without credibility weighting.

    python -m scripts.results.fake_accounts bitcoin-otc

The model is fitted to the first 80% of the log, and each attack is an update of a copy, made within an hour.
Scammers are the ten accounts of highest conditional risk, and honest users the ten of lowest, among those
that received at least five links. `link` is the probability of a negative link from an honest user.
"""

import argparse
import copy
from collections.abc import Iterator
from itertools import permutations

import numpy as np
import pandas as pd

import srn_torch as srn
from scripts.results.signs_in_time import load_dated_network
from srn_torch.bri import TemporalSignModel
from srn_torch.data.splits import find_time_cutoff

type Attack = tuple[list[int], list[tuple[int, int, int]]]  # The targets, and (source, target, sign) links.
FIRST_FAKE = 10**7


def generate_attacks(
    scammers: list[int], honest: list[int], ordinary: list[int]
) -> Iterator[tuple[str, Attack]]:
    def assign_fakes(users: list[int], count: int) -> list[tuple[int, int]]:
        return [
            (FIRST_FAKE + count * index + k, user) for index, user in enumerate(users) for k in range(count)
        ]

    def exchange_ratings(users: list[int], count: int) -> list[tuple[int, int, int]]:
        return [
            (*pair, 1) for fake, user in assign_fakes(users, count) for pair in ((user, fake), (fake, user))
        ]

    ring = list(range(FIRST_FAKE, FIRST_FAKE + 5))
    accusers = assign_fakes(honest, 3)
    yield "scammers trade top ratings with 20 fakes each", (scammers, exchange_ratings(scammers, 20))
    yield "honest users get 3 accusers each", (honest, [(*pair, -1) for pair in accusers])
    yield "a closed ring of 5", (ring, [(*pair, 1) for pair in permutations(ring, 2)])
    # The weighting was not designed for the remaining attacks.
    yield "scammers trade top ratings with 200 fakes each", (scammers, exchange_ratings(scammers, 200))
    yield (
        "scammers accuse 20 fakes each",
        (scammers, [(user, fake, -1) for fake, user in assign_fakes(scammers, 20)]),
    )
    yield (
        "scammers praise 10 honest users",
        (scammers, [(user, other, 1) for user in scammers for other in honest]),
    )
    yield "ordinary users trade top ratings with 20 fakes each", (ordinary, exchange_ratings(ordinary, 20))
    for name, sponsors in (("ordinary", ordinary), ("honest", honest[::-1])):
        endorsements = [(sponsors[honest.index(user)], fake, 1) for fake, user in accusers]
        links = endorsements + [(*pair, -1) for pair in accusers]
        yield f"the 3 accusers are first endorsed by an {name} user", (honest, links)


def measure(model: TemporalSignModel, users: list[int], rater: int, time: pd.Timestamp) -> dict[str, float]:
    risk = model.risk(users, time)
    probability = model.predict_signs({"source": rater, "target": users, "time": time})["probability"]
    return {**risk[["conditional_risk", "risk"]].mean(), "link": 1 - probability.mean()}


def run_attacks(links: pd.DataFrame, probation: float | None) -> pd.DataFrame:
    model = srn.fit(srn.read_network(links), rater_probation=probation)
    end, top_weight, received = links["time"].max(), links["weight"].max(), links["target"].value_counts()
    ranked = model.risk(received.index[received >= 5]).sort_values("conditional_risk")["user"].tolist()
    middle, time, rows = len(ranked) // 2, pd.Timestamp(end + 7200, unit="s"), {}
    for name, (users, fakes) in generate_attacks(ranked[-10:], ranked[:10], ranked[middle : middle + 10]):
        batch = pd.DataFrame(fakes, columns=["source", "target", "weight"])
        batch = batch.assign(weight=top_weight * batch["weight"], time=end + np.linspace(1, 3600, len(batch)))
        attacked = copy.deepcopy(model).update(links=batch)
        before, after = (measure(each, users, ranked[10], time) for each in (model, attacked))
        rows[name] = {key: f"{before[key]:.3f} to {after[key]:.3f}" for key in before}
    print(f"rater_probation={model.settings.rater_probation:g}")
    return pd.DataFrame(rows).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "data", help="a named set, or the path of a file of dated, signed links with integer ids"
    )
    network = load_dated_network(parser.parse_args().data)
    links = network.links[["source", "target", "time"]].assign(weight=network.coded_links.weight_or_sign)
    links = links[links["time"] < find_time_cutoff(links["time"].to_numpy(), 0.2)]
    for probation in (None, 0):
        print(run_attacks(links, probation).to_string(), flush=True)


if __name__ == "__main__":
    main()
