import runpy
import sys

import pytest
import torch

from srn_torch._utils.pyg_compat import patch_pyg_inspector


@pytest.mark.skipif(sys.version_info < (3, 15), reason="the patch applies from Python 3.15")
def test_pyg_still_requires_the_patch():
    """When this fails, delete `pyg_compat.py` and raise the minimum version of PyG."""
    from torch_geometric import inspector

    unpatched = runpy.run_path(inspector.__file__)["eval_type"]
    with pytest.raises(TypeError, match="type_params"):
        unpatched("int", {})


@pytest.mark.parametrize("name", ["SAGEConv", "GCNConv", "GATConv"])
def test_message_passing_layer_runs_after_the_patch(name):
    from torch_geometric import nn

    patch_pyg_inspector()
    output = getattr(nn, name)(4, 3)(torch.ones(2, 4), torch.tensor([[0, 1], [1, 0]]))
    assert output.shape == (2, 3)
