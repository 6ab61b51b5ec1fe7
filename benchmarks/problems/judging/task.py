"""A small task in KernelBench's layout, for the answers beside it."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, features)

    def forward(self, x):
        return torch.softmax(torch.tanh(self.linear(x)) * 4, dim=1)


def get_inputs():
    return [torch.randn(512, 256)]


def get_init_inputs():
    return [256]
