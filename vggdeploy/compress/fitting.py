"""Fits every stage of a split network, on a stream of crops, to give the original stage's output.

A stage reads the split network's own activations, so it learns to make up for the stages before it. Its error is taken
after the ReLU and the pool, and weighed by its effect on the answer.
"""

from collections import deque
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from vggdeploy.compress.optimiser import WhitenedAdam
from vggdeploy.compress.stages import Stage
from vggdeploy.compress.statistics import Moment, noise_like, sample_windows

# A step's size, as a share of the stage's remaining error, for a map of 28×28. A larger map holds more examples, and
# can take larger steps.
RATE, RATE_POSITIONS = 0.012, 28 * 28
WARM_UP = 5
KEPT_BATCHES = 512
# The share of the later stages' gradient that is passed back through each stage.
LEAK = 0.7


class StageFit:
    def __init__(self, stage: Stage, metric: Tensor, samples: Sequence[Tensor], generator: torch.Generator) -> None:
        """`samples` are batches of the stage's input, in the working precision."""
        self.stage, self.metric = stage, metric.to(samples[0].dtype)
        self.loss: Tensor | None = None
        root = torch.linalg.cholesky(metric).to(self.metric.dtype)
        moments = [(Moment(), Moment()) for _ in stage.convs]
        for conv in stage.convs:
            conv.requires_grad_()
        for x in samples:
            *tensors, output = stage.trace(x)
            output = output.movedim(1, 3)
            gradients = torch.autograd.grad(output, tensors[1:], noise_like(output, generator) @ root.T)
            with torch.autocast(x.device.type, enabled=False):
                for conv, read, gradient, (windows, at_output) in zip(
                    stage.convs, tensors, gradients, moments, strict=False
                ):
                    rows = sample_windows(read, conv.kernel_size, [int(side) for side in conv.padding], generator)
                    windows.add(functional.pad(rows, (0, 1), value=1))
                    at_output.add(gradient.movedim(1, 3))
        self.positions = samples[0].shape[2:].numel()
        self.rate = RATE * min(2.5, (self.positions / RATE_POSITIONS) ** 0.33)
        self.optimisers = [
            WhitenedAdam(conv, *pair, self.metric.dtype) for conv, pair in zip(stage.convs, moments, strict=True)
        ]

    def gradient(self, output: Tensor, wanted: Tensor) -> Tensor:
        error = (output.detach() - wanted).movedim(1, 3)
        gradient = error @ self.metric
        loss = (error * gradient).sum(dtype=torch.float32).clamp_min(0) / (len(error) * self.positions)
        self.loss = loss if self.loss is None else self.loss.lerp(loss, 0.1)
        return gradient.movedim(3, 1)

    def step(self, share: float) -> None:
        assert self.loss is not None
        for optimiser in self.optimisers:
            optimiser.step(share * self.rate * self.loss.sqrt())


def fit_stages(
    originals: Sequence[Stage],
    stages: Sequence[Stage],
    metrics: Sequence[Tensor],
    samples: Sequence[Tensor],
    inputs: Iterable[Tensor],
    steps: int,
    generator: torch.Generator,
) -> list[Tensor]:
    """Take a step for each of `inputs`, which the first stage reads. Gives the originals' latest outputs."""
    device, dtype = samples[0].device.type, samples[0].dtype
    precision = torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)
    fits = []
    with precision:
        for stage, metric in zip(stages, metrics, strict=True):
            fits.append(StageFit(stage, metric, samples, generator))
            with torch.no_grad():
                samples = [stage(x) for x in samples]
    ends: deque[Tensor] = deque(maxlen=KEPT_BATCHES)
    for step, x in enumerate(inputs):
        wanted, outputs, gradients = x, [], []
        with precision:
            for original, fit in zip(originals, fits, strict=True):
                wanted = original(wanted)
                outputs.append(fit.stage(x))
                gradients.append(fit.gradient(outputs[-1], wanted))
                x = outputs[-1].view_as(outputs[-1])
                x.register_hook(lambda gradient: gradient * LEAK)
        torch.autograd.backward(outputs, gradients)
        for fit in fits:
            fit.step(min((step + 1) / WARM_UP, 1, 1.5 * (1 - step / steps)))
        ends.append(wanted)
    return list(ends)
