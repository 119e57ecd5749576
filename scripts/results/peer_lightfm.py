"""Fit LightFM for `cold_items.py`, in its own interpreter: it does not build on current Python.

Usage: peer_lightfm.py DIRECTORY EPOCHS. It reads likes.npz and values.npz, and writes embeddings.npz.
"""

import sys
from pathlib import Path

import numpy as np
from lightfm import LightFM
from scipy import sparse

if __name__ == "__main__":
    directory, epochs = Path(sys.argv[1]), int(sys.argv[2])
    likes, values = (
        sparse.csr_matrix(sparse.load_npz(directory / f"{name}.npz")) for name in ("likes", "values")
    )
    rated = np.flatnonzero(likes.getnnz(0))  # Cold items must not be sampled as negatives.
    model = LightFM(no_components=32, loss="warp", random_state=0)
    model.fit(likes[:, rated], item_features=values[rated], epochs=epochs)
    biases, items = model.get_item_representations(values)
    users = np.pad(model.user_embeddings, ((0, 0), (0, 1)), constant_values=1)
    np.savez(directory / "embeddings.npz", users=users, items=np.column_stack([items, biases]))
