"""A run's TensorBoard events."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard import SummaryWriter

# Unlike the event files, these have the same names in every run.
PROJECTOR_FILES = ("projector_config.pbtxt", "00000")
_MAX_PROJECTED_USERS = 5000  # The projector runs in the browser.


class TensorBoardLogger(SummaryWriter):
    def log_scalars(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.add_scalar(tag, float(value), step)

    def log_charts(self, pngs: Mapping[str, bytes]) -> None:
        for name, png in pngs.items():
            self.add_image(f"figures/{name}", np.asarray(Image.open(io.BytesIO(png))), 0, dataformats="HWC")

    def log_hparams(self, settings: Mapping[str, Any], metrics: Mapping[str, float]) -> None:
        """Add the run's row to the HParams tab.

        `add_hparams` would declare the tab's columns, and TensorBoard would then show those of one run only.
        Undeclared columns are all the scalars beside the settings, so these get a directory of their own.
        """
        values = {
            key: value if isinstance(value, int | float) else str(value) for key, value in settings.items()
        }
        with TensorBoardLogger(Path(self.log_dir, "hparams")) as writer:
            writer.file_writer.add_summary(hparams_pb(values, trial_id=str(self.log_dir)))
            writer.log_scalars(0, metrics)

    def log_user_factors(self, ids: pd.Index, factors: np.ndarray) -> None:
        sample = np.sort(np.random.default_rng(0).permutation(len(ids))[:_MAX_PROJECTED_USERS])
        labels = [" ".join(str(label).split()) or "?" for label in ids[sample]]  # One label on each line.
        self.add_embedding(factors[sample], labels, tag="users")
