"""The base class of fitted BRI models, with the queries that all tasks share."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from srn_torch.data.history import find_stored_links
from srn_torch.data.io.formats.sources import Source
from srn_torch.data.network import Network
from srn_torch.errors import UserError
from srn_torch.models import weights
from srn_torch.models.updates import UpdatableModel
from srn_torch.nn.bri import BRI
from srn_torch.nn.heads import StatusHead

logger = logging.getLogger(__name__)

_PREDICTION_METHODS = {"signs": "predict_signs", "ratings": "predict_ratings", "ranking": "recommend"}


class BRIModel(UpdatableModel):
    """The base class of `SignModel`, `RatingModel` and `Recommender`.

    Results keep the order of the query. An unknown id gets the model's prior, and `known` is false in its
    row. All methods are thread-safe: `update` and `remove` are transactions, and the others see the state
    from before or after each one.

    Attributes:
        settings: The settings that were used, including those that the hyperparameter search chose.
        summary: Metrics from training, such as `validation/rmse`.
        module: The `BRI` module, or None if the model has no factors.
    """

    def forward(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Call the task's prediction method: `predict_signs`, `predict_ratings` or `recommend`."""
        return getattr(self, _PREDICTION_METHODS[self.task])(*args, **kwargs)

    def evaluate(self, links: Source | None = None, ratings: Source | None = None) -> dict[str, float]:
        """Measure the current predictions against labelled rows. The model is not changed.

        Args:
            links: Signed links for a sign model, in the format that `update` takes.
            ratings: Ratings or likes for a rating or ranking model, likewise.

        Returns:
            The task's test metrics, such as `auc`, `rmse` or `ndcg@10`.

        Raises:
            UserError: The table that the task predicts is missing or malformed.
        """
        table_name, table = ("links", links) if self.task == "signs" else ("ratings", ratings)
        if table is None:
            raise UserError(f"A model of {self.task} is evaluated on {table_name}. Give {table_name}=.")
        rows = self.read_batch(links=links, ratings=ratings).network
        unseen = self.select_unseen_rows(rows)
        if seen_count := len(getattr(rows, f"coded_{table_name}")) - len(
            getattr(unseen, f"coded_{table_name}")
        ):
            logger.warning(
                "The model already has %s of these %s, so the metrics are not those of new rows. Evaluate a "
                "batch before you update with it.",
                *(f"{seen_count:,}", table_name),
            )
        return self.evaluate_on(rows)

    def evaluate_on(self, network: Network) -> dict[str, float]:
        """As `evaluate`, for the rows of a `network` that has already been read."""
        return {name: float(value) for name, value in self._evaluate(network).items()}

    def count_rows(self) -> dict[str, int]:
        """Return the numbers of stored users, items, links and ratings."""
        link_count = len(self._get_links() or ()) // (2 if self.input_format.is_undirected else 1)
        return {
            "users": len(self.users),
            "items": len(self.items),
            "links": link_count,
            "ratings": self.rated.nnz,
        }

    def select_unseen_rows(self, network: Network) -> Network:
        """Return `network` without the labelled rows that the model already has."""
        rows = self._recode_rows(network)
        links, ratings = rows.coded_links, rows.coded_ratings
        is_rated = self.rated.pad_rows(len(rows.users)).contains(ratings.user, ratings.item)
        is_stored = find_stored_links(self._get_links(), links)
        links, ratings = network.coded_links.take(~is_stored), network.coded_ratings.take(~is_rated)
        return replace(network, coded_links=links, coded_ratings=ratings)

    @property
    def has_status(self) -> bool:
        """Whether `status` is available."""
        return self.module is not None and isinstance(self.module.head, StatusHead)

    @torch.no_grad()
    def status(self) -> pd.DataFrame:
        """Return every user's status. Positive links tend to point to a user with a higher one.

        Returns:
            The columns user, status and known.

        Raises:
            UserError: The model has no status head.
        """
        if self.module is None or not isinstance(self.module.head, StatusHead):
            raise UserError("This model has no status. Train one with model=bri_status, on directed links.")
        status = self.module.head.status(self.module.user_factors).cpu().double().numpy()
        return pd.DataFrame({"user": self.users.ids, "status": status, "known": self.known_users})

    def user_factors(self) -> tuple[pd.Index, np.ndarray] | None:
        """Return the factors of the known users.

        Returns:
            Their ids and a [users, dimensions] array, or None if the model has no factors.
        """
        if self.module is None:
            return None
        factors = self.module.user_factors.detach().cpu().numpy()
        return self.users.ids[self.known_users], factors[self.known_users]

    def copy_factors(self, module: BRI, network: Network) -> None:
        """Copy this model's weights, matched by id, into a `module` that will be trained on `network`."""
        if self.module is not None:
            user_codes = self._encode_users(network.users.ids)
            weights.copy_weights(self.module, module, user_codes, self._encode_items(network.items.ids))

    def extra_repr(self) -> str:
        return f"{self.settings.name} for {self.task}, {len(self.users):,} users, {len(self.items):,} items"

    def _evaluate(self, rows: Network) -> dict[str, float]:
        """Compute the task's test metrics on `rows`, which have their own vocabularies."""
        raise NotImplementedError
