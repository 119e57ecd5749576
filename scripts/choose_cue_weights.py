"""Fit the prior weights of bri_evidence's label-free features (cues), and print their AUC on other users.

Each network's users are halved by a hash of their ids. One logistic regression is fitted to the links within
the first halves, with every sign hidden from the cues. The links within the second halves are only scored.
"""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from srn_torch import metrics
from srn_torch.bri import SignSettings
from srn_torch.data import Links, Network, load_network, settle, synthetic_network
from srn_torch.data.settings import DataSettings
from srn_torch.models.signs.evidence.head import CUE_WEIGHTS
from srn_torch.models.signs.evidence.scorer import iter_features, stack_features
from srn_torch.models.signs.factors import compute_tie_scores
from srn_torch.models.signs.fit import fit_signs

CUES = [*CUE_WEIGHTS, "factors"]
NEGATIVE_WEIGHT = 150  # The total sample weight of each network's negative links, so that none dominates.


def count_training_users(network: Network, links: Links) -> np.ndarray:
    """Count each link's users that are in the half on which the weights are fitted."""
    first_half = (network.users.compute_hashes() % 2).astype(int)
    return first_half[links.source] + first_half[links.target]


def build_cue_table(network: Network) -> pd.DataFrame:
    """Tabulate each signed link's standardised cues, sign, score and number of users in the first half."""
    links = network.coded_links.take(network.coded_links.sign != 0)
    model = fit_signs(network.with_signs(0), SignSettings())
    scorer = model.sign_rule.scorer
    blocks = iter_features(scorer.graph, scorer.ratings, links.source, links.target, {})
    inputs = np.vstack([scorer.head.standardise(stack_features(block, scorer.names)) for block in blocks])
    table = pd.DataFrame(inputs, columns=scorer.names).reindex(columns=CUES, fill_value=0.0)
    if scorer.ratings is not None:
        scores = compute_tie_scores(model.module, links)
        table["factors"] = (scores - scores.mean()) / scores.std()
    return table.assign(
        sign=links.sign,
        score=model.predict_codes(links.source, links.target).score,
        training_users=count_training_users(network, links),
    )


def fit_weights(tables: dict[str, pd.DataFrame]) -> pd.Series:
    rows = pd.concat({name: table[table["training_users"] == 2] for name, table in tables.items()})
    network = rows.index.get_level_values(0)
    weights = NEGATIVE_WEIGHT / (rows["sign"] < 0).groupby(network).transform("sum")
    # Large, so that the penalty leaves each network its own intercept.
    design = np.hstack([rows[CUES], 10 * pd.get_dummies(network)])
    fitted = LogisticRegression(max_iter=1000).fit(design, rows["sign"], weights)
    return pd.Series(fitted.coef_[0, : len(CUES)], CUES)


def main() -> None:
    networks = {
        name: load_network(DataSettings(name=name)) for name in ("epinions-core", "bitcoin-otc", "wiki-rfa")
    }
    networks["synthetic"] = synthetic_network(600, seed=5)
    tables = {name: build_cue_table(settle(network)) for name, network in networks.items()}
    print(fit_weights(tables).round(2).to_string())
    print("AUC among the other users: with the shipped weights; with weights from the other networks alone")
    for name, table in tables.items():
        test = table[table["training_users"] == 0]
        transfer_score = test[CUES] @ fit_weights(
            {other: rows for other, rows in tables.items() if other != name}
        )
        print(name, *(f"{metrics.auc(test['sign'], score):.3f}" for score in (test["score"], transfer_score)))


if __name__ == "__main__":
    main()
