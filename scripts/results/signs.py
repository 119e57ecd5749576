"""The figures of docs/benchmarks/signs.md: default settings, as means over seeds.

    python -m scripts.results.signs --data epinions-core --protocol natural --labels 0 200

`auc_other_users` leaves out every link of a user on whom the fixed cue weights were chosen.
`macro_f1` is with the threshold that is chosen for it, and `macro_f1_at_half` with the default one.
"""

import argparse

import pandas as pd

from scripts.choose_cue_weights import count_training_users
from srn_torch import metrics
from srn_torch.bri import SignSettings, try_signs
from srn_torch.data import Network, load_network, settle, split_links
from srn_torch.data.settings import DataSettings, SplitSettings

LABELS = {"0": 0, "200": 200, "1%": 0.01, "10%": 0.1, "90%": 0.9, "all": None}
# The protocols and the labels given, for each data set.
ROWS = {
    "bitcoin-otc": [("edge", "all"), ("pair", "all")],
    "wiki-rfa": [("edge", "all")],
    "epinions-signed": [("edge", "all")],
    "epinions-core": [
        *(("natural", labels) for labels in ("0", "200", "1%", "10%", "all")),
        *(("balanced", labels) for labels in ("0", "10%", "90%")),
    ],
}


def evaluate_model(network: Network, settings: SplitSettings, model: str, seed: int) -> dict[str, float]:
    split = split_links(network, settings, seed)
    metric = None if settings.protocol == "balanced" else "macro_f1"
    evaluation = try_signs([split], SignSettings(model, threshold_metric=metric), seed=seed)
    is_other = count_training_users(network, split.test) == 0
    values = {
        name: value for name, value in evaluation.metrics.items() if not name.endswith(("_low", "_high"))
    }
    if "calibration_error" in values:
        values["macro_f1_at_half"] = metrics.macro_f1(evaluation.labels, evaluation.probability > 0.5)
    return values | {"auc_other_users": metrics.auc(evaluation.labels[is_other], evaluation.score[is_other])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--protocol", help="only the rows of this protocol")
    parser.add_argument("--labels", nargs="+", default=list(LABELS), help="only the rows with these labels")
    parser.add_argument("--model", default="bri_evidence")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for name in options.data:
        network = settle(load_network(DataSettings(name=name)))
        for protocol, labels in ROWS[name]:
            if labels in options.labels and options.protocol in (None, protocol):
                settings = SplitSettings(protocol=protocol, labels=LABELS[labels])
                results = [
                    evaluate_model(network, settings, options.model, seed) for seed in range(options.seeds)
                ]
                summary = pd.DataFrame(results).agg(["mean", "std"]).round(4).to_string()
                print(f"{name}, {protocol}, labels: {labels}", summary, sep="\n", flush=True)


if __name__ == "__main__":
    main()
