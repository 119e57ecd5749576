"""The growth model in dicts and sets, with every pool recomputed for each action.

It shares no code with the package, which the tests and the benchmark compare with it.
An action is `(source, target)` for a link and `(user, item, rating)` for a rating; ids are any hashables.
`parameters` maps the 28 names to numbers, and `prior` each rating level to its probability.
With `Categories`, `parameters` also has the attributes' ratios; one that it lacks is 1.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

POOLS = ("popular", "social", "similar")
LINK_SMOOTHING = {"popular": "eps3", "social": "eps1", "similar": "eps2"}
ITEM_SMOOTHING = {"popular": "eps8", "social": "eps4", "similar": "eps6"}
VALUE_SMOOTHING = {"popular": "eps9", "social": "eps5", "similar": "eps7"}
NEW_ACTOR, NEW_TARGET, NEW_ITEM = "new actor", "new target", "new item"


class State:
    """The network after some actions. `binary` means that there is one rating level."""

    def __init__(self, actions=(), binary=False, undirected=False):
        self.binary = binary
        self.undirected = undirected
        self.arrival = {}  # user -> rank of first appearance
        self.activity = Counter()
        self.in_degree = Counter()
        self.out = defaultdict(set)
        self.rated = defaultdict(dict)  # user -> item -> rating
        self.raters = {}  # item -> user -> rating
        self.length = 0
        for action in actions:
            self.apply(action)

    def apply(self, action):
        actor, target, *rating = action
        self.arrival.setdefault(actor, len(self.arrival))
        for user in (actor, target if self.undirected and not rating else actor):
            self.activity[user] += 0.5
        self.length += 1
        if rating:
            self.rated[actor][target] = rating[0]
            self.raters.setdefault(target, {})[actor] = rating[0]
            return
        self.arrival.setdefault(target, len(self.arrival))
        for source, destination in (
            [(actor, target), (target, actor)] if self.undirected else [(actor, target)]
        ):
            self.out[source].add(destination)
            self.in_degree[destination] += 1

    def similarity(self, u, v):
        """None where it is undefined."""
        common = self.rated[u].keys() & self.rated[v].keys()
        if not common:
            return None
        if self.binary:
            return len(common) / math.sqrt(len(self.rated[u]) * len(self.rated[v]))
        return compute_pearson(
            [self.rated[u][item] for item in common], [self.rated[v][item] for item in common]
        )

    def rank_similar_users(self, u):
        """(user, similarity) for all who are similar to u, the most similar first."""
        overlap = Counter(v for item in self.rated[u] for v in self.raters[item] if v != u)
        scored = [(v, self.similarity(u, v)) for v in overlap]
        positive = [(v, score) for v, score in scored if score is not None and round(score, 9) > 0]
        return sorted(
            positive, key=lambda pair: (-round(pair[1], 9), -overlap[pair[0]], self.arrival[pair[0]])
        )

    def peers(self, u):
        return [v for v, _ in self.rank_similar_users(u)[: max(len(self.out[u]), 10)]]

    def get_link_pools(self, u):
        """For each pool, its members' weights."""
        closed = self.out[u] | {u}
        social = Counter(v for friend in self.out[u] for v in self.out[friend] if v not in closed)
        similar = [(v, score) for v, score in self.rank_similar_users(u) if v not in closed]
        return {
            "popular": {v: self.in_degree[v] for v in self.arrival if v not in closed},
            "social": social,
            "similar": dict(similar[: max(len(social), 10)]),
        }

    def get_item_pools(self, u, peers):
        closed = self.rated[u]
        return {
            "popular": {item: len(raters) for item, raters in self.raters.items() if item not in closed},
            "social": Counter(item for v in self.out[u] for item in self.rated[v] if item not in closed),
            "similar": Counter(item for v in peers for item in self.rated[v] if item not in closed),
        }

    def counts(self, action):
        """All that the probability of `action`, as the next one, needs to know of the network."""
        actor, target, *rating = action
        counts = {
            "is_link": not rating,
            "users": len(self.arrival),
            "items": len(self.raters),
            "actions": self.length,
            "new_actor": actor not in self.arrival,
            "actor_actions": self.activity[actor],
            "new_target": target not in (self.raters if rating else self.arrival),
        }
        if rating:
            peers = self.peers(actor)
            pools = self.get_item_pools(actor, peers)
            raters = self.raters.get(target, {})
            counts["rating"] = rating[0]
            for pool, group in zip(POOLS, (raters, self.out[actor], peers), strict=True):
                given = [raters[v] for v in group if v in raters]
                counts[f"{pool}_same_value"] = given.count(rating[0])
                counts[f"{pool}_any_value"] = len(given)
        else:
            pools = self.get_link_pools(actor)
        for pool, weights in pools.items():
            counts[f"{pool}_member"] = target in weights
            counts[f"{pool}_weight"] = weights.get(target, 0)
            counts[f"{pool}_total"] = sum(weights.values())
            counts[f"{pool}_size"] = len(weights)
        return counts

    def list_orientations(self, action):
        """An undirected link has two, unless both of its ends are new."""
        has_flip = self.undirected and len(action) == 2 and any(user in self.arrival for user in action)
        return [action, action[::-1]] if has_flip else [action]

    def iter_possible_actions(self, levels):
        """Every action that can come next. The `NEW_` names stand for what has not appeared."""
        for u in [*self.arrival, NEW_ACTOR]:
            for v in [*self.arrival, NEW_TARGET]:
                if v != u and v not in self.out[u]:
                    yield u, v
            for item in [*self.raters, NEW_ITEM]:
                if item not in self.rated[u]:
                    yield from ((u, item, level) for level in levels)


class Categories(NamedTuple):
    """`users` and `items` map each attribute name to a dict from id to category, or None if missing."""

    users: dict
    items: dict
    match_probability: dict  # By user attribute: the probability that two users share it.


def compute_weighted_shares(state, action, categories, parameters):
    """Return the attribute-weighted shares of the actor and of the target or item."""
    actor, target, *rating = action

    def get_category_ratio(prefix, attributes, node):
        names = (
            f"{prefix}_{name}[{category_of[node] or 'missing or rare'}]"
            for name, category_of in attributes.items()
        )
        return math.prod(parameters.get(name, 1) for name in names)

    def get_match_ratio(prefix, attributes, own_nodes, node):
        shared = (
            name
            for name, category_of in attributes.items()
            if category_of[node] and category_of[node] in map(category_of.get, own_nodes)
        )
        return math.prod(parameters[f"{prefix}_{name}"] for name in shared)

    def popularity(item):
        mean = math.prod(
            1 + (parameters[f"rated_by_same_{n}"] - 1) * q for n, q in categories.match_probability.items()
        )
        return (
            sum(get_match_ratio("rated_by_same", categories.users, [actor], v) for v in state.raters[item])
            / mean
        )

    actors = {
        u: (state.activity[u] + parameters["eps0"]) * get_category_ratio("active", categories.users, u)
        for u in state.arrival
    }
    if rating:
        pool = {
            item: (popularity(item) + parameters["eps8"])
            * get_category_ratio("rated", categories.items, item)
            * get_match_ratio("familiar", categories.items, state.rated[actor], item)
            for item in state.raters.keys() - state.rated[actor].keys()
        }
    else:
        pool = {
            v: (state.in_degree[v] + parameters["eps3"])
            * get_category_ratio("sought", categories.users, v)
            * get_match_ratio("same", categories.users, [actor], v)
            for v in state.arrival.keys() - state.out[actor] - {actor}
        }
    shares = {
        "actor_share": actors.get(actor, 0) / (sum(actors.values()) or 1),
        "popular_share": pool.get(target, 0) / (sum(pool.values()) or 1),
    }
    if not rating:
        closing = {
            v: (paths + parameters["eps1"]) * get_match_ratio("closing_same", categories.users, [actor], v)
            for v, paths in state.get_link_pools(actor)["social"].items()
        }
        shares["social_share"] = closing.get(target, 0) / (sum(closing.values()) or 1)
    return shares


def compute_pearson(xs, ys):
    if len(set(xs)) < 2 or len(set(ys)) < 2:
        return None
    x_mean, y_mean = sum(xs) / len(xs), sum(ys) / len(ys)
    covariance = sum((x - x_mean) * (y - y_mean) for x, y in zip(xs, ys, strict=True))
    return covariance / math.sqrt(sum((x - x_mean) ** 2 for x in xs) * sum((y - y_mean) ** 2 for y in ys))


def compute_share(weight, total, size, eps):
    return (weight + eps) / (total + size * eps)


def compute_power_law(parameters, j, x):
    return parameters[f"a{j}"] * (x - parameters[f"b{j}"]) ** parameters[f"c{j}"]


def compute_actor_probability(counts, parameters):
    eta = compute_power_law(parameters, 1, counts["users"]) if counts["users"] else 1.0
    if counts["new_actor"]:
        return eta
    unweighted = compute_share(
        counts["actor_actions"], counts["actions"], counts["users"], parameters["eps0"]
    )
    return (1 - eta) * counts.get("actor_share", unweighted)


def compute_pool_share(pool, counts, eps):
    unweighted = compute_share(*(counts[f"{pool}_{part}"] for part in ("weight", "total", "size")), eps)
    return counts.get(f"{pool}_share", unweighted)


def compute_value_probability(pool, counts, parameters, prior):
    if counts["is_link"]:
        return 1.0
    eps = parameters[VALUE_SMOOTHING[pool]]
    value_share = compute_share(counts[f"{pool}_same_value"], counts[f"{pool}_any_value"], len(prior), eps)
    if pool == "popular":
        return (value_share + prior[counts["rating"]]) / 2
    return (value_share + compute_value_probability("popular", counts, parameters, prior)) / 2


def compute_target_probability(counts, parameters, prior, baseline):
    """Of the target, or of the item and its rating."""
    if counts["is_link"]:
        arrival_law, existing, popularity_law, split, smoothing = 2, "users", 3, "phi_t1", LINK_SMOOTHING
    else:
        arrival_law, existing, popularity_law, split, smoothing = 4, "items", 5, "phi_r1", ITEM_SMOOTHING
    arrival = compute_power_law(parameters, arrival_law, counts[existing]) if counts["popular_size"] else 1.0
    if counts["new_target"]:
        return arrival if counts["is_link"] else arrival * prior[counts["rating"]]

    local_size = counts["social_size"] + counts["similar_size"]
    local = (
        1 - compute_power_law(parameters, popularity_law, local_size) if local_size and not baseline else 0.0
    )
    mixture = {
        "social": local * parameters[split] if counts["social_size"] else 0.0,
        "similar": local * (1 - parameters[split]) if counts["similar_size"] else 0.0,
    }
    mixture["popular"] = 1 - mixture["social"] - mixture["similar"]
    return (1 - arrival) * sum(
        mixture[pool]
        * compute_pool_share(pool, counts, parameters[smoothing[pool]])
        * compute_value_probability(pool, counts, parameters, prior)
        for pool in POOLS
        if counts[f"{pool}_member"]
    )


def compute_probability(counts, parameters, prior, baseline=False):
    """Of the action that `counts` describes. `baseline` pins `local` at 0."""
    kind = parameters["phi"] if counts["is_link"] else 1 - parameters["phi"]
    return (
        compute_actor_probability(counts, parameters)
        * kind
        * compute_target_probability(counts, parameters, prior, baseline)
    )


def replay(actions, binary=False, undirected=False, start=0):
    """The counts of each action from position `start` on; the earlier ones are the initial state."""
    state = State(actions[:start], binary, undirected)
    rows = []
    for action in actions[start:]:
        rows.append(state.counts(action))
        state.apply(action)
    return rows


def compute_log_probabilities(actions, parameters, prior, undirected=False, start=0, baseline=False):
    state, result = State(actions[:start], len(prior) == 1, undirected), []
    for action in actions[start:]:
        rows = map(state.counts, state.list_orientations(action))
        result.append(math.log(sum(compute_probability(row, parameters, prior, baseline) for row in rows)))
        state.apply(action)
    return result


def compute_attribute_log_probabilities(actions, parameters, prior, categories, undirected=False):
    state, result = State(binary=len(prior) == 1, undirected=undirected), []
    for action in actions:
        rows = [
            state.counts(oriented) | compute_weighted_shares(state, oriented, categories, parameters)
            for oriented in state.list_orientations(action)
        ]
        result.append(math.log(sum(compute_probability(row, parameters, prior) for row in rows)))
        state.apply(action)
    return result


def compute_next_probabilities(actions, parameters, prior, undirected=False, baseline=False):
    """The probability of each action that can follow `actions`."""
    state = State(actions, len(prior) == 1, undirected)
    return {
        action: compute_probability(state.counts(action), parameters, prior, baseline)
        for action in state.iter_possible_actions(prior)
    }
