"""Each node's fitness: its rate of being chosen, relative to the other open candidates.

The prior is a histogram of log-fitness, fitted by empirical Bayes, so it can be as heavy-tailed as the data.
Nodes with a high fitness tend to appear early, so each cohort of arrivals has its own prior.
"""

from typing import NamedTuple

import numpy as np
import torch

from srn_torch.growth.latent.events import Events

GRID = np.exp(np.linspace(-5, 7, 37))
COHORT_SCALE, COHORTS_PER_DOUBLING = 32, 2
COHORT_PSEUDO_COUNT = 5.0  # Shrinks a cohort's prior towards that of all nodes.
ROUNDS, EM_STEPS = 6, 8


class Fitness(NamedTuple):
    prior: np.ndarray  # [cohorts, grid]
    posterior: np.ndarray  # [nodes, grid]

    def compute_means(self, node_count: int) -> np.ndarray:
        """Return the posterior means, padded to `node_count` with the last cohort's prior mean."""
        padding = np.full(node_count - len(self.posterior), self.prior[-1] @ GRID)
        return np.append(self.posterior @ GRID, padding)

    def compute_leave_one_out_means(self) -> np.ndarray:
        """Return the posterior means had each node been chosen once less."""
        return 1 / (self.posterior @ (1 / GRID))


def get_cohorts(nodes: np.ndarray) -> np.ndarray:
    return (COHORTS_PER_DOUBLING * np.log2(nodes / COHORT_SCALE + 1)).astype(int)


def infer_fitness(events: Events, node_count: int) -> Fitness:
    """Alternate between the nodes' exposures and the Poisson mixture of their counts."""
    counts = np.bincount(events.candidate[events.is_existing], minlength=node_count)
    cohorts = get_cohorts(np.arange(node_count))
    starts = np.flatnonzero(np.diff(cohorts, prepend=-1))
    prior = np.tile(np.exp(-(np.log(GRID) ** 2) / 8), (max(len(starts), 1), 1))
    prior /= prior.sum(1, keepdims=True)
    posterior, fitness = prior[cohorts], np.ones(node_count)
    for _ in range(ROUNDS if counts.any() else 0):
        exposure = _compute_exposure(events, fitness / fitness.mean())
        log_likelihood = np.outer(counts, np.log(GRID)) - np.outer(exposure, GRID)
        likelihood = np.exp((log_likelihood - log_likelihood.max(1, keepdims=True)).clip(min=-200))
        by_cohort = np.split(likelihood, starts[1:])
        for _ in range(EM_STEPS):
            totals = np.array(
                [p * ((1 / (rows @ p)) @ rows) for p, rows in zip(prior, by_cohort, strict=True)]
            )
            totals += COHORT_PSEUDO_COUNT * totals.sum(0) / node_count + 1e-9
            prior = totals / totals.sum(1, keepdims=True)
        posterior = likelihood * prior[cohorts]
        posterior /= posterior.sum(1, keepdims=True)
        fitness = posterior @ GRID
    return Fitness(prior, posterior)


@torch.inference_mode(False)
@torch.enable_grad()
def _compute_exposure(events: Events, fitness: np.ndarray) -> np.ndarray:
    """Return each node's expected count per unit of fitness: the gradient of the summed log-normalisers."""
    weights = torch.from_numpy(fitness[:, None]).requires_grad_()
    log_normalizers = [sums.log().sum() for _, sums in events.iter_open_sums(weights)]
    return torch.autograd.grad(log_normalizers, weights)[0].numpy()[:, 0]
