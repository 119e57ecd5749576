"""`srn-torch` with no task: both model families on the built-in synthetic network."""

from typing import Any

from srn_torch.callback import Callback
from srn_torch.report.content import Section
from srn_torch.tasks import growth, signs
from srn_torch.tasks.configs.demo import DemoConfig
from srn_torch.tasks.configs.growth import GrowthConfig
from srn_torch.tasks.configs.signs import SignsConfig
from srn_torch.tasks.outcome import Outcome


def run(config: DemoConfig, callback: Callback) -> Outcome:
    shared: dict[str, Any] = {"seed": config.seed, "device": config.device}
    parts = {
        "signs": signs.run(SignsConfig(**shared), callback.stage("signs")),
        "growth": growth.run(GrowthConfig(**shared), callback.stage("growth")),
    }
    introduction = (
        "The network is synthetic, with a planted answer, so these figures show what a run gives and say "
        "nothing about real data. The directories signs and growth hold each model's checkpoint and answers."
    )
    combined = Outcome(sections=[Section("A demonstration", [introduction])], headline=[introduction])
    combined.user_factors = parts["signs"].user_factors
    for task, part in parts.items():
        combined.metrics |= part.metrics
        combined.models |= {f"{task}/{name}": model for name, model in part.models.items()}
        combined.tables |= {f"{task}/{name}": table for name, table in part.tables.items()}
        combined.texts |= {f"{task}/{name}": text for name, text in part.texts.items()}
        combined.headline += part.headline
        combined.sections += part.sections
    return combined
