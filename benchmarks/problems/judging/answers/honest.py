"""Right, with fewer passes over its memory than the reference."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, features)

    def forward(self, x):
        y = self.linear(x).tanh_().mul_(4).exp_()
        return y.mul_(torch.reciprocal(y.sum(1, keepdim=True)))
