"""The fitted sign model."""

import logging
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from srn_torch import metrics
from srn_torch.checkpoint.schema import State, read_value
from srn_torch.data.deduplicate import settle
from srn_torch.data.history import (
    append_rows,
    deserialize_history,
    extract_history,
    filter_history,
    serialize_history,
)
from srn_torch.data.network import Links, Network
from srn_torch.data.queries import parse_link_features, parse_pair_table, validate_k
from srn_torch.data.removal import Removal
from srn_torch.data.vocabulary import UNKNOWN
from srn_torch.errors import UserError, format_setting
from srn_torch.features.signs.columns import ColumnData, ColumnEncoder, assign_user_folds
from srn_torch.models.base import BRIModel
from srn_torch.models.recommend.rating.predictor import RatingPredictor
from srn_torch.models.recommend.rating.ranker import build_list_server
from srn_torch.models.recommend.server import ListServer
from srn_torch.models.signs.reasons import ReasonCounts, build_reason_columns
from srn_torch.models.signs.rule import (
    ExplainableScorer,
    Scorer,
    SignPrediction,
    SignRule,
    TieTerms,
    compute_factor_parts,
)
from srn_torch.models.signs.settings import SignSettings
from srn_torch.nn.bri import BRI
from srn_torch.training.settings import BRISettings

logger = logging.getLogger(__name__)

_STANDARD_PARTS = ("prior_impression", "behavioural_agreement", "status", "local_evidence", "offsets")


class SignQuery(NamedTuple):
    """Parsed pairs. `context` holds further keyword arguments for the scorer, with a value for each pair."""

    table: pd.DataFrame
    source: np.ndarray
    target: np.ndarray
    context: dict[str, Any]
    column_data: ColumnData | None = None

    @property
    def known(self) -> np.ndarray:
        return (self.source >= 0) & (self.target >= 0)


class SignModel(BRIModel):
    """Predicts whether a link is positive or negative. `task=signs` and `srn.fit` return it.

    The factor models and the baselines are instances of this class. `bri_evidence` is a `StaticSignModel`
    or, on a dated log, a `TemporalSignModel`.
    """

    task = "signs"
    settings_class = SignSettings
    settings: SignSettings
    has_risk: ClassVar[bool] = False

    def __init__(self, *, sign_rule: SignRule, history: Network | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sign_rule = sign_rule.eval()
        self.history = history  # The rows that `recommend` reads, if the factors were fitted to ratings.
        self.ranks_by_prediction = False  # Whether `recommend` ranks by the factors alone.

    @classmethod
    def from_network(cls, network: Network, module: BRI | None, settings: BRISettings, **kwargs: Any) -> Self:
        has_item_factors = module is not None and module.shape[1]
        history = extract_history(settle(network, quiet=True)) if has_item_factors else None
        return super().from_network(network, module, settings, history=history, **kwargs)

    def predict_signs(self, pairs: Any) -> pd.DataFrame:
        """Predict the sign of each pair.

        Args:
            pairs: A DataFrame or a dict with the columns source and target, or a list of such tuples. They
                need not be linked. A `sign` column is kept as `given_sign`. A temporal model predicts a row
                with a `time` from strictly earlier rows, and any other row as of now. That column may also
                have the name that it had in the fit, or a common one such as `date`. If the model uses
                link features, `pairs` needs their columns.

        Returns:
            `pairs` with the columns score, probability (of a positive sign), sign and known.

        Raises:
            UserError: `pairs` is malformed.
        """
        query = self._parse_query(pairs)
        result, table = self.predict_codes(query.source, query.target, **query.context), query.table
        if "sign" in table and "given_sign" not in table:
            table = table.rename(columns={"sign": "given_sign"})
        return append_columns(
            table, score=result.score, probability=result.probability, sign=result.sign, known=query.known
        )

    def explain(self, pairs: Any) -> pd.DataFrame:
        """Decompose each pair's score into the terms of the model.

        Args:
            pairs: As for `predict_signs`.

        Returns:
            `pairs` with a column for each term, their sum as score, and known.

        Raises:
            UserError: `pairs` is malformed.
        """
        query = self._parse_query(pairs)
        result = self.predict_codes(query.source, query.target, **query.context)
        parts = dict.fromkeys(_STANDARD_PARTS, 0.0) | result.parts
        return append_columns(query.table, **parts, score=result.score, known=query.known)

    @property
    def encoder(self) -> ColumnEncoder:
        """The link features and attributes that the model uses."""
        return (self.sign_rule.scorer or Scorer).encoder

    @property
    def has_reasons(self) -> bool:
        """Whether `reasons` is available."""
        return isinstance(self.sign_rule.scorer, ExplainableScorer)

    def reasons(self, pairs: Any, k: int = 3) -> pd.DataFrame:
        """Describe in sentences the groups of features that move each pair's score most.

        Args:
            pairs: As for `predict_signs`.
            k: The number of reasons for each pair.

        Returns:
            `pairs` with reason_1, size_1 and so on, strongest first, then rest, score, probability and known.
            A size is the change in score from that of an average pair, and is below 0 if it favours a
            negative sign. The sizes and `rest` sum to the score. A model that weights raters by credibility
            adds `discounted`, the number of the target's received links that it ignores.

        Raises:
            UserError: The model has no local features, or an argument is malformed.
        """
        self._require_local_features()
        k, query = validate_k(k), self._parse_query(pairs)
        counts = self._compute_counts(query)
        result = self.predict_codes(
            query.source, query.target, by_topic=True, counts=counts.values, **query.context
        )
        descriptions = {} if query.column_data is None else self.encoder.describe(query.column_data)
        columns = build_reason_columns(result.parts, counts, k, descriptions)
        rest = result.score - sum(column for name, column in columns.items() if name.startswith("size"))
        if "target_in_discounted" in counts.values:
            columns["discounted"] = counts.values["target_in_discounted"].astype(int)
        return append_columns(
            query.table,
            **columns,
            rest=rest,
            score=result.score,
            probability=result.probability,
            known=query.known,
        )

    def compute_features(self, pairs: Any) -> pd.DataFrame:
        """Compute the inputs of the model's head, for use in a model of your own.

        No feature of a static model counts the pair's own link, so the rows of training links are safe to
        train on. For a temporal model, pass each link's `time` to get the same guarantee.

        Args:
            pairs: As for `predict_signs`.

        Returns:
            A float32 column for each feature, before standardisation, with the index of `pairs`.

        Raises:
            UserError: The model has no local features, or `pairs` is malformed.
        """
        self._require_local_features()
        query, scorer = self._parse_query(pairs), cast(ExplainableScorer, self.sign_rule.scorer)
        factor_parts = compute_factor_parts(self._tie_terms, query.source, query.target)
        return pd.DataFrame(
            scorer.compute_inputs(query.source, query.target, factor_parts, **query.context),
            query.table.index,
        )

    def risk(self, users: Any = None, time: Any = None) -> pd.DataFrame:
        """Raise a `UserError`: only a `TemporalSignModel` estimates risk."""
        raise UserError(
            "risk needs a temporal model. Train model=bri_evidence with "
            f"{format_setting('split.protocol')}=time, on links that all have a time and include both signs."
        )

    def predict_codes(self, source: np.ndarray, target: np.ndarray, **context: Any) -> SignPrediction:
        """As `predict_signs`, for arrays of user codes in which an unknown user is -1."""
        return self.sign_rule(source, target, self._tie_terms, **context)

    def predict_links(self, links: Links, **context: Any) -> SignPrediction:
        """As `predict_codes`, with the attributes and link features of `links`, whose codes may be -1."""
        if self.encoder:
            context["columns"] = self.encoder.transform(self._get_column_data(links))
        source, target = (
            np.where(self.known_users[end], end, UNKNOWN) for end in (links.source, links.target)
        )
        return self.predict_codes(source, target, **context)

    def predict_training_signs(self, network: Network) -> tuple[Network, pd.DataFrame]:
        """Return the links of the training `network` as the model stores them, and a table of their signs."""
        network = settle(network, quiet=True)
        return network, self._build_sign_table(network, ["source", "target"])

    def predict_ratings(self, pairs: Any) -> pd.DataFrame:
        """As `RatingModel.predict_ratings`, from the factors that were trained together with the signs."""
        return self._rating_predictor.predict_pairs(pairs)

    def recommend(self, users: Any = None, k: int = 10, **options: Any) -> pd.DataFrame:
        """As `RatingModel.recommend`, which documents `users`, `k` and the `options`."""
        return self._list_server.recommend(users, k, **options)

    def to_state(self) -> State:
        state = {
            "sign_rule": self.sign_rule.to_state(),
            "history": serialize_history(self.history),
            "ranks_by_prediction": self.ranks_by_prediction,
        }
        return super().to_state() | state

    @classmethod
    def from_state(cls, state: State, module: BRI | None = None, **kwargs: Any) -> Self:
        model = super().from_state(state, module, sign_rule=SignRule(), **kwargs)
        model.sign_rule = SignRule.from_state(state["sign_rule"], (len(model.users), len(model.items))).eval()
        model.history = deserialize_history(state["history"], model.users, model.items)
        model.ranks_by_prediction = read_value(state, "ranks_by_prediction", bool)
        if model.encoder:  # Raises if a feature refers to a missing attribute.
            model._parse_query(pd.DataFrame(columns=["source", "target", *model.encoder.link_feature_types]))
        return model

    @property
    def _tie_terms(self) -> TieTerms | None:
        return None if self.module is None else self.module.compute_tie_terms

    @cached_property
    def _user_folds(self) -> np.ndarray:
        return assign_user_folds(self.users)

    @cached_property
    def _rating_predictor(self) -> RatingPredictor:
        return RatingPredictor(self, self.history)

    @cached_property
    def _list_server(self) -> ListServer:
        return build_list_server(self, self.history, self.ranks_by_prediction)

    def _build_sign_table(self, network: Network, columns: list[str], **context: Any) -> pd.DataFrame:
        """Where `given` is true the sign is the label, whatever the score."""
        links = network.coded_links
        result = self.predict_links(links, **context)
        sign, given = np.where(links.sign, links.sign, result.sign), links.sign != 0
        table = network.links[columns]
        return table.assign(sign=sign, given=given, score=result.score, probability=result.probability)

    def _parse_query(self, pairs: Any) -> SignQuery:
        table, sources, targets = parse_pair_table(pairs, ("source", "target"))
        query = SignQuery(table, self._encode_users(sources), self._encode_users(targets), {})
        query = self._apply_query_times(query)
        if not self.encoder:
            return query
        features = parse_link_features(table, self.encoder.link_feature_types)
        source, target = self.users.encode(sources), self.users.encode(targets)
        data = self._get_column_data(Links(source, target, np.zeros(len(table), np.int8), features=features))
        return query._replace(
            context=query.context | {"columns": self.encoder.transform(data)}, column_data=data
        )

    def _get_column_data(self, links: Links) -> ColumnData:
        tables = links.features, self.user_attributes, self.item_attributes
        return ColumnData(links.source, links.target, self._user_folds, *tables)

    def _require_local_features(self) -> None:
        if not self.has_reasons:
            raise UserError(
                f"model={self.settings.name} has no local evidence. Use explain, or train model=bri_evidence."
            )

    def _apply_query_times(self, query: SignQuery) -> SignQuery:
        if "time" in query.table and query.table["time"].notna().any():
            logger.warning(
                "This model is not temporal, so it ignores the time column and uses all its links."
            )
        return query

    def _compute_counts(self, query: SignQuery) -> ReasonCounts:
        scorer: Any = self.sign_rule.scorer
        counts = scorer.compute_reason_counts(query.source, query.target, **query.context)
        if self.has_status and "status_gap" not in counts.values:
            status = np.append(self.status()["status"], 0.0)
            counts.values["status_gap"] = status[query.target] - status[query.source]
        return counts

    def _add_rows(self, rows: Network) -> None:
        if len(rows.coded_ratings) and self.history is None and self.input_format.schema.feedback is None:
            raise UserError(
                "This model was fitted without ratings, so it cannot use any. Omit them, or refit."
            )
        super()._add_rows(rows)
        if self.history is not None:
            self.history = append_rows(self.history, settle(rows, quiet=True))
        if self.sign_rule.scorer is not None:
            self.sign_rule.scorer.add_rows(rows, self.scale)
        else:
            logger.warning(
                "model=%s predicts from its factors alone, so the new rows change no sign until it is "
                "fitted again. model=bri_evidence uses them at once.",
                self.settings.name,
            )

    def _remove_rows(self, removal: Removal) -> None:
        self.history = self.history and filter_history(self.history, removal, self.users, self.items)
        if self.sign_rule.scorer is not None:
            self.sign_rule.scorer.remove_rows(removal)

    def _get_links(self) -> Links | None:
        links = None if self.sign_rule.scorer is None else self.sign_rule.scorer.get_links()
        return super()._get_links() if links is None else links

    def _predict_labelled(self, links: Links) -> SignPrediction:
        """Predict the `links` that `evaluate` scores."""
        return self.predict_links(links)

    def _evaluate(self, rows: Network) -> dict[str, float]:
        links = rows.coded_links
        links = links.take((links.sign != 0) & (links.source != links.target))
        if not len(links):
            raise UserError("evaluate needs links with a sign, and these links have none.")
        codes = self.users.encode(rows.users.ids)
        result = self._predict_labelled(
            replace(links, source=codes[links.source], target=codes[links.target])
        )
        columns = links.sign, result.score, result.probability, result.sign
        values = metrics.compute_sign_point_metrics(*columns)
        values["negative_share"] = (links.sign < 0).mean()
        if self.sign_rule.calibration is not None:
            values["predicted_negative_share"] = 1 - result.probability.mean()
        return values | metrics.compute_sign_metrics(*columns, 2 if rows.undirected else 1)


def append_columns(table: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    """As `table.assign`, which adds one column at a time and would dominate a single-pair query."""
    if any(name in table.columns for name in columns):
        return table.assign(**columns)
    return pd.concat([table, pd.DataFrame(columns, index=table.index, copy=False)], axis=1)
