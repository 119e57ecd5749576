import pytest

from srn_torch.growth.counting.driver import replay
from srn_torch.growth.criteria import dynamics
from tests.growth.small_logs import log_of

ACTIONS = [
    ("a", "b"),
    ("b", "c"),
    ("b", "d"),
    ("e", "x", 1),
    ("a", "c"),  # a friend of a friend, one of two
    ("a", "e"),  # outside a pool of one
    ("e", "y", 5),
    ("a", "x", 1),  # a friend's item, one of two
    ("d", "y", 5),  # by a user with empty pools
]


@pytest.mark.parametrize(
    ("curve", "arguments", "x", "y"),
    [
        (dynamics.observe_new_actors, (), [0, 2, 3, 4, 5, 5, 5, 5, 5], [1, 0, 0, 1, 0, 0, 0, 0, 0]),
        (dynamics.observe_new_targets, (True,), [0, 2, 3, 5, 5], [1, 1, 1, 0, 0]),
        (dynamics.observe_new_targets, (False,), [0, 1, 2, 2], [1, 1, 0, 0]),
        (dynamics.observe_outside_pools, (True,), [2, 1], [0, 1]),
        (dynamics.observe_outside_pools, (False,), [2], [0]),
        (dynamics.observe_social_only, (True,), [4], [1]),
        (dynamics.observe_social_only, (False,), [3], [1]),
        (dynamics.observe_links, (), [1, 2, 3, 4, 5, 6, 7, 8, 9], [1, 1, 1, 0, 1, 1, 0, 0, 0]),
        (dynamics.observe_level, (1,), [1, 2, 3, 4], [0, 1, 0, 1]),
    ],
)
def test_curves_of_a_small_case(curve, arguments, x, y):
    assert [values.tolist() for values in curve(replay(log_of(ACTIONS)), *arguments)] == [x, y]
