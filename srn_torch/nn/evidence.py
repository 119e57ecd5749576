"""The learned head of `bri_evidence`."""

from typing import Self

import torch
from torch import Tensor, nn


class EvidenceHead(nn.Module):
    """Log odds from standardised features: a linear term, and a hidden layer whose output starts at 0."""

    def __init__(self, features: int, hidden: int, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(features, device="cpu"))
        self.scale = nn.Buffer(torch.ones(features, device="cpu"))
        self.linear = nn.Parameter(torch.zeros(features, device="cpu"))
        self.intercept = nn.Parameter(torch.zeros((), device="cpu"))
        initial = torch.randn(features, hidden, generator=generator, device="cpu") / (2 * features) ** 0.5
        self.inner = nn.Parameter(initial)
        self.inner_bias = nn.Parameter(torch.zeros(hidden, device="cpu"))
        self.outer = nn.Parameter(torch.zeros(hidden, device="cpu"))

    def standardise(self, features: Tensor) -> Tensor:
        return (features.to(self.centre.device) - self.centre) / self.scale

    def forward(self, inputs: Tensor) -> Tensor:
        """[pairs], from standardised [pairs, features]."""
        hidden = nn.functional.silu(torch.addmm(self.inner_bias, inputs, self.inner))
        return inputs @ self.linear + hidden @ self.outer + self.intercept

    def to_state(self) -> dict[str, Tensor]:
        return {name: weight.cpu() for name, weight in self.state_dict().items()}

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> Self:
        features, hidden = state["inner"].shape
        head = cls(features, hidden, torch.Generator())
        head.load_state_dict(state)
        return head
