"""The adjusted share of social influence on simulated logs, against the fraction of ratings that copy.

Usage: python -m scripts.results.adjusted_shares [logs per scenario] [scenario ...]
"""

import logging
import sys
from dataclasses import replace

import numpy as np

from scripts.results.simulated_logs import Scenario, simulate
from srn_torch.growth.fitting.adjusted import compute_adjusted_shares
from srn_torch.growth.ordering import build_action_log

SMALL = Scenario(users=400, items=1000, actions=20_000)
SCENARIOS = {
    "communities": SMALL,
    "communities with copying": replace(SMALL, copying=0.1),
    "tastes": replace(SMALL, communities=0),
    "tastes with copying": replace(SMALL, communities=0, copying=0.1),
    "fashions": replace(SMALL, fashions=True),
}


def main() -> None:
    logging.disable(logging.WARNING)
    log_count = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    print(
        "| Scenario | Logs | Copied | Adjusted share | Within the tolerance | Transitivity |\n"
        + "|---" * 6
        + "|"
    )
    for name in sys.argv[2:] or SCENARIOS:
        rows = []
        for seed in range(log_count):
            simulated = simulate(SCENARIOS[name], seed)
            rows.append(
                [simulated.copied_fraction, *compute_adjusted_shares(build_action_log(simulated.network))]
            )
        truth, share, transitivity = np.transpose(rows)
        hits = (np.abs(share - truth) < (0.03 if truth.any() else 0.02)).sum()
        shares = f"{share.mean():.1%} ({share.min():.1%} to {share.max():.1%})"
        print(
            f"| {name} | {log_count} | {truth.mean():.1%} | {shares} | {hits} | {transitivity.mean():.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
