"""The PyTorch back end, for checkpoints. The only module of this package that imports torch."""

from collections.abc import Sequence

import numpy as np
import torch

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
        self._network: Network | None = fold(network).to(self.device)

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
