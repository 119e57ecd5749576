"""Networks, ids, readers, named sets and splits."""

__lazy_modules__ = [
    "srn_torch.data.datasets.loading",
    "srn_torch.data.datasets.synthetic",
    "srn_torch.data.deduplicate",
    "srn_torch.data.io.read",
    "srn_torch.data.io.write",
    "srn_torch.data.network",
    "srn_torch.data.pyg",
    "srn_torch.data.settings",
    "srn_torch.data.splits",
    "srn_torch.data.vocabulary",
]

from srn_torch.data.datasets.loading import load_network
from srn_torch.data.datasets.synthetic import synthetic_network
from srn_torch.data.deduplicate import settle
from srn_torch.data.io.read import read_network
from srn_torch.data.io.write import write_table
from srn_torch.data.network import Links, Network, Ratings
from srn_torch.data.pyg import from_pyg
from srn_torch.data.settings import DataSettings, SplitSettings
from srn_torch.data.splits import LinkSplit, sample_non_links, split_links, split_ratings
from srn_torch.data.vocabulary import Vocabulary

__all__ = [
    "DataSettings",
    "LinkSplit",
    "Links",
    "Network",
    "Ratings",
    "SplitSettings",
    "Vocabulary",
    "from_pyg",
    "load_network",
    "read_network",
    "sample_non_links",
    "settle",
    "split_links",
    "split_ratings",
    "synthetic_network",
    "write_table",
]
