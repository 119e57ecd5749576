"""Baseline rankings for the forecasts.

Each scored action with an existing target is ranked among its actor's open candidates, using only earlier
actions. Ranks are tables of `action`, `is_link`, `higher` and `tied` (including the target itself).
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from srn_torch._utils.jit import inline, kernel
from srn_torch.callback import SILENT, Callback
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.kernels.histories import Histories, History, build_history, count_before
from srn_torch.metrics import compute_rank_metrics

HALF_LIVES = tuple(3.0**power for power in range(1, 13))  # In actions.
VALIDATION_FRACTION = 0.2
NO_RULE, ANSWER, ADAMIC_ADAR, CONTACT = range(4)


@dataclass(frozen=True)
class Baseline:
    """Ranks by `rule`, then by the links or ratings received, decayed with `half_life`."""

    rule: int = NO_RULE
    half_life: float | None = None  # None leaves the rule's ties unbroken.

    def compute_ranks(self, log: ActionLog, is_link: bool) -> pd.DataFrame:
        """Rank the scored links, or else the scored ratings."""
        return _RankingTask(log, is_link).compute_ranks(self)


def compute_baseline_ranks(
    train: ActionLog, test: ActionLog, callback: Callback = SILENT
) -> dict[str, pd.DataFrame]:
    """Rank `test`'s scored actions by each baseline. Half-lives are tuned on the end of `train`."""
    validation = train.split(VALIDATION_FRACTION)[1]
    tables: dict[str, list[pd.DataFrame]] = {}
    for is_link in np.unique(test.is_link[test.start :])[::-1].tolist():
        validation_task, test_task = _RankingTask(validation, is_link), _RankingTask(test, is_link)
        baselines = {
            "popularity": Baseline(half_life=np.inf),
            "recent_popularity": validation_task.tune_half_life(NO_RULE),
            "adamic_adar": Baseline(ADAMIC_ADAR),
        }
        if is_link and not test.undirected:
            baselines |= {
                "answer_latest": Baseline(ANSWER),
                "answer_then_recent": validation_task.tune_half_life(ANSWER),
            }
        if is_link and test.keep_repeats:
            baselines |= {
                "latest_contact": Baseline(CONTACT),
                "contact_then_recent": validation_task.tune_half_life(CONTACT),
            }
        for done, (name, baseline) in enumerate(baselines.items(), 1):
            tables.setdefault(name, []).append(test_task.compute_ranks(baseline))
            callback.progress(done, len(baselines))
    return {name: pd.concat(parts, ignore_index=True) for name, parts in tables.items()}


class _RankingTask:
    """The data that all baselines share for one action type in one log."""

    def __init__(self, log: ActionLog, is_link: bool) -> None:
        self.log, self.is_link = log, is_link
        histories, arcs = Histories(log), log.get_arcs(repeats=True)
        build = partial(build_history, len(log.users), level=log.level)
        self.closed = histories.out_links if is_link else histories.rated
        if is_link and log.keep_repeats:
            self.closed = build(*(column[:0] for column in arcs))
        contacts = replace(log, undirected=True).get_arcs(repeats=True)
        is_first = ~pd.Index(contacts[0].astype(np.int64) << 32 | contacts[1]).duplicated()
        neighbors = build(*(column[is_first] for column in contacts))
        # By rule, the links that it reads.
        self.histories = neighbors, build(arcs[1], arcs[0], arcs[2]), neighbors, build(*contacts)
        self.existing = (log.count_users_before() if is_link else log.count_items_before())[:-1]
        action = np.flatnonzero(log.is_link == is_link)
        self.query_actions = action[(action >= log.start) & (log.target[action] < self.existing[action])]
        self.receiver: np.ndarray = log.target[action]
        self.received_at: np.ndarray = action
        if is_link:
            _, self.receiver, self.received_at = arcs

    def tune_half_life(self, rule: int) -> Baseline:
        """Return the baseline with `rule` that has the highest MRR on this task."""
        options = [Baseline(rule, half_life) for half_life in (np.inf, *HALF_LIVES)]
        return max(options, key=lambda option: compute_rank_metrics(self.compute_ranks(option))["mrr"])

    def compute_ranks(self, baseline: Baseline) -> pd.DataFrame:
        log, query_actions = self.log, self.query_actions
        candidates = len(log.users if self.is_link else log.items)
        score_rank = np.zeros(len(self.receiver), np.int64)
        if baseline.half_life is not None:
            votes = _accumulate_log_votes(
                self.receiver, self.received_at * (np.log(2) / baseline.half_life), candidates
            )
            score_rank = 1 + np.unique(votes, return_inverse=True)[1]
        higher, tied = _rank_targets(
            (
                query_actions,
                log.actor[query_actions],
                log.target[query_actions],
                self.existing[query_actions],
            ),
            (self.receiver, self.received_at, score_rank),
            ANSWER if baseline.rule == CONTACT else baseline.rule,
            self.is_link,
            self.closed,
            self.histories[baseline.rule],
            candidates,
        )
        return pd.DataFrame(
            {"action": query_actions, "is_link": self.is_link, "higher": higher, "tied": tied}
        )


@kernel
def _accumulate_log_votes(receiver: np.ndarray, log_weight: np.ndarray, candidates: int) -> np.ndarray:
    """Return the receiver's log total after each vote. Growing new votes ranks as decaying old ones does."""
    total, after = np.full(candidates, -np.inf), np.empty(len(receiver))
    for vote in range(len(receiver)):
        total[receiver[vote]] = after[vote] = np.logaddexp(total[receiver[vote]], log_weight[vote])
    return after


@inline
def _update_tree(tree: np.ndarray, score_rank: int, change: int) -> None:
    while score_rank > 0:
        tree[score_rank] += change
        score_rank &= score_rank - 1


@inline
def _count_at_least(tree: np.ndarray, score_rank: int) -> int:
    count = 0
    while score_rank < len(tree):
        count += tree[score_rank]
        score_rank += score_rank & -score_rank
    return count


@kernel
def _rank_targets(
    queries: tuple[np.ndarray, ...],
    votes: tuple[np.ndarray, ...],
    rule: int,
    is_link: bool,
    closed: History,
    neighbors: History,
    candidates: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Count the candidates by score rank in a Fenwick tree, then correct for those that are closed or that
    `rule` scores. An action then costs its actor's neighbourhood, not the whole network.
    """
    query_actions, actors, targets, existing = queries
    receiver, received_at, after = votes
    second_hop = neighbors if is_link else closed
    higher, tied = np.zeros(len(query_actions), np.int64), np.zeros(len(query_actions), np.int64)
    tree, score_rank = np.zeros(len(after) + 1, np.int32), np.zeros(candidates, np.int64)
    score, adjusted = np.zeros(candidates), np.empty(candidates, np.int64)
    vote = 0
    for row in range(len(query_actions)):
        now, u, target = query_actions[row], actors[row], targets[row]
        while received_at[vote] < now:
            _update_tree(tree, score_rank[receiver[vote]], -1)
            _update_tree(tree, after[vote], 1)
            score_rank[receiver[vote]] = after[vote]
            vote += 1

        count = count_before(closed, u, now)
        for index in range(count):
            adjusted[index] = closed.neighbor[closed.offsets[u] + index]
        if is_link and u < existing[row]:
            adjusted[count] = u
            count += 1
        for index in range(count):
            score[adjusted[index]] = -np.inf
        for slot in range(
            neighbors.offsets[u], neighbors.offsets[u] + (count_before(neighbors, u, now) if rule else 0)
        ):
            w = neighbors.neighbor[slot]
            degree = 1 if rule == ANSWER else count_before(second_hop, w, now)
            # A common neighbour's degree includes the actor. Its rating count does not.
            weight = (
                neighbors.time[slot] + 1.0 if rule == ANSWER else 1 / np.log(max(degree + (not is_link), 2))
            )
            for step in range(degree):
                v = w if rule == ANSWER else second_hop.neighbor[second_hop.offsets[w] + step]
                if score[v] == 0:
                    adjusted[count] = v
                    count += 1
                # Under ANSWER, a later link replaces an earlier one from the same user.
                score[v] = weight if rule == ANSWER and score[v] >= 0 else score[v] + weight

        target_rank, target_score = score_rank[target], score[target]
        if target_score == 0:
            higher[row] = _count_at_least(tree, target_rank + 1)
            tied[row] = (_count_at_least(tree, target_rank) if target_rank else existing[row]) - higher[row]
        for index in range(count):
            v = adjusted[index]
            if target_score == 0:
                higher[row] -= score_rank[v] > target_rank
                tied[row] -= score_rank[v] == target_rank
            is_tied = abs(score[v] - target_score) < 1e-9  # Tolerates summation order.
            higher[row] += score_rank[v] > target_rank if is_tied else score[v] > target_score
            tied[row] += is_tied and score_rank[v] == target_rank
            score[v] = 0.0
    return higher, tied
