"""The fitted sign model for timestamped links."""

from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from srn_torch._utils.resources import CPU
from srn_torch.callback import SILENT
from srn_torch.checkpoint.schema import State
from srn_torch.data.network import Links, Network
from srn_torch.data.queries import parse_ids, parse_query_times, parse_times, validate_k
from srn_torch.data.settings import TEST_FRACTION
from srn_torch.data.splits import find_time_cutoff, require_times
from srn_torch.data.vocabulary import UNKNOWN
from srn_torch.errors import UserError
from srn_torch.features.temporal.graph import QueryTimes
from srn_torch.models.signs.model import SignModel, SignQuery
from srn_torch.models.signs.reasons import build_reason_columns
from srn_torch.models.signs.rule import SignPrediction
from srn_torch.models.signs.temporal.head import HeadTrainer
from srn_torch.models.signs.temporal.risk import fit_risk_head
from srn_torch.models.signs.temporal.scorer import TemporalScorer
from srn_torch.nn.bri import BRI


class TemporalSignModel(SignModel):
    """A `SignModel` that predicts each link from the rows before it, and estimates each account's risk."""

    model_type = "temporal_signs"
    has_risk = uses_attributes = True

    @property
    def scorer(self) -> TemporalScorer:
        return cast(TemporalScorer, self.sign_rule.scorer)

    def risk(self, users: Any = None, time: Any = None) -> pd.DataFrame:
        """Estimate each account's chance of receiving a negative link.

        Args:
            users: One id, a list of ids, or a DataFrame with a `user` column. By default, all users.
            time: Use only the rows before this time, and forecast from it. By default, the end of the log.

        Returns:
            The columns user, risk, conditional_risk and known. `risk` is the probability of at least one
            negative link within `settings.risk_horizon`, which is 30 days by default. `conditional_risk` is
            the probability that the next link is negative, given that there is one within 30 days.

        Raises:
            UserError: `users` or `time` is malformed.
        """
        ids, codes, cutoff = self._parse_risk_query(users, time)
        known = self.scorer.graph.is_known(codes, cutoff)
        return pd.DataFrame({"user": ids, **self.scorer.compute_risk(codes, cutoff), "known": known})

    def explain_risk(self, users: Any = None, time: Any = None, k: int = 3) -> pd.DataFrame:
        """Describe in sentences the groups of features that move each account's `risk` most.

        Args:
            users: As for `risk`.
            time: As for `risk`.
            k: The number of reasons for each account.

        Returns:
            The columns user, reason_1, size_1 and so on, strongest first, then rest, discounted, risk,
            conditional_risk and known. A size above 0 raises the risk, and the sizes and `rest` sum to its
            log odds. `discounted` counts the received links that are ignored for lack of rater credibility.

        Raises:
            UserError: An argument is malformed.
        """
        k, (ids, codes, cutoff) = validate_k(k), self._parse_risk_query(users, time)
        parts = self.scorer.compute_risk(codes, cutoff, by_topic=True)
        risks = {name: parts.pop(name) for name in ("risk", "conditional_risk")}
        counts = self.scorer.compute_reason_counts(
            np.full(len(codes), UNKNOWN), codes, times=QueryTimes(cutoff, cutoff)
        )
        columns = build_reason_columns(parts, counts, k, {}, target_name="the account")
        rest = np.sum([*parts.values()], axis=0) - sum(
            column for name, column in columns.items() if name.startswith("size")
        )
        columns |= {"rest": rest, "discounted": counts.values["target_in_discounted"].astype(int), **risks}
        return pd.DataFrame({"user": ids, **columns, "known": self.scorer.graph.is_known(codes, cutoff)})

    @property
    def has_status(self) -> bool:
        return not self.sign_rule.undirected

    def status(self) -> pd.DataFrame:
        """Return user, status and known: how much better each user is rated than rater biases predict."""
        if not self.has_status:
            return super().status()
        status = self.scorer.compute_status(np.arange(len(self.users)))
        return pd.DataFrame({"user": self.users.ids, "status": status, "known": self.known_users})

    def predict_training_signs(self, network: Network) -> tuple[Network, pd.DataFrame]:
        """Return the log, repeated links included, with each link scored from the rows before it."""
        network = replace(network, coded_links=self.scorer.graph.sort_links(network))
        times = self.scorer.build_query_times(require_times(network.coded_links))
        return network, self._build_sign_table(network, ["source", "target", "time"], times=times)

    @classmethod
    def from_state(cls, state: State, module: BRI | None = None, **kwargs: Any) -> Self:
        model = super().from_state(state, module, **kwargs)
        if state["sign_rule"]["scorer"]["risk_head"] is None:  # Format 2 has none, but it has the log.
            scorer, heads = model.scorer, HeadTrainer(model.settings, 0, CPU, SILENT)
            train_end = find_time_cutoff(scorer.graph.links.events.time, TEST_FRACTION)
            scorer.risk_head, summary = fit_risk_head(
                scorer.graph, scorer.risk_horizon, train_end, heads, None
            )
            model.summary = model.summary | summary
        return model

    def _parse_risk_query(self, users: Any, time: Any) -> tuple[pd.Index, np.ndarray, np.ndarray]:
        """Return the ids, their codes and the cutoff of each."""
        ids = self.users.ids if users is None else parse_ids(users)
        codes = np.arange(len(ids)) if users is None else self.users.encode(ids)
        graph, day_first = self.scorer.graph, self.input_format.settings.day_first
        cutoff = np.nan if time is None else parse_times([time], graph.time_scale.unit, day_first)[0]
        cutoff = graph.last_time + graph.time_scale.mean_gap if np.isnan(cutoff) else cutoff
        return ids, codes, np.full(len(codes), cutoff)

    def _predict_labelled(self, links: Links) -> SignPrediction:
        if links.time is None:
            return self.predict_links(links)
        return self.predict_links(links, times=self.scorer.build_query_times(links.time))

    def _apply_query_times(self, query: SignQuery) -> SignQuery:
        graph = self.scorer.graph
        time = parse_query_times(query.table, graph.time_scale.unit, self.input_format.settings)
        if time is None:
            return query
        times = self.scorer.build_query_times(time)
        source, target = (
            np.where(graph.is_known(codes, times.cutoff), codes, UNKNOWN)
            for codes in (query.source, query.target)
        )
        return SignQuery(query.table, source, target, query.context | {"times": times})

    def _add_rows(self, rows: Network) -> None:
        links, time_unit = rows.coded_links, self.scorer.graph.time_scale.unit
        if len(links) and (links.time is None or np.isnan(links.time).any()):
            raise UserError("This model is temporal, so every new link needs a time. Add the missing times.")
        if len(links) and links.time_unit != time_unit:
            names = {"seconds": "dates", "steps": "plain numbers"}
            raise UserError(
                f"The new links' times are {names[links.time_unit]}, and the model's are "
                f"{names[time_unit]}. Give them as in the training data."
            )
        super()._add_rows(rows)
