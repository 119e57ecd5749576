"""The curves of the paper's Figures 2 to 5, each as an x and a binary outcome per action.

Pools overlap, so Figures 3 and 4 do not estimate `power_3` or `phi_t1`: compare them with sampled networks.
"""

import numpy as np

from srn_torch.growth.likelihood.counts import Counts

Observations = tuple[np.ndarray, np.ndarray]


def observe_new_actors(counts: Counts) -> Observations:
    """Figure 2a: actions by a new user, against the number of users."""
    return counts["users"].numpy(), counts["new_actor"].numpy()


def observe_new_targets(counts: Counts, links: bool) -> Observations:
    """Figures 2a and 2b: links to a new user or ratings of a new item, against the number of those."""
    rows = _get_type_mask(counts, links)
    return counts["users" if links else "items"].numpy()[rows], counts["new_target"].numpy()[rows]


def observe_outside_pools(counts: Counts, links: bool) -> Observations:
    """Figure 3: existing targets in neither the social nor the similar pool, against the pools' sizes."""
    size = (counts["social_size"] + counts["similar_size"]).numpy()
    rows = _get_type_mask(counts, links) & ~counts["new_target"].numpy() & (size > 0)
    social, similar = _get_pool_masks(counts)
    return size[rows], ~(social | similar)[rows]


def observe_social_only(counts: Counts, links: bool) -> Observations:
    """Figure 4: of targets in either pool, those in the social one alone, against the actions so far."""
    social, similar = _get_pool_masks(counts)
    is_type = _get_type_mask(counts, links)
    rows = is_type & (social | similar)
    return is_type.cumsum()[rows], ~similar[rows]


def observe_links(counts: Counts) -> Observations:
    """Links among the actions, against the number of scored actions."""
    return np.arange(1, len(counts) + 1), _get_type_mask(counts, links=True)


def observe_level(counts: Counts, level: int) -> Observations:
    """Figure 5: ratings of one level, against the number of scored ratings."""
    levels = counts["level"].numpy()[_get_type_mask(counts, links=False)]
    return np.arange(1, len(levels) + 1), levels == level


def _get_type_mask(counts: Counts, links: bool) -> np.ndarray:
    return counts["is_link"].numpy() == links


def _get_pool_masks(counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    return counts["social_weight"].numpy() > 0, counts["similar_weight"].numpy() > 0
