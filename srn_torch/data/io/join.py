"""The join of the tables of links, signs and ratings into one network, by their users."""

import logging

import numpy as np
import pandas as pd

from srn_torch.data import reciprocity
from srn_torch.data.deduplicate import apply_labels, mark_surviving_links
from srn_torch.data.ids import IdColumn, to_arrow
from srn_torch.data.io.attributes import align_attributes
from srn_torch.data.io.parse import Rows
from srn_torch.data.io.table import Column, NodeList
from srn_torch.data.io.values.ids import convert_float_ids, parse_id_column
from srn_torch.data.network import Feedback, Links, Network, Ratings
from srn_torch.data.settings import format_option
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)


def join_tables(
    tables: dict[str, Rows], feedback: Feedback, undirected: bool | None
) -> tuple[Network, Links]:
    """Join `tables`, which has some of the keys "links", "signs" and "ratings", in that order.

    Returns the network, and the `no_link` rows, which are not part of it.
    """
    link_tables, rated = {k: rows for k, rows in tables.items() if k != "ratings"}, tables.get("ratings")
    user_columns = [ids for rows in link_tables.values() for ids in rows.ids]
    user_columns += rated.ids[:1] if rated else []
    user_lists = [(rows.origin, rows.metadata.users) for rows in tables.values()]
    users, user_codes, user_attributes = _build_vocabulary(user_columns, user_lists, "user")
    items, item_attributes, ratings = Vocabulary([]), None, Ratings.empty()
    if rated:
        item_lists = [(rated.origin, rated.metadata.items)]
        items, (item,), item_attributes = _build_vocabulary(rated.ids[1:], item_lists, "item")
        ratings = Ratings(user_codes[-1], item, rated.value, rated.time, rated.time_unit)

    links, removals, labels = Links.empty(), Links.empty(), None
    if "links" in tables:
        undirected = tables["links"].options.undirected if undirected is None else undirected
        links, removals = _build_links(tables["links"], user_codes[:2], bool(undirected))
    if "signs" in tables:
        labels, _ = _build_links(tables["signs"], user_codes[2:4], bool(undirected))
    if undirected is None:
        has_directed_labels = labels and reciprocity.has_opposite_signs(labels, len(users))
        undirected = not has_directed_labels and reciprocity.is_symmetric(links, len(users))
    if undirected:
        links, labels = reciprocity.symmetrize_links(links), labels and reciprocity.symmetrize_links(labels)
    if labels:
        links = apply_labels(links, labels, len(users), tables["signs"].origin)
    network = Network(users, items, links, ratings, feedback, undirected, user_attributes, item_attributes)
    return network, removals


def validate_and_log(network: Network, tables: dict[str, Rows]) -> None:
    """Reject tables that share no user or leave no row, and log what was read."""
    links, ratings = network.coded_links, network.coded_ratings
    has_links, has_ratings = np.zeros((2, len(network.users)), bool)
    has_links[links.source] = has_links[links.target] = has_ratings[ratings.user] = True
    shared_count = np.count_nonzero(has_links & has_ratings)
    if len(links) and len(ratings) and not shared_count:
        nodes = tables["links"].metadata.users
        if nodes is None or nodes is not tables["ratings"].metadata.users:  # Not two parts of one PyG graph.
            first, second = (network.users.ids[mask].tolist()[0] for mask in (has_links, has_ratings))
            raise UserError(
                f"{tables['links'].origin} and {tables['ratings'].origin} share no user: one has ids such as "
                f"{first!r}, the other {second!r}. Check the spelling of ids and the order of columns."
            )
    if not len(links) and not len(ratings):
        raise UserError(f"No link of {tables['links'].origin} is left. Check {format_option('no_link')}.")
    if len(links):
        logger.info(
            f"Read {len(links):,} links{' (both arcs of undirected ties)' * network.undirected} among "
            f"{has_links.sum():,} users from {tables['links'].origin}: {(links.sign > 0).sum():,} positive, "
            f"{(links.sign < 0).sum():,} negative, {(links.sign == 0).sum():,} without a sign."
        )
    if len(ratings):
        logger.info(
            f"Read {len(ratings):,} ratings of {len(network.items):,} items by {has_ratings.sum():,} users, "
            f"from {tables['ratings'].origin}, as {network.feedback} feedback."
        )
    if len(links) and len(ratings):
        logger.info(f"The links and the ratings share {shared_count:,} users.")


def _build_vocabulary(
    columns: list[IdColumn], node_lists: list[tuple[str, NodeList | None]], entity: str
) -> tuple[Vocabulary, list[np.ndarray], pd.DataFrame | None]:
    """Return the ids in `columns` and in the graphs' `node_lists`, the columns' codes, and any attributes."""
    graphs = [(origin, nodes) for origin, nodes in node_lists if nodes is not None and len(nodes.ids)]
    node_columns = [Column(to_arrow(nodes.ids), "the nodes", origin) for origin, nodes in graphs]
    node_ids = [convert_float_ids([column], [parse_id_column(column)])[0] for column in node_columns]
    vocabulary, codes = Vocabulary.from_columns(columns + node_ids)
    attributes = None
    for (_, nodes), node_codes in zip(graphs, codes[len(columns) :], strict=True):
        if nodes.attributes is not None:
            frame = align_attributes(nodes.attributes, node_codes, vocabulary, entity)
            if attributes is not None and not attributes.equals(frame):
                frame = attributes.combine_first(frame)
            attributes = frame
    return vocabulary, codes[: len(columns)], attributes


def _build_links(rows: Rows, codes: list[np.ndarray], undirected: bool) -> tuple[Links, Links]:
    """Return the links that no later row removes, and the rows that remove links."""
    links = Links.from_weights(codes[0], codes[1], rows.value, rows.time, rows.time_unit, rows.features)
    is_mixed = rows.is_undirected is not None and not (undirected or rows.options.undirected)
    removals, needs_reverse = Links.empty(), rows.is_undirected if is_mixed else None
    if rows.is_removal is not None:
        kept, removals = mark_surviving_links(links, rows.is_removal, undirected), links.take(rows.is_removal)
        logger.info(
            f"In {rows.origin}, {len(removals):,} rows say that their pair has no link, and remove "
            f"{np.count_nonzero(~kept & ~rows.is_removal):,} earlier rows."
        )
        links, needs_reverse = links.take(kept), None if needs_reverse is None else needs_reverse[kept]
    return links if needs_reverse is None else reciprocity.add_reverse_links(links, needs_reverse), removals
