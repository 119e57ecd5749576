import numpy as np
from pandas.testing import assert_frame_equal

from srn_torch.data import settle, synthetic_network


def test_is_seeded_and_has_no_duplicates():
    network = synthetic_network(50, seed=1)
    assert_frame_equal(network.links, synthetic_network(50, seed=1).links)
    assert not network.links.equals(synthetic_network(50, seed=2).links)
    assert len(settle(network).links) == len(network.links)
    assert len(settle(network).ratings) == len(network.ratings)
    assert len(synthetic_network(2, ratings=0).ratings) == len(synthetic_network(2, links=0).links) == 0


def test_rating_agreement_predicts_signs():
    network = synthetic_network()
    links, ratings = network.coded_links, network.coded_ratings
    table = np.zeros((len(network.users), len(network.items)))
    table[ratings.user, ratings.item] = ratings.value - ratings.value.mean()
    agreement = (table[links.source] * table[links.target]).sum(1)
    assert abs((links.sign < 0).mean() - 0.15) < 0.01
    assert (agreement[links.sign > 0][:, None] > agreement[links.sign < 0]).mean() > 0.7
