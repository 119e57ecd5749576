"""Report section on simple recommenders and sign rules, on the real network and on samples."""

import pandas as pd

from srn_torch.report.content import Section, Table

RECOMMENDERS = {
    "recall_popular": "most popular",
    "recall_friends": "friends' items",
    "recall_user_knn": "user kNN",
}
LABELS = {
    **{key: f"Recall@20 of {name}" for key, name in RECOMMENDERS.items()},
    "rmse_mean": "RMSE of the mean rating",
    "rmse_offsets": "RMSE with user and item offsets",
    "rmse_gain": "RMSE gain from the offsets",
    "negative_fraction": "fraction of negative links",
    **{f"triads_{count}_negative": f"fraction of triangles with {count} negative" for count in range(4)},
    "auc_reputation": "AUC of the target's earlier signs (reputation)",
    "auc_source": "AUC of the source's earlier signs",
    "auc_reverse_sign": "AUC of the reverse link's sign",
}


def build_benchmark_section(table: pd.DataFrame, name: str, sample_count: int) -> Section:
    """`table` is the result of `benchmark_model` for the model `name`."""
    method = (
        "These samples start from an empty network and have as many actions as the real log, so they contain "
        "no real data. Ratings are split 80/20 at random. Sign rules score each of the last 20% of the links "
        "from the earlier ones."
    )
    caption = f"The real network, and the mean and standard deviation of {sample_count} samples."
    rows = Table(caption, table.rename(index=LABELS).reset_index())
    return Section("Can a sample replace the real data?", [*describe_benchmarks(table, name), method, rows])


def describe_benchmarks(table: pd.DataFrame, name: str) -> list[str]:
    """Return one sentence each on recommenders, rating offsets and signs, where the real network has them."""
    defined, sentences = table.dropna(subset="sampled"), []

    def format_pair(key: str) -> str:
        return f"{table.loc[key, 'sampled']:.3f} against {table.loc[key, 'real']:.3f}"

    if keys := [key for key in RECOMMENDERS if key in defined.index]:
        scores = "; ".join(f"{RECOMMENDERS[key]} {format_pair(key)}" for key in keys)
        sentences.append(f"Recall@20 on samples of the {name} model, against the real data: {scores}.")
    if "rmse_gain" in defined.index:
        sentences.append(f"User and item offsets lower the RMSE by {format_pair('rmse_gain')}.")
    if "negative_fraction" in defined.index:
        keys = [key for key in ("negative_fraction", "auc_reputation") if key in defined.index]
        scores = "; ".join(f"{LABELS[key]} {format_pair(key)}" for key in keys)
        sentences.append(f"Signs in samples of the {name} model, against the real ones: {scores}.")
    elif "negative_fraction" in table.index:
        sentences.append(f"Samples of the {name} model have no signs. Those of model=latent do.")
    return sentences
