"""Counts of the choices that repeat a friend's, after the link to that friend and before it.

A choice is a rating or another link. It *matches* a link `u -> v` if `u` makes it and `v` made it earlier.
"""

from typing import NamedTuple

import numpy as np

from srn_torch._utils.jit import flat_kernel
from srn_torch.growth.actions import ActionLog

CONTROLS = 20  # Per choice: other users' choices at about the same time.
MAX_STRIDE = 10  # Controls are 2 * stride choices apart. The stride is smaller in a short log.
# A choice has weight (out-degree + DEGREE_OFFSET) ** -DEGREE_EXPONENT. With this exponent, the ratio is
# unbiased in simulated communities that saturate.
DEGREE_OFFSET, DEGREE_EXPONENT = 3.0, 2 / 3
# Columns of the kernel's table, which has a row for each link.
AFTER, BEFORE, CAUSED, LATER_MATCHES, LATER_CONTROLS, WEIGHT, TIMING = range(7)


class Choices(NamedTuple):
    """The ratings or the arcs of a log, in order."""

    user: np.ndarray
    chosen: np.ndarray
    time: np.ndarray
    action: np.ndarray  # Indices into the log.

    @classmethod
    def from_log(cls, log: ActionLog, links: bool) -> "Choices":
        user, chosen, action = log.get_arcs() if links else log.get_ratings()
        return cls(user, chosen, log.time[action], action)

    def take(self, rows: np.ndarray) -> "Choices":
        return Choices(*(column[rows] for column in self))

    def get_keys(self) -> np.ndarray:
        """Return one integer per (user, chosen) pair."""
        return self.user.astype(np.int64) << 32 | self.chosen

    def transpose(self) -> "Choices":
        return self._replace(user=self.chosen, chosen=self.user)


class Contrast(NamedTuple):
    """Sums per link. Without a causal effect, `after` and `before` have the same expected total."""

    after: np.ndarray
    before: np.ndarray
    caused: np.ndarray  # The part of `after` that the model attributes to this very link.
    later_matches: np.ndarray  # Unweighted matches after the link.
    later_controls: np.ndarray  # The number of them that the controls predict.


def contrast_choices(
    log: ActionLog, links: Choices, of_links: bool, social: np.ndarray, count_ties: bool = False
) -> Contrast:
    """Sum the matches of the time-ordered `links` with the log's arcs if `of_links`, or else its ratings.

    `social` is each scored action's posterior share of the effect. Links of the initial state have sums of 0.
    With `count_ties`, a friend's choice at the same time matches too.
    """
    users, choices = len(log.users), Choices.from_log(log, of_links)
    by_user, by_source = np.argsort(choices.user, kind="stable"), np.argsort(links.user, kind="stable")
    choice_offsets, link_offsets = (
        np.append(0, np.bincount(owner, minlength=users).cumsum()) for owner in (choices.user, links.user)
    )
    first_scored = int(np.searchsorted(choices.action, log.start))
    candidates = users if of_links else len(log.items)
    max_rows = np.bincount(links.user, np.diff(choice_offsets)[links.chosen]).max(initial=0)
    table = np.zeros((len(by_source), TIMING + 1))
    _sum_matches(
        (*choices, np.pad(social, (log.start, 0))[choices.action]),
        (choice_offsets, by_user),
        (
            link_offsets,
            links.chosen[by_source],
            np.where(links.action < log.start, -np.inf, links.time)[by_source],
            links.action[by_source],
        ),
        (first_scored, int(np.clip((len(by_user) - first_scored) // (80 * CONTROLS), 1, MAX_STRIDE))),
        of_links,
        count_ties,
        (np.full(candidates, -1), np.full(candidates, np.inf), np.empty(CONTROLS + 1, np.int64)),
        np.empty((int(max_rows), 3), np.int64),
        table,
    )
    return Contrast(*table[np.argsort(by_source), :WEIGHT].T)


@flat_kernel
def _sum_matches(
    choices: tuple[np.ndarray, ...],
    lists: tuple[np.ndarray, ...],
    links: tuple[np.ndarray, ...],
    spacing: tuple[int, int],
    of_links: bool,
    count_ties: bool,
    scratch: tuple[np.ndarray, ...],
    chains: np.ndarray,
    table: np.ndarray,
) -> None:
    """For each user, index all choices of its friends, then look up each own choice and its controls.

    A match's *timing* is 1 after the link and 0 before it, minus the fraction of the user's links made by
    then. The first pass estimates each link's mean timing from the controls. The second sums the residuals of
    the real matches, which cancels the pair's similarity. A single function compiles faster than helpers.
    """
    user, chosen, time, action, social = choices
    choice_offsets, by_user = lists
    link_offsets, friend, link_time, link_action = links
    first_scored, stride = spacing
    chain_head, own_time, queries = scratch  # `chain_head` starts each candidate's chain of rows in `chains`.
    for u in range(len(link_offsets) - 1):
        low, high, rows = link_offsets[u], link_offsets[u + 1], 0
        first_dated = low
        while first_dated < high and link_time[first_dated] == -np.inf:
            first_dated += 1
        if first_dated == high:
            continue
        for link in range(low, high):
            for slot in range(choice_offsets[friend[link]], choice_offsets[friend[link] + 1]):
                theirs = by_user[slot]
                chains[rows, 0], chains[rows, 1], chains[rows, 2] = link, theirs, chain_head[chosen[theirs]]
                chain_head[chosen[theirs]] = rows
                rows += 1
        for slot in range(choice_offsets[u], choice_offsets[u + 1]):
            own_time[chosen[by_user[slot]]] = time[by_user[slot]]

        for second_pass in range(2):
            earlier = later = first_dated
            for slot in range(choice_offsets[u], choice_offsets[u + 1]):
                own = by_user[slot]
                now = time[own]
                while earlier < high and link_time[earlier] < now:
                    earlier += 1
                while later < high and link_time[later] <= now:
                    later += 1
                past_links, future_links, controls = earlier - first_dated, high - later, 0
                if own < first_scored or past_links + future_links == 0:
                    continue
                queries[0] = own
                for step in range(-CONTROLS + 1, CONTROLS, 2):
                    other = own + step * stride
                    if first_scored <= other < len(user) and user[other] != u:
                        is_open = own_time[chosen[other]] > now and not (of_links and chosen[other] == u)
                        queries[controls + 1] = other
                        controls += is_open
                if controls == 0:
                    continue

                degree_weight = (earlier - low + DEGREE_OFFSET) ** -DEGREE_EXPONENT
                link_fraction = past_links / (past_links + future_links)
                for index in range(1 if second_pass else controls + 1):
                    count, matches, sources = 1 / controls if index else 1.0, 0, 0
                    for is_weighting in range(2):  # Count the matches, then split one weight among them.
                        row = chain_head[chosen[queries[index]]]
                        while row >= 0:
                            link, theirs, row = chains[row, 0], chains[row, 1], chains[row, 2]
                            sources += not is_weighting and theirs < own and link_action[link] < action[own]
                            if time[theirs] > now or (time[theirs] == now and not count_ties):
                                continue
                            if earlier <= link < later or theirs == queries[index]:
                                continue
                            if time[theirs] == link_time[link]:
                                continue  # A burst that caused the link would count on one side only.
                            matches += not is_weighting
                            if not is_weighting or link < first_dated:
                                continue
                            after = link < earlier
                            timing, weight = after - link_fraction, degree_weight / matches
                            if second_pass:
                                residual = weight * (timing - table[link, TIMING] / table[link, WEIGHT])
                                table[link, AFTER if after else BEFORE] += residual if after else -residual
                                table[link, CAUSED] += (
                                    (after and theirs < own) * social[own] * residual / max(sources, 1)
                                )
                            else:
                                weight *= count if index else 1 / CONTROLS
                                table[link, WEIGHT] += weight
                                table[link, TIMING] += weight * timing
                                table[link, LATER_CONTROLS if index else LATER_MATCHES] += after * count

        for row in range(rows):
            chain_head[chosen[chains[row, 1]]] = -1
        for slot in range(choice_offsets[u], choice_offsets[u + 1]):
            own_time[chosen[by_user[slot]]] = np.inf
