"""The static sign model: beside 100 epochs of SDGNN, and with and without link features and attributes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import srn_torch as srn
from scripts.results import peers_signs, sign_columns
from scripts.speed.timing import Row, measure_seconds
from srn_torch.bri import SignSettings, try_signs
from srn_torch.data import DataSettings, SplitSettings, load_network, split_links


def run_benchmarks() -> Iterator[Row]:
    for name in ("bitcoin-otc", "epinions-signed"):
        split = split_links(load_network(DataSettings(name=name)), SplitSettings(protocol="edge"), seed=0)
        ours = measure_seconds(partial(try_signs, [split], SignSettings()), repeats=2)
        theirs = measure_seconds(partial(peers_signs.fit_and_predict, split), repeats=1)
        yield Row(f"Fit and predict signs on {name}", ours, "SDGNN", theirs)


def time_columns() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for build in (sign_columns.build_networks, sign_columns.build_rated_networks):
        fits = {name: partial(srn.fit, network, protocol="edge") for name, network in build(rng).items()}
        (_, baseline), *others = ((name, measure_seconds(fit, repeats=2)) for name, fit in fits.items())
        for name, seconds in others:
            yield Row(f"Fit signs with columns: {name}", seconds, "without columns", baseline)
