"""Each mechanism's share of a log, overall and over time."""

import numpy as np
import pandas as pd

from srn_torch.growth.causes.check import get_closing_columns
from srn_torch.growth.fitting.study import GrowthStudy
from srn_torch.metrics import Z95

MAX_BINS, STRATA = 20, 30
MIN_BIN_SIZE = 30  # The mean number of actions per bin that the mechanism accounts for.


def compute_mean_shares(study: GrowthStudy, attribution: pd.DataFrame) -> pd.DataFrame:
    """Return the study's `share_intervals` for the mechanisms that can choose a target or item in its log."""
    is_link = study.log.is_link
    unavailable = ["selection"] if is_link.all() else [] if is_link.any() else ["social_influence"]
    shares = study.share_intervals(attribution)
    return shares[shares.index.isin(set(study.model.mechanisms) - set(unavailable), level="mechanism")]


def compute_shares_over_time(study: GrowthStudy, attribution: pd.DataFrame) -> pd.DataFrame:
    """Return each mechanism's share per time bin, `raw` and `adjusted` for the growth of the pools.

    The adjusted share is the overall share plus the bin's mean residual within strata of the expected share.
    A stationary process has 95% of them between `steady_low` and `steady_high`.
    """
    names = [name for name in study.model.mechanisms if name not in ("new", "popularity")]
    observed, expected = attribution[names].copy(), study.attribution(expected=True)[names]
    observed["transitivity"] += attribution[get_closing_columns(study.model)].sum(axis=1)
    columns = ["time", "raw", "adjusted", "steady_low", "steady_high"]
    rows = [
        (kind, name, *point)
        for kind, index in attribution.groupby("kind", observed=True).indices.items()
        for name in names
        if expected[name].iloc[index].sum() >= MIN_BIN_SIZE <= observed[name].iloc[index].sum()
        for point in _adjust_shares(
            *(part.iloc[index] for part in (attribution["time"], observed[name], expected[name]))
        )
    ]
    return pd.DataFrame(rows, columns=["kind", "mechanism", *columns])


def _adjust_shares(time: pd.Series, observed: pd.Series, expected: pd.Series) -> np.ndarray:
    # The model may be misspecified, so `expected` is used only to stratify the actions.
    strata = np.searchsorted(np.quantile(expected, np.linspace(0, 1, STRATA + 1)), expected)
    excess = observed - observed.groupby(strata).transform("mean")
    count = min(int(observed.sum() // MIN_BIN_SIZE), MAX_BINS)
    bins = np.searchsorted(np.quantile(time, np.arange(count) / count, method="lower"), time, side="right")
    times, raw, excesses = (part.groupby(bins) for part in (time, observed, excess))
    overall, margin = observed.mean(), Z95 * excesses.sem(ddof=0)
    return np.c_[times.mean(), raw.mean(), overall + excesses.mean(), overall - margin, overall + margin]
