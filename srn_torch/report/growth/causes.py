"""Report section on the verdicts of `check_causes`."""

import math

import pandas as pd

from srn_torch.growth.causes.check import is_share_overstated
from srn_torch.growth.causes.conformity import REFERENCE_SHARE
from srn_torch.report.content import Section, Table

_COUNTED_EVENTS = {
    "social_influence": "rated an item that a friend had rated",
    "transitivity": "linked to someone whom a friend had linked",
    "conformity": "gave an item the value that a friend gave it",
}
_SHARED_CHOICES = {
    "social_influence": "ratings are attributed to friends' items",
    "transitivity": "links are attributed to friends of friends",
}
_METHOD = (
    "Friends who are only similar choose alike both before and after they link, while influence can start "
    "only with the link. So the check compares the two sides of each link's time, controlling for popularity "
    "and for the growth of each user's list. Similarity that drifts also gives a rise, but the same one "
    "with time reversed. An effect is found where both z and the reversal z are over 3. The check cannot "
    "rule out an event, such as joining a club, that both makes two users link and changes what they choose."
)


def build_causes_section(causes: pd.DataFrame) -> Section:
    """`causes` is the table of `check_causes`."""
    rows = causes.drop(columns="note").rename(index=_to_label, columns=_to_label).reset_index()
    caption = (
        "The expected ratio is what the check would show if the model's share were causal. The adjusted "
        "share removes the similarity that classes of users and items capture, and keeps any finer one."
    )
    table = Table(caption, rows)
    return Section("Influence, or only similarity?", [*describe_verdicts(causes), _METHOD, table])


def describe_verdicts(causes: pd.DataFrame) -> list[str]:
    """Return one paragraph per effect, which starts with its verdict."""
    is_overstated = is_share_overstated(causes).to_dict()
    return [_describe_verdict(str(effect), row, is_overstated[effect]) for effect, row in causes.iterrows()]


def _describe_verdict(effect: str, row: pd.Series, is_overstated: bool) -> str:
    opening = f"{_to_label(effect).capitalize()}: {row['verdict']}"
    if row["verdict"] == "untestable":
        return f"{opening}, because {row['note']}."
    if math.isfinite(row["adjusted_share"]):
        opening += (
            f". Adjusted for latent classes, {row['adjusted_share']:.1%} of the {_SHARED_CHOICES[effect]} "
            f"({row['model_share']:.1%} unadjusted)"
        )
    reason = f"{row['note'][0].upper()}{row['note'][1:]}."
    if not math.isfinite(row["low"]):  # One side of the links has no match.
        return f"{opening}. {reason}"
    reversal = f"; {row['reversed_ratio']:.2f} with time reversed" * math.isfinite(row["reversed_ratio"])
    measured = (
        f"Users {_COUNTED_EVENTS[effect]} {row['ratio']:.2f} times as often after they linked to that friend "
        f"as before (95% interval {row['low']:.2f} to {row['high']:.2f}; z = {row['z']:.1f}{reversal})."
    )
    premise = f"the unadjusted share of {row['model_share']:.1%} were causal"
    if effect == "conformity":
        premise, is_overstated = f"{REFERENCE_SHARE:.0%} of the ratings of friends' items were copied", False
    expected = f"If {premise}, the ratio would be about {row['expected_ratio']:.2f}"
    if row["verdict"] != "found":
        return f"{opening}. {measured} {expected}. {reason}"
    return (
        f"{opening}. {measured} {reason} {expected}{', so much of that share is similarity' * is_overstated}."
    )


def _to_label(key: str) -> str:
    return key.replace("_", " ")
