"""Tables of chosen hyperparameters, and previews of output files."""

from dataclasses import asdict

import pandas as pd

from srn_torch.report.content import Section, Table
from srn_torch.training.settings import BRISettings

PREVIEW_ROWS = 20


def build_hyperparameter_section(given: BRISettings, chosen: BRISettings) -> Section:
    tuned = {key: value for key, value in asdict(chosen).items() if value != getattr(given, key)}
    rows = pd.DataFrame({"key": [f"model.{key}" for key in tuned], "value": list(map(str, tuned.values()))})
    caption = "Chosen from the task and the data. To fix one, give it as a key."
    return Section("The settings that were left open", [Table(caption, rows)])


def build_preview_section(file_name: str, table: pd.DataFrame) -> Section:
    id_columns = [name for name in ("source", "target", "user", "item") if name in table]
    preview = table.head(PREVIEW_ROWS).astype(dict.fromkeys(id_columns, str))
    return Section(file_name, [Table(f"The first {len(preview)} of {len(table):,} rows.", preview)])
