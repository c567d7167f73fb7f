"""Adam for one convolution, in the coordinates where its input and its gradient are uncorrelated.

Plain Adam harms a split network: the factors' directions differ in effect by four orders of magnitude, so any rate is
too high for some and too low for the rest. Here a step of size s changes the stage's loss by about s² in any direction.
"""

import torch
from torch import Tensor

from vggdeploy.compress.statistics import Moment
from vggdeploy.models.network import Conv

MOMENTUM, VARIANCE_MEMORY = 0.8, 0.95
INPUT_FLOOR, GRADIENT_FLOOR = 0.03, 0.02


class WhitenedAdam:
    def __init__(self, conv: Conv, windows: Moment, gradient: Moment, dtype: torch.dtype) -> None:
        """`windows` has a last column of ones, for the bias."""
        assert conv.bias is not None
        self.weight, self.bias = conv.weight, conv.bias
        right_values, right = torch.linalg.eigh(windows.mean(INPUT_FLOOR))
        left_values, left = torch.linalg.eigh(gradient.mean(GRADIENT_FLOOR))
        self.left, self.right = left.to(dtype), right.to(dtype)
        self.scale = torch.outer(left_values.rsqrt(), right_values.rsqrt()) / (len(left) * len(right)) ** 0.5
        self.mean, self.variance = torch.zeros_like(self.scale), torch.zeros_like(self.scale)
        self.steps = 0

    @torch.no_grad()
    def step(self, size: Tensor) -> None:
        assert self.weight.grad is not None and self.bias.grad is not None
        joined = torch.cat([self.weight.grad.flatten(1), self.bias.grad[:, None]], 1).to(self.left.dtype)
        self.weight.grad = self.bias.grad = None
        gradient = (self.left.T @ joined @ self.right).float()
        self.steps += 1
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.variance.lerp_(gradient.square_(), max(1 - VARIANCE_MEMORY, 1 / self.steps))
        direction = self.variance.add(1e-30).rsqrt_().mul_(self.mean).mul_(self.scale).mul_(size)
        change = self.left @ direction.to(self.left.dtype) @ self.right.T
        self.weight -= change[:, :-1].reshape(self.weight.shape)
        self.bias -= change[:, -1]
