"""PyG's Temporal Graph Network (Rossi et al., 2020) on the last fifth of a log, at each staleness.

    python -m scripts.results.peer_tgn bitcoin-otc

It has the sizes of PyG's own example. Unlike there, messages and edges say which way a link ran, which its
sign depends on. The batch size, the rate and the epochs are chosen by the daily AUC on the last tenth of the
training part, and it then trains anew on the whole of that part.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import islice, product

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric import seed_everything
from torch_geometric.nn import TGNMemory, TransformerConv
from torch_geometric.nn.models.tgn import LastNeighborLoader, MeanAggregator

from scripts.results.signs_in_time import compute_batch_cutoffs, load_dated_network
from srn_torch import metrics
from srn_torch._utils.pyg_compat import patch_pyg_inspector
from srn_torch.data.splits import find_time_cutoff
from srn_torch.features.temporal.graph import TemporalGraph

WIDTH, NEIGHBOURS, EARLY_STOPPING_EPOCHS = 100, 10, 3


class Message(nn.Linear):
    """The memory keeps one copy for sources and one for targets."""

    def __init__(self) -> None:
        super().__init__(3 * WIDTH + 2, WIDTH)
        self.out_channels = WIDTH

    def forward(self, *parts: Tensor) -> Tensor:
        return super().forward(torch.cat(parts, -1)).relu()


class TGN(nn.Module):
    def __init__(self, graph: TemporalGraph) -> None:
        super().__init__()
        links, weight = graph.get_links(), torch.tensor(graph.links.events.value)
        self.source, self.target = torch.tensor(links.source).long(), torch.tensor(links.target).long()
        self.time = torch.tensor(links.time - links.time[0]).long()
        self.message, self.positive = torch.stack([weight.sign(), weight], 1), (weight > 0).float()
        self.memory = TGNMemory(len(graph.first_times), 2, WIDTH, WIDTH, Message(), MeanAggregator())
        # Periods from seconds to years, as in the authors' code. Training would scramble the slow ones.
        self.memory.time_enc.lin.weight.data = 10 ** -torch.linspace(0, 9, WIDTH)[:, None]
        self.memory.time_enc.requires_grad_(False)
        self.attention = TransformerConv(WIDTH, WIDTH // 2, heads=2, dropout=0.1, edge_dim=WIDTH + 4)
        self.readout = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
        self.neighbours = LastNeighborLoader(len(graph.first_times), NEIGHBOURS)

    def forward(self, rows: slice) -> Tensor:
        ends = self.source[rows], self.target[rows]
        users, edges, link = self.neighbours(torch.cat(ends).unique())
        memory, last = self.memory(users)
        ages = self.memory.time_enc((last[edges[1]] - self.time[link]).float())
        given = (self.source[link] == users[edges[1]])[:, None]
        edge_features = torch.cat([ages, self.message[link] * given, self.message[link] * ~given], 1)
        state = self.attention(memory, edges, edge_features)
        return self.readout(torch.cat([state[torch.searchsorted(users, end)] for end in ends], 1))[:, 0]

    def add_links(self, start: int, stop: int, batch: int) -> None:
        for rows in iterate_batches(start, stop, batch):
            self.memory.update_state(
                self.source[rows], self.target[rows], self.time[rows], self.message[rows]
            )
            self.neighbours.insert(self.source[rows], self.target[rows])

    def reset_memory(self) -> None:
        self.memory.reset_state()
        self.neighbours.reset_state()


def iterate_batches(start: int, stop: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def train_epochs(graph: TemporalGraph, links: int, batch: int, rate: float, seed: int = 0) -> Iterator[TGN]:
    """Yield the model after each epoch over the first `links`, with those in its memory."""
    seed_everything(seed)
    patch_pyg_inspector()
    model = TGN(graph)
    optimiser = torch.optim.Adam(model.parameters(), rate)
    while True:
        model.train().reset_memory()
        for rows in iterate_batches(0, links, batch):
            optimiser.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(model(rows), model.positive[rows])
            model.add_links(rows.start, rows.stop, batch)
            loss.backward()
            optimiser.step()
            model.memory.detach()
        yield model


@torch.no_grad()
def evaluate_model(model: TGN, first: int, visible_counts: np.ndarray, batch: int) -> dict[str, float]:
    """Score the links from `first` on, each after its `visible_counts` links. Earlier ones are in memory."""
    model.eval()
    counts, starts = np.unique(visible_counts, return_index=True)
    scores, consumed = [], first
    for count, start, stop in zip(counts, starts, [*starts[1:], len(visible_counts)], strict=True):
        model.add_links(consumed, count, batch)
        scores.append(model(slice(first + start, first + stop)))
        consumed = count
    score, labels = torch.cat(scores), model.positive[first : first + len(visible_counts)].numpy()
    error = metrics.calibration_error(labels, score.sigmoid().numpy())
    return {"auc": round(metrics.auc(labels, score.numpy()), 4), "calibration_error": round(error, 4)}


def search_hyperparameters(
    graph: TemporalGraph, links: int, grid: Iterator[tuple[int, float]], max_epochs: int
) -> tuple[int, float, int]:
    """Return the best batch size, learning rate and number of epochs."""
    times, best = graph.links.events.time[:links], {}
    train_end = find_time_cutoff(times, 0.1)
    first = int(graph.links.count_before(train_end))
    visible_counts = graph.links.count_before(
        graph.time_scale.compute_cutoffs(times[first:], train_end)[graph.time_scale.default_schedule]
    )
    for batch, rate in grid:
        aucs: list[float] = []
        for model in islice(train_epochs(graph, first, batch, rate), max_epochs):
            aucs.append(evaluate_model(model, first, visible_counts, batch)["auc"])
            if len(aucs) - 1 - np.argmax(aucs) >= EARLY_STOPPING_EPOCHS:
                break
        print(f"batch {batch}, rate {rate}: validation AUC {aucs}", flush=True)
        best[batch, rate, 1 + int(np.argmax(aucs))] = max(aucs)
    return max(best, key=best.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a named set, or the path of a file of dated, signed links")
    parser.add_argument("--batches", nargs="+", type=int, default=[50, 200])
    parser.add_argument("--rates", nargs="+", type=float, default=[1e-4, 1e-3])
    parser.add_argument("--epochs", type=int, default=20, help="at most")
    options = parser.parse_args()
    graph = TemporalGraph.from_network(load_dated_network(options.data))
    times = graph.links.events.time
    train_end = find_time_cutoff(times, 0.2)
    first = int(graph.links.count_before(train_end))
    batch, rate, epochs = search_hyperparameters(
        graph, first, product(options.batches, options.rates), options.epochs
    )
    started = time.process_time()
    *_, model = islice(train_epochs(graph, first, batch, rate), epochs)
    print(f"batch {batch}, rate {rate}, {epochs} epochs: {time.process_time() - started:.0f} CPU seconds")
    cutoffs = graph.time_scale.compute_cutoffs(times[first:], train_end) | {
        "every_1000": compute_batch_cutoffs(times[first:], 1000)
    }
    for name, cutoff in cutoffs.items():
        model.eval().reset_memory()
        with torch.no_grad():
            model.add_links(0, first, batch)
        print(name, evaluate_model(model, first, graph.links.count_before(cutoff), batch), flush=True)


if __name__ == "__main__":
    main()
