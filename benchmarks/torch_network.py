"""The papers' network in PyTorch, written from the equations, and the jobs that time it."""

from typing import Any

import torch
from torch import nn

from benchmarks.timing import Job


def squash(s: torch.Tensor) -> torch.Tensor:
    square = s.square().sum(-1, keepdim=True)
    return s * (square + 1e-12).sqrt() / (1 + square)


class CapsNet(nn.Module):
    """`kc.models.capsnet((28, 28, 1), 10, routing="dynamic")`, with its channels last in memory."""

    def __init__(self, coupling_gradient: bool = True) -> None:
        super().__init__()
        self.coupling_gradient = coupling_gradient
        self.trunk = nn.Sequential(
            nn.Conv2d(1, 256, 9, bias=False),
            nn.BatchNorm2d(256, eps=1e-3),
            nn.ReLU(inplace=True),
            nn.Conv2d(256, 256, 9, stride=2),
            nn.BatchNorm2d(256, eps=1e-3),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.kernel = nn.Parameter(0.05 * torch.randn(1152, 10, 8, 16))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        grid = self.trunk(images.permute(0, 3, 1, 2) / 255).permute(0, 2, 3, 1)
        u = squash(grid.reshape(-1, 1152, 8))
        # One copy here spares each later product its own.
        votes = torch.einsum("bid,ijde->bjie", u, self.kernel).contiguous()
        b = votes.new_zeros(votes.shape[:3])
        for remaining in (2, 1, 0):
            c = (b if self.coupling_gradient else b.detach()).softmax(1)
            v = squash(torch.einsum("bji,bjie->bje", c, votes))
            if remaining:
                b = b + torch.einsum("bjie,bje->bji", votes, v)
        return (v.square().sum(-1) + 1e-12).sqrt()


def new_network(compiled: bool, coupling_gradient: bool = True) -> Any:
    torch.manual_seed(0)
    network = CapsNet(coupling_gradient)
    return torch.compile(network, dynamic=False) if compiled else network


def margin_loss(labels: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    present = nn.functional.one_hot(labels, scores.shape[1])
    missed, wrong = (0.9 - scores).relu().square(), (scores - 0.1).relu().square()
    return (present * missed + 0.5 * (1 - present) * wrong).sum(1).mean()


def training_step(network: nn.Module, batch_size: int) -> Job:
    images, labels = 255 * torch.rand(batch_size, 28, 28, 1), torch.arange(batch_size) % 10
    optimizer = torch.optim.Adam(network.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        margin_loss(labels, network.train()(images)).backward()
        optimizer.step()

    return step


def prediction(network: nn.Module, batch_size: int) -> Job:
    images = 255 * torch.rand(batch_size, 28, 28, 1)
    return torch.no_grad()(lambda: network.eval()(images))
