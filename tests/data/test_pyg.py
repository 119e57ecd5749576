import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.transforms import RandomLinkSplit, ToSparseTensor

from srn_torch import UserError, from_pyg, read_network
from srn_torch.data import synthetic_network


@pytest.mark.parametrize("tables", [("links", "ratings"), ("links",), ("ratings",)])
def test_round_trip(tables):
    synthetic = synthetic_network(20)
    frames = {
        "links": synthetic.links,
        "ratings": synthetic.ratings.assign(item=lambda f: "i" + f["item"].astype(str)),
    }
    network = read_network(**{name: frames[name] for name in tables})
    data = network.to_pyg()
    assert data["user"].num_nodes == len(network.users)
    reloaded = from_pyg(data)
    assert_frame_equal(reloaded.links, network.links)
    assert_frame_equal(reloaded.ratings, network.ratings)
    assert (repr(reloaded), reloaded.coded_links.time_unit) == (repr(network), network.coded_links.time_unit)


def test_third_party_hetero_data():
    data = HeteroData()
    data["person"].num_nodes, data["film"].num_nodes = 3, 2
    data["person", "knows", "person"].edge_index = torch.tensor([[0, 1], [1, 0]])
    data["person", "saw", "film"].edge_index = torch.tensor([[2, 0], [1, 1]])
    data["person", "saw", "film"].edge_label = torch.tensor([4, 5])
    data["film", "rev_saw", "person"].edge_index = torch.tensor([[1, 1], [2, 0]])
    network = from_pyg(data)
    assert (network.undirected, network.feedback) == (True, "graded")
    assert network.ratings.iloc[:, :3].to_numpy().tolist() == [[2, 1, 4], [0, 1, 5]]


def test_homogeneous_graph_is_links():
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), edge_attr=torch.tensor([[-3.0], [2]]), num_nodes=3)
    assert from_pyg(data).links["sign"].tolist() == [-1, 1]
    data.edge_attr = torch.tensor([0, 1])
    with pytest.raises(UserError, match="never negative"):
        from_pyg(data)
    with pytest.raises(UserError, match="no edges"):
        from_pyg(HeteroData())


def build_rating_graph():
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = 10, 4
    data["user", "rates", "item"].edge_index = torch.cartesian_prod(torch.arange(10), torch.arange(2)).T
    data["user", "rates", "item"].edge_label = torch.arange(20) % 5 + 1
    return data


def test_temporal_data_keeps_its_times_and_values():
    events = {"src": torch.tensor([0, 1]), "t": torch.tensor([5, 7]), "msg": torch.tensor([[-2.0], [4]])}
    links = from_pyg(TemporalData(dst=torch.tensor([1, 2]), **events)).coded_links
    assert (links.time.tolist(), links.weight.tolist()) == ([5, 7], [-2, 4])
    ratings = from_pyg(TemporalData(dst=torch.tensor([2, 3]), **events)).ratings
    assert ratings.to_numpy().tolist() == [[0, 2, -2, 5], [1, 3, 4, 7]]


def test_part_of_split_needs_values_of_its_own():
    split = RandomLinkSplit(neg_sampling_ratio=0, edge_types=("user", "rates", "item"))
    for part in split(data := build_rating_graph()):
        with pytest.raises(UserError, match="part of a RandomLinkSplit"):
            from_pyg(part)
    data["rates"].rating = data["rates"].pop("edge_label")
    kept = from_pyg(split(data)[1]).ratings
    assert len(kept) == len(kept.merge(from_pyg(data).ratings)) == 14


@pytest.mark.filterwarnings("ignore:Sparse")
def test_graphs_that_would_be_misread_are_rejected():
    edges = torch.tensor([[0, 1], [1, 2]])
    for data, cause in [
        (build_rating_graph().to_homogeneous(), "to_homogeneous"),
        (ToSparseTensor()(Data(edge_index=edges, num_nodes=3)), "ToSparseTensor"),
        (Data(edge_index=edges, num_nodes=2), "names the node 2"),
        (Data(edge_index=-edges, num_nodes=3), "names the node -1"),
        (Data(edge_index=edges.float(), num_nodes=3), "integers in two rows"),
        (edges, "not Tensor"),
    ]:
        with pytest.raises(UserError, match=cause):
            from_pyg(data)


def test_subgraph_keeps_text_ids_and_attributes():
    ties = pd.DataFrame({"source": ["ann", "bob", "cy"], "target": ["bob", "cy", "ann"], "sign": [1, -1, 1]})
    network = read_network(ties, user_attributes=pd.DataFrame({"user": ["bob", "cy"], "team": ["a", "b"]}))
    part = from_pyg(network.to_pyg().subgraph({"user": torch.tensor([1, 2])}))
    assert part.links.iloc[:, :3].to_numpy().tolist() == [["bob", "cy", -1]]
    assert part.user_attributes["team"].to_dict() == {"bob": "a", "cy": "b"}


def test_ids_in_tensors_are_ids_that_they_hold():
    users = read_network(pd.DataFrame({"source": [5, 7], "target": [7, 9]})).users
    assert users.encode(list(torch.tensor([9, 5]))).tolist() == [2, 0]
    assert (
        users.encode(torch.tensor(7)).tolist() == users.encode(pd.Series([torch.tensor(7.0)])).tolist() == [1]
    )


@pytest.mark.parametrize("key", ["time", "edge_time", "edge_weight", "sign"])
def test_edge_values_of_wrong_length_are_rejected(key):
    data = Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 3]]), num_nodes=4, **{key: torch.arange(5)})
    with pytest.raises(UserError, match=f"5 values of '{key}' for 3 edges"):
        from_pyg(data)
