import pandas as pd

from scripts.results.simulated_logs import Scenario, simulate
from srn_torch.data import read_network
from srn_torch.growth import study_growth
from srn_torch.growth.causes.shares import compute_shares_over_time


def compute_influence_over_time(network):
    study = study_growth(network)
    table = compute_shares_over_time(study, study.attribution())
    rows = table[table["mechanism"] == "social_influence"]
    return rows, rows["adjusted"].between(rows["steady_low"], rows["steady_high"])


def test_stationary_process_has_flat_adjusted_share():
    rows, is_in_band = compute_influence_over_time(simulate(Scenario(users=400, actions=18_000)).network)
    early, late = rows.head(4).mean(numeric_only=True), rows.tail(4).mean(numeric_only=True)
    assert late["raw"] > 3 * early["raw"]
    assert 0.8 < late["adjusted"] / early["adjusted"] < 1.25
    assert is_in_band.mean() > 0.7


def test_burst_of_copying_raises_adjusted_share():
    network = simulate(Scenario(users=300, actions=12_000, affinity=1, copying=0.7)).network
    ratings = network.ratings
    is_burst = ratings["time"].between(6000, 9000)
    outside = ratings[~is_burst].assign(
        item=ratings["item"][~is_burst].sample(frac=1, random_state=0).to_numpy()
    )
    rows, is_in_band = compute_influence_over_time(
        read_network(network.links, pd.concat([ratings[is_burst], outside]))
    )
    assert 6000 < rows["time"][rows["adjusted"].idxmax()] < 9000
    assert len(rows) > 5
    assert is_in_band.mean() < 0.6
