"""A small BERT-like encoder is really compiled, agrees with eager mode, and learns to fill in masks."""

import copy
from typing import Tuple

import torch
from torch import nn

from container_tests.common import tolerances
from container_tests.common.verdict import require_close, require_learning
from container_tests.pytorch.support import devices, inductor, training

VOCABULARY, LENGTH, WIDTH, HEADS = 32, 16, 32, 2
MASK = 0


class EncoderLayer(nn.Module):
    """A transformer layer, spelled out because torch's own would hand most of the work to ready-made kernels."""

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
    """An encoder that scores every word for each position."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.encoder = EncoderLayer()  # one is enough: a second would only double the kernels to compile
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.words(tokens) + self.positions))


def gradients_of(model: nn.Module) -> Tuple[torch.Tensor, torch.Tensor]:
    """The gradient of the word embeddings, and that of everything else."""
    others = [weight.grad.flatten() for weight in model.parameters() if weight is not model.words.weight]
    return model.words.weight.grad.clone(), torch.cat(others)


@inductor.naming_missing_tools()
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
    require_close("the compiled scores, against eager mode's", scores, eager_scores, tolerances.TRAINED)

    loss_of(scores).backward()
    loss_of(eager_scores).backward()
    words_gradient, gradient = gradients_of(model)
    eager_words_gradient, eager_gradient = gradients_of(eager)
    require_close("the compiled gradient, against eager mode's", gradient, eager_gradient, tolerances.TRAINED)

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    require_learning(training.descend(optimizer, lambda: loss_of(model(masked))))
    # Apart and last, so that a known issue here hides no other fault.
    require_close("the embeddings' compiled gradient", words_gradient, eager_words_gradient, tolerances.TRAINED)


if __name__ == "__main__":
    main()
