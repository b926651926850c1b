"""A small BERT-like encoder is really compiled, agrees with eager mode, and learns to fill in masks."""

import copy

import torch
from torch import nn

from container_tests.common.verdict import require_close, require_learning
from container_tests.pytorch.support import devices, inductor, training

VOCABULARY, LENGTH, WIDTH, HEADS, LAYERS = 32, 16, 32, 2, 2
MASK = 0


class EncoderLayer(nn.Module):
    """Attention is spelled out, as torch's own layer would hand most of the work to ready-made kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.project(x).view(-1, LENGTH, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        attention = torch.softmax(query @ key.transpose(-1, -2) / (WIDTH // HEADS) ** 0.5, dim=-1)
        x = self.first_norm(x + self.merge((attention @ value).transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.feed_forward(x))


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.encoder = nn.Sequential(*(EncoderLayer() for _ in range(LAYERS)))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.words(tokens) + self.positions))


def gradient_of(model: nn.Module) -> torch.Tensor:
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def main() -> None:
    device = devices.acquire()
    sentences = torch.randint(1, VOCABULARY, (8, LENGTH)).to(device)
    hidden = (torch.rand(sentences.shape) < 0.15).to(device)
    masked = sentences.masked_fill(hidden, MASK)

    def loss_of(scores: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(scores[hidden], sentences[hidden])

    eager = Bert().to(device)
    model = inductor.compiled(copy.deepcopy(eager))
    scores, eager_scores = model(masked), eager(masked)
    inductor.require_kernels()
    devices.require_on(device, scores)
    require_close("the compiled scores, against eager mode's", scores, eager_scores, tolerance=1e-3)

    loss_of(scores).backward()
    loss_of(eager_scores).backward()
    require_close("the compiled gradient, against eager mode's", gradient_of(model), gradient_of(eager), 1e-3)

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    require_learning(training.descend(optimizer, lambda: loss_of(model(masked))))


if __name__ == "__main__":
    main()
