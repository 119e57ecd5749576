"""The sentences of `SignModel.reasons`: one template for each topic of `attribution`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from srn_torch.models.signs.attribution import BASELINE

_VERBS = {"out": "gave", "in": "got"}


@dataclass(frozen=True)
class ReasonCounts:
    """The values that the sentences quote. Only temporal models set `recent_period` and `format_duration`."""

    values: dict[str, np.ndarray]  # Name to [pairs].
    recent_period: str = ""
    format_duration: Callable[[float], str] = str


def build_reason_columns(
    attributions: Mapping[str, np.ndarray],
    counts: ReasonCounts,
    k: int,
    descriptions: Mapping[str, np.ndarray],
    target_name: str | None = None,
) -> dict[str, Any]:
    """Build `reason_1`, `size_1` and so on from each pair's `k` topics of largest absolute attribution.

    `descriptions` has each pair's sentence for the topics that have no template. `target_name` replaces the
    words "the target".
    """
    topics = [topic for topic in attributions if topic != BASELINE]
    table = np.column_stack([attributions[topic] for topic in topics])
    selected = _find_largest_columns(np.abs(table), k)
    # Each sentence is converted to Arrow once, and the columns are gathered from those by code.
    sentences, codes = list[str](), np.empty(selected.shape, np.int64)
    for index, topic in enumerate(topics):
        ranks, rows = np.nonzero(selected == index)
        if topic in descriptions:
            group, texts = pd.factorize(descriptions[topic][rows])
        else:
            group, texts = _format_sentences(topic, counts, rows, attributions[topic][rows])
        codes[ranks, rows] = group + len(sentences)
        sentences.extend(texts)
    distinct = pd.Index(sentences, dtype="str")
    if target_name:
        distinct = distinct.str.replace("the target", target_name)
    columns: dict[str, Any] = {}
    for rank, (topic_indices, sentence_codes) in enumerate(zip(selected, codes, strict=True), 1):
        columns[f"reason_{rank}"] = distinct.array.take(sentence_codes)
        columns[f"size_{rank}"] = table[np.arange(len(table)), topic_indices]
    return columns


def _find_largest_columns(magnitudes: np.ndarray, k: int) -> np.ndarray:
    """Return the indices [k, rows] of each row's largest `magnitudes`, which are overwritten.

    For a small `k`, repeated `argmax` is several times as fast as a stable sort, and breaks ties alike.
    """
    indices = np.empty((min(k, magnitudes.shape[1]), len(magnitudes)), np.intp)
    for largest in indices:
        magnitudes[np.arange(len(magnitudes)), magnitudes.argmax(1, out=largest)] = -1
    return indices


def _format_sentences(
    topic: str, counts: ReasonCounts, rows: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Group the `rows` that agree in all quoted values. Return each row's group and each group's sentence.

    The values that a template quotes are known only after it has run. Whenever it reads a new one, the groups
    are split by that value and formatting restarts.
    """
    group, group_keys = pd.factorize(np.sign(sizes), use_na_sentinel=False)[0], set[str]()
    while True:
        representatives, sentences, accessed = np.empty(group.max(initial=-1) + 1, int), [], set[str]()
        representatives[group] = np.arange(len(rows))
        for row, size in zip(rows[representatives].tolist(), sizes[representatives].tolist(), strict=True):
            sentences.append(_Formatter(counts, row, size, accessed).format(topic))
            if not accessed <= group_keys:
                break
        else:
            return group, sentences
        for name in accessed - group_keys:
            codes, values = pd.factorize(counts.values[name][rows], use_na_sentinel=False)
            group = pd.factorize(group * len(values) + codes)[0]
        group_keys |= accessed


@dataclass(slots=True)
class _Formatter:
    """Formats the sentences of one pair, and adds the name of each value that it reads to `accessed`."""

    counts: ReasonCounts
    row: int
    size: float
    accessed: set[str]

    def __getitem__(self, name: str) -> float:
        if name not in self.counts.values:
            return 0.0
        self.accessed.add(name)
        return float(self.counts.values[name].item(self.row))

    @property
    def direction(self) -> str:
        return "for" if self.size > 0 else "against" if self.size < 0 else "neither for nor against"

    def format(self, topic: str) -> str:
        end, _, aspect = topic.partition("_")
        if end not in ("source", "target"):
            return getattr(self, f"_format_{topic}")()
        if aspect.removesuffix("_recent") in _VERBS:
            return self._format_links(end, aspect)
        return getattr(self, f"_format_{aspect}")(end)

    def _format_links(self, end: str, aspect: str) -> str:
        side = aspect.removesuffix("_recent")
        period = f"in the last {self.counts.recent_period}" if aspect != side else "in all"
        counts = {sign: self[f"{end}_{aspect}_{sign}"] for sign in ("negative", "positive", "unsigned")}
        # A static model does not count the queried link.
        noun = "link" if self.counts.recent_period else "other link"
        sentence = f"the {end} {_VERBS[side]} {_format_link_counts(counts, noun)} {period}"
        if discounted := self[f"{end}_{side}_discounted"]:
            links = f"{_format_count(discounted, 'link')} that it {_VERBS[side]}"
            sentence += f" (discounted for low rater credibility: {links}{' at any time' * (aspect != side)})"
        return sentence

    def _format_activity(self, end: str) -> str:
        if not self[f"{end}_neighbours"]:
            is_discounted = self[f"{end}_in_discounted"] or self[f"{end}_out_discounted"]
            return (
                f"the {end} has only discounted links"
                if is_discounted
                else f"the {end} is new, with no link yet"
            )
        age, idle = (self.counts.format_duration(self[f"{end}_{name}"]) for name in ("age", "idle"))
        return f"the {end} had its first link {age} ago, and its latest {idle} ago"

    def _format_partners(self, end: str) -> str:
        if not (count := self[f"{end}_neighbours"]):
            return f"the {end} has no partner to be judged by"
        return (
            f"the {end} has {_format_count(count, 'partner')}, whose record speaks {self.direction} the link"
        )

    def _format_common_partners(self) -> str:
        bound = "at least " * bool(self["neighbours_truncated"] and self["common_neighbours"])
        sentence = f"the two have {bound}{_format_count(self['common_neighbours'], 'partner')} in common"
        trusted = {sign: self[f"triad_out_positive_in_{sign}"] for sign in ("negative", "positive")}
        if any(trusted.values()):
            links = _format_link_counts(trusted, "link")
            sentence += f", and those whom the source trusts gave the target {bound}{links}"
        return sentence

    def _format_reverse(self) -> str:
        return self._format_earlier_link("reverse", "the target", "the source")

    def _format_repeat(self) -> str:
        return self._format_earlier_link("repeat", "the source", "the target")

    def _format_earlier_link(self, link: str, sender: str, receiver: str) -> str:
        if not self[link]:
            return f"no earlier link from {sender} to {receiver} is known"
        sign = next(
            (f"a {sign}" for sign in ("negative", "positive") if self[f"{link}_{sign}"]), "an unsigned"
        )
        ago = f" {self.counts.format_duration(self[f'{link}_age'])} ago" if self.counts.recent_period else ""
        return f"{sender} gave {receiver} {sign} link{ago}"

    def _format_status(self) -> str:
        gap = self["status_gap"]
        return f"the target's status is {abs(gap):.2f} {'below' if gap < 0 else 'above'} the source's"

    def _format_ratings(self) -> str:
        bound = "at least " * bool(self["items_truncated"] and self["rating_overlap"])
        shared = f"the two rated {bound}{_format_count(self['rating_overlap'], 'item')} in common"
        return f"{shared}, and their ratings speak {self.direction} the link"

    def _format_prior_impression(self) -> str:
        return f"the factors of the two speak {self.direction} the link"

    def _format_network(self) -> str:
        return f"{self['network_negative_share']:.0%} of the whole network's recent links were negative"

    def _format_staleness(self) -> str:
        if np.isinf(self["staleness"]):
            return "no earlier link is known at all"
        return f"the latest link that the model knows is {self.counts.format_duration(self['staleness'])} old"


@lru_cache(maxsize=4096)
def _format_count(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}" if count else f"no {noun}"


def _format_link_counts(counts: Mapping[str, float], noun: str) -> str:
    """Such as "4 negative links and 1 positive link", or "no <noun>"."""
    *first, last = [_format_count(n, f"{sign} link") for sign, n in counts.items() if n] or [f"no {noun}"]
    return f"{', '.join(first)} and {last}" if first else last
