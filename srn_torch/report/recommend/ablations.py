"""What each input adds, from fits of the same model without it."""

import pandas as pd

from srn_torch.evaluation.recommend.baselines import ATTRIBUTES_BASELINE, FRIENDS_BASELINE
from srn_torch.evaluation.recommend.estimates import ACTIVITY_GROUPS, Comparison
from srn_torch.models.recommend.base import ItemRecommender
from srn_torch.report.content import Section, Table
from srn_torch.report.recommend.accuracy import compute_significant_gain, format_gain, get_metric_label

# The names of the variants in a `Comparison`.
WITHOUT_LINKS = "the same without links"
WITHOUT_ATTRIBUTES = "the same without attributes"
WITH_UNDATED_LINKS = "the same with undated links (may leak)"
BASELINES_USING = {"links": FRIENDS_BASELINE, "attributes": ATTRIBUTES_BASELINE}
NO_HOMOPHILY = (
    "Linked users are no more alike in their ratings than chance would make them. If you expect them to be, "
    "check that the links and the ratings use the same user ids."
)


def describe_undated_links(comparison: Comparison) -> str:
    value = comparison.estimate(WITH_UNDATED_LINKS).value
    return (
        "Links without a comparable time may be later than the held-out ratings, so the tested model was "
        f"trained without them. With them, {get_metric_label(comparison)} is {value:.4f}, which may include "
        "information from the future. The saved model uses them."
    )


def build_links_section(comparison: Comparison | None, link_count: int, homophily: bool | None) -> Section:
    """`homophily` is whether linked users are more alike than chance, or None if it was not tested."""
    title = "How much the links helped"
    if not link_count:
        return Section(title, ["The network has no links."])
    blocks: list[str | Table] = [NO_HOMOPHILY] if homophily is False else []
    if comparison is None:
        return Section(title, [*blocks, "Too few ratings were held out to measure what the links add."])
    if WITH_UNDATED_LINKS in comparison.totals:
        return Section(title, [*blocks, describe_undated_links(comparison)])
    if WITHOUT_LINKS not in comparison.totals:
        return Section(title, [*blocks, f"The model gives its {link_count:,} links no weight."])
    # The standard error over users omits the variance between fits, so homophily is required as well.
    return Section(
        title, [*blocks, *_compare_variant(comparison, WITHOUT_LINKS, "links", homophily is not False)]
    )


def build_attributes_section(comparison: Comparison | None, model: ItemRecommender, protocol: str) -> Section:
    title, used = "What the attributes add", model.informative_columns
    if not model.uses_attributes:
        return Section(
            title, [f"model={model.settings.name} ranks by factors alone, and ignores attributes."]
        )
    if not used:
        return Section(
            title, ["The attributes add nothing: no column predicts the ratings better than chance."]
        )
    blocks: list[str | Table] = [f"The model uses these columns: {', '.join(used)}."]
    columns = model.item_attributes.columns + model.user_attributes.columns
    if unused := [name for name in columns if name not in used]:
        blocks.append(f"These add nothing beyond chance, and are left out: {', '.join(unused)}.")
    if comparison is not None:
        blocks += _compare_variant(comparison, WITHOUT_ATTRIBUTES, "attributes")
        blocks.append(
            "Attributes are taken to be known before the held-out ratings. A column that was computed from "
            "ratings, such as an average or a count, leaks them."
        )
    if protocol != "cold_items":
        blocks.append("To measure the cold start of items, run again with split.protocol=cold_items.")
    return Section(title, blocks)


def _compare_variant(
    comparison: Comparison, variant: str, noun: str, may_claim: bool = True
) -> list[str | Table]:
    """Describe the model's gain over `variant`, which lacks the input `noun`, by activity group."""
    model, label, rows, findings = comparison.model_name, get_metric_label(comparison), [], []
    for group in filter(comparison.has_enough_data, (None, *ACTIVITY_GROUPS)):
        values = [comparison.estimate(name, group=group).value for name in (model, variant)]
        gain = comparison.estimate_gain(model, variant, group)
        rows.append([group or "all users", *values, gain.value, *gain.compute_interval()])
        if may_claim and (finding := _describe_gain(comparison, variant, noun, group)):
            findings.append(finding)
    table = pd.DataFrame(rows, columns=["training had", f"with {noun}", "without", "gain", "from", "to"])
    caption = f"{label} beside a fit without the {noun}, and the gain's 95% interval."
    return [" ".join(findings) or f"The {noun} make no significant difference.", Table(caption, table)]


def _describe_gain(comparison: Comparison, variant: str, noun: str, group: str | None) -> str | None:
    """State a significant gain. The input gets no credit for what a baseline reaches without it."""
    if not (relative := compute_significant_gain(comparison, variant, group)):
        return None
    others = [name for name in comparison.baselines if name != BASELINES_USING[noun]]
    best = max([variant, *others], key=lambda name: comparison.estimate_gain(name, variant, group).value)
    reference = "without"
    if relative > 0 and best != variant:
        relative = compute_significant_gain(comparison, best, group)
        reference = f"with '{best}', which beats the fit without them"
        if not relative or relative < 0:
            return None
    users = "all users" if group is None else f"users with {group}"
    label = get_metric_label(comparison)
    return f"For {users}, {label} is {format_gain(relative)} with the {noun} than {reference}."
