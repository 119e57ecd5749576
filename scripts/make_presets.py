"""Fit the growth presets to the named data sets, and write srn_torch/growth/presets.json.

The sets' first period is scored too, in a seeded order. Otherwise the laws for new users and items would be
fitted to a mature network only, and a preset has to grow one from nothing.
"""

import json
from pathlib import Path

import srn_torch as srn
from srn_torch.data.datasets.registry import NAMED_SETS
from srn_torch.growth import presets


def fit_preset(name: str) -> dict:
    model = srn.fit(srn.data.load_network(srn.data.DataSettings(name=name)), task="growth", start=0)
    prior = {
        f"{level:g}": share for level, share in zip(model.levels, model.rating_prior.tolist(), strict=True)
    }
    return {"credit": NAMED_SETS[name].credit, "parameters": model.values(), "rating_prior": prior}


if __name__ == "__main__":
    fitted = {name: fit_preset(name) for name in presets.PRESETS}
    Path(presets.__file__).with_suffix(".json").write_text(json.dumps(fitted, indent=2) + "\n")
