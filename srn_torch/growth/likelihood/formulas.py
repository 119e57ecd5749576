"""The model's formulas. They use only operators, so tensors and compiled kernels share one definition."""

from typing import Any

type Number = Any  # A float, an array or a tensor.


def compute_share(weight: Number, total: Number, size: Number, eps: Number) -> Number:
    """Return the smoothed probability of one of `size` members whose weights sum to `total`."""
    return (weight + eps) / (total + size * eps)


def compute_power_law(law: tuple[Number, Number, Number], x: Number) -> Number:
    """Return a * (x - b) ** c for x >= 1. `law` is (value at 1, 1 - b, c), since a can reach 1e48."""
    value_at_one, scale, exponent = law
    return value_at_one * (1 + (x - 1) / scale) ** exponent


def compute_saturation(user_count: Number, ceiling: Number) -> Number:
    """Return a factor on the arrival probability: near 1 below `ceiling`, 0.5 at it and near 0 above it."""
    return 1 / (1 + (user_count / ceiling) ** 16)


def compute_pool_weights(local: Number, split: Number, has_social: Number, has_similar: Number) -> Number:
    """Return the weights of the popular, social and similar pools. The first absorbs an empty pool's."""
    social = local * split * has_social
    similar = local * (1 - split) * has_similar
    return 1 - social - similar, social, similar


def compute_value_probability(
    matches: Number, raters: Number, levels: int, eps: Number, base: Number
) -> Number:
    """Return the probability of a value that `matches` of `raters` gave the item, averaged with `base`."""
    return (compute_share(matches, raters, levels, eps) + base) / 2
