"""The PyTorch back end, for checkpoints. The only module of this package that imports torch."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from vggdeploy.errors import UsageError
from vggdeploy.manifest import LOGITS, SCORE_MAP
from vggdeploy.models.folding import fold
from vggdeploy.models.network import Network
from vggdeploy.models.placement import naming_exhaustion, torch_device
from vggdeploy.runtime.backend import OUTPUTS, batch_for, check_request


class TorchBackend:
    """Computes in fp32, with TF32 as torch is set (on by default for convolutions on a GPU)."""

    def __init__(self, network: Network, device: str | None = "cpu") -> None:
        self.device = str(torch_device(device))
        self.manifest = network.manifest
        folded = fold(network).to(self.device)
        self._network: Network | None = folded if self.device == "cpu" else _fuse_for_cudnn(folded)

    def max_batch(self, height: int, width: int) -> int:
        return batch_for(self.manifest, self.device, height, width)

    @torch.inference_mode()
    def run(self, images: np.ndarray, outputs: Sequence[str] = OUTPUTS) -> dict[str, np.ndarray]:
        network = self._network
        if network is None:
            raise UsageError("This model has been closed. Open it again to run it.")
        check_request(self.manifest, images.dtype, images.shape, outputs)
        with naming_exhaustion(self.device):
            scores = network.score_map(torch.from_numpy(np.array(images, order="C")).to(self.device))
        results = {LOGITS: scores.mean((2, 3)), SCORE_MAP: scores}
        return {name: results[name].contiguous().cpu().numpy() for name in outputs}

    def close(self) -> None:
        self._network = None


class _ConvRelu(nn.Module):
    """One cuDNN kernel in place of three. Adding the bias and the ReLU would each cross GPU memory again."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        conv = self.conv
        return torch.cudnn_convolution_relu(x, conv.weight, conv.bias, (1, 1), conv.padding, (1, 1), 1)  # type: ignore[arg-type]


def _fuse_for_cudnn(network: Network) -> Network:
    modules: Any = network.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for place, (layer, following) in enumerate(pairwise(network.manifest.layers)):
        if layer.padding != (0, 0) and following.kind == "relu":
            modules[place], modules[place + 1] = _ConvRelu(modules[place]), nn.Identity()
    return network
