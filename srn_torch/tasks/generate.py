"""`task=generate`: sample networks from a growth model, from nothing or continuing the given data."""

import pandas as pd

from srn_torch.callback import Callback
from srn_torch.data.datasets.loading import load_network
from srn_torch.data.settings import DataSettings
from srn_torch.errors import UserError
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.criteria.structure import compute_reciprocity
from srn_torch.report.content import Section, Table
from srn_torch.tasks.configs.growth import GenerateConfig
from srn_torch.tasks.growth_inputs import load_checkpoint
from srn_torch.tasks.outcome import Outcome


def run(config: GenerateConfig, callback: Callback) -> Outcome:
    model = load_checkpoint(config)
    if (config.actions is None) == (config.days is None):
        raise UserError("Say how much to generate with one of actions= and days=, such as actions=100000.")
    initial = None
    if config.data != DataSettings():
        initial = model.action_log(load_network(config.data), start=config.start, seed=config.seed)

    count = config.samples
    logs = model.sample_logs(
        count, config.actions, days=config.days, seed=config.seed, initial=initial, callback=callback
    )
    tables: dict[str, pd.DataFrame] = {}
    sizes = []
    for number, log in enumerate(logs, 1):
        directory = "" if count == 1 else f"sample_{number}/"
        network = log.to_network(log.start)
        links = network.links if network.coded_links.sign.any() else network.links.drop(columns="sign")
        outputs = {"links.csv": links, "ratings.csv": network.ratings}
        for node_type, attributes in (("user", network.user_attributes), ("item", network.item_attributes)):
            if attributes is not None:
                outputs[f"{node_type}_attributes.csv"] = attributes.rename_axis(node_type).reset_index(
                    allow_duplicates=True
                )
        tables |= {directory + name: table for name, table in outputs.items() if len(table)}
        sizes.append(_count_additions(log))

    summary = pd.DataFrame(sizes, index=pd.RangeIndex(1, count + 1, name="sample"))
    origin = (
        "starts from nothing" if initial is None else "continues the given data, and holds new actions only"
    )
    text = (
        f"These networks are synthetic, sampled from the {model.name} growth model. Each {origin}. "
        "A table that would be empty is not written."
    )
    rows = summary.reset_index().rename(columns=lambda name: name.replace("_", " "))
    return Outcome(
        metrics=summary.mean().add_prefix("sample/").to_dict(),
        tables=tables,
        sections=[Section("Sampled networks", [text, Table("What each sample adds.", rows)])],
    )


def _count_additions(log: ActionLog) -> dict[str, float]:
    is_link = log.is_link[log.start :]
    return {
        "actions": len(is_link),
        "links": is_link.sum(),
        "ratings": (~is_link).sum(),
        "new_users": len(log.users) - log.count_users_before()[log.start],
        "new_items": len(log.items) - log.count_items_before()[log.start],
        "answered_links": compute_reciprocity(log),
    }
