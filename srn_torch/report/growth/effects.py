"""The table of shares: its labels, its sentences, and its Markdown and LaTeX forms."""

import re
from collections.abc import Mapping
from functools import partial

import pandas as pd

from srn_torch.growth.causes.reciprocity import Reciprocity
from srn_torch.growth.model import GrowthModel

# A share includes similarity even where its cause is found, so no label names a cause.
DESCRIPTIVE_LABELS = {
    "transitivity": "friends of friends",
    "selection": "users with similar ratings",
    "social_influence": "items that a friend had rated",
    "correlational_influence": "items that similar users had rated",
    "popularity": "popularity, or causes outside the log",
}


def build_effect_table(
    shares: pd.DataFrame, causes: pd.DataFrame, labels: Mapping[str, str], is_reciprocal: bool = False
) -> pd.DataFrame:
    """Sort and label `shares`. Columns: kind, mechanism, label, share, low, high, check.

    `causes` comes from `check_causes`, and `labels` from `get_extra_labels`.
    """
    table = shares.rename(columns={"estimate": "share"}).reset_index()
    table.insert(2, "label", list(map(partial(_get_label, labels), table["kind"], table["mechanism"])))
    table["check"] = table["mechanism"].map(causes["verdict"]).fillna("")
    if is_reciprocal and "reciprocity" not in labels:
        is_mixed = (table["kind"] == "link") & (table["mechanism"] == "popularity")
        table.loc[is_mixed, "label"] = "popularity, reciprocity, or causes outside the log"
    return table.sort_values(["kind", "share"], ascending=[True, False], kind="stable", ignore_index=True)


def get_extra_labels(model: GrowthModel) -> dict[str, str]:
    """Return the labels of the mechanisms that are not in the paper."""
    votes = {
        e.name: e.name.replace("_", " ") + (f" ({e.meaning})" if e.meaning else "") for e in model.effects
    }
    meanings = model.get_mechanism_table()["meaning"]
    return meanings[meanings != ""].to_dict() | votes


def describe_shares(effects: pd.DataFrame, counts: Mapping[str, int], model: str) -> list[str]:
    """Return one sentence per action type. `counts` holds each type's number of scored actions."""
    sentences = []
    for kind, rows in effects.groupby("kind"):
        parts = [f"{share:.1%} to {label}" for share, label in zip(rows["share"], rows["label"], strict=True)]
        sentences.append(f"Of the {counts[kind]:,} {kind}s, the {model} model attributes {'; '.join(parts)}.")
    return sentences


def describe_reciprocity(reciprocity: Reciprocity, model: GrowthModel) -> str:
    """State the fraction of reciprocating links, and how `model` accounts for them."""
    text = (
        f"Reciprocity: {reciprocity.observed:.1%} of the links go to a user who had linked to the actor, "
        f"against {reciprocity.shuffled:.1%} with the targets shuffled."
    )
    if any(effect.name == "reciprocity" for effect in model.effects):
        return text
    return (
        f"{text} The {model.name} model has no such mechanism, so these links make up "
        f"{100 * reciprocity.as_popularity:.1f} points of its share of popularity. model=extended has one."
    )


def format_effects(effects: pd.DataFrame) -> pd.DataFrame:
    """Format the table as strings, with display headings."""
    intervals = zip(effects["low"], effects["high"], strict=True)
    return pd.DataFrame(
        {
            "Actions": effects["kind"] + "s",
            "Attributed to": effects["label"],
            "Share": effects["share"].map("{:.1%}".format),
            "95% interval": ["" if pd.isna(low) else f"{low:.1%} to {high:.1%}" for low, high in intervals],
            "Note": list(map(_describe_check, effects["mechanism"], effects["check"])),
        }
    )


def _describe_check(mechanism: str, verdict: str) -> str:
    return verdict and f"includes similarity; {mechanism.replace('_', ' ')}: {verdict}"


def to_markdown(table: pd.DataFrame) -> str:
    """Render a table of strings, escaping markup that may come from attribute names."""
    rows = [list(table.columns), *table.to_numpy().tolist()]
    escape = partial(re.sub, r"([\\|*_`<>\[\]$~&])", r"\\\1")
    lines = [f"| {' | '.join(escape(' '.join(cell.split())) for cell in row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * table.shape[1] + "|", *lines[1:], ""])


def to_latex(table: pd.DataFrame) -> str:
    """Render a table of strings. The result needs the LaTeX package booktabs."""
    # pandas does not escape these, and LaTeX's default font encoding misprints them.
    symbols = {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    return table.to_latex(index=False, escape=True).translate(str.maketrans(symbols))


def _get_label(labels: Mapping[str, str], action_type: str, name: str) -> str:
    if name == "new":
        return "new users" if action_type == "link" else "new items"
    return labels.get(name) or DESCRIPTIVE_LABELS[name]
