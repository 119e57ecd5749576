"""Report section on the attribute ratios."""

import pandas as pd

from srn_torch.report.content import Section, Table

MAX_SENTENCES = 12
ABLATION = "without_attributes"


def build_attribute_sections(ratios: pd.DataFrame, comparison: pd.DataFrame, name: str) -> list[Section]:
    """Report the `attribute_effects` of the variant `name` in `comparison`, if there are any."""
    if ratios.empty:
        return []
    caption = (
        "Each ratio with its 95% interval; 1 is no effect. A ratio is clear if it differs from 1 after "
        "Bonferroni correction. Like the shares, the ratios are associations and not causal effects."
    )
    sentences = describe_attributes(ratios) or ["No attribute has a clear effect on actors or their choices."]
    table = Table(caption, ratios.reset_index(drop=True))
    return [Section("Effects of the attributes", [*sentences, _describe_gain(comparison, name), table])]


def describe_attributes(ratios: pd.DataFrame) -> list[str]:
    """Return the sentences of the significant ratios, homophily first and then single categories."""
    clear = ratios[ratios["clear"]].sort_values("kind", key=lambda kind: kind != "", kind="stable")
    more = [f"The table has {len(clear) - MAX_SENTENCES} more clear ratios."] * (len(clear) > MAX_SENTENCES)
    return [*clear["sentence"][:MAX_SENTENCES], *more]


def _describe_gain(comparison: pd.DataFrame, name: str) -> str:
    gain = comparison.loc[name].astype(float) - comparison.loc[ABLATION].astype(float)
    text = f"The attributes {'lower' if gain['bic'] < 0 else 'raise'} the BIC by {abs(gain['bic']):,.0f}"
    if (held_out := gain.get("test_log_likelihood_per_action")) is not None:
        change = "raise" if held_out > 0 else "lower"
        text += f", and {change} the held-out likelihood by {abs(held_out):.3f} nats per action"
    return f"{text}. A lower BIC is better."
