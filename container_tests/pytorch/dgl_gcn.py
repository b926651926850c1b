"""A graph convolutional network finds the communities of a generated graph."""

from typing import Any

import dgl
import torch
from dgl.nn.pytorch import GraphConv
from torch import nn

from container_tests.common import job
from container_tests.common.verdict import require
from container_tests.pytorch.support import devices, training

NODES, COMMUNITIES, LABELLED = 600, 3, 150
ACCURACY_BAR = 0.9


class Gcn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = GraphConv(COMMUNITIES, 16), GraphConv(16, COMMUNITIES)

    def forward(self, graph: Any, features: torch.Tensor) -> torch.Tensor:
        return self.second(graph, torch.relu(self.first(graph, features)))


def graph_of(communities: torch.Tensor) -> Any:
    """Most edges stay inside a community."""
    chance = torch.where(communities[:, None] == communities, torch.tensor(0.08), torch.tensor(0.002))
    sources, destinations = (torch.rand(NODES, NODES) < chance).nonzero(as_tuple=True)
    return dgl.add_self_loop(dgl.graph((sources, destinations), num_nodes=NODES))


def main() -> None:
    device = devices.acquire()
    communities = torch.arange(NODES) % COMMUNITIES
    # So noisy that a node's own features are right about half the time. Only its neighbours can do better.
    features = (torch.eye(COMMUNITIES)[communities] + 1.5 * torch.randn(NODES, COMMUNITIES)).to(device)
    graph, labels = graph_of(communities).to(device), communities.to(device)

    model = Gcn().to(device)
    training.descend(
        torch.optim.Adam(model.parameters(), lr=0.05),
        lambda: nn.functional.cross_entropy(model(graph, features)[:LABELLED], labels[:LABELLED]),
    )
    scores = model(graph, features)
    devices.require_on(device, scores)
    accuracy = (scores.argmax(dim=1) == labels)[LABELLED:].float().mean().item()
    job.record(dgl=dgl.__version__, accuracy=accuracy)
    require(accuracy >= ACCURACY_BAR, f"accuracy on unlabelled nodes is {accuracy:.3f}, below {ACCURACY_BAR}")


if __name__ == "__main__":
    main()
