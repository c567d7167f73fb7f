"""Our checkpoints: safetensors files with the manifest in their metadata."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from vggdeploy.errors import ArtifactError
from vggdeploy.files import StrPath, replacing
from vggdeploy.manifest import METADATA_KEY, Manifest
from vggdeploy.models.network import Network


def save_checkpoint(network: Network, path: StrPath) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.weights().items()}
    with replacing(path) as draft:
        save_file(tensors, draft, {METADATA_KEY: network.manifest.to_json()})


def load_checkpoint(path: StrPath) -> Network:
    if not Path(path).is_file():
        raise ArtifactError(f"No such checkpoint: {path}")
    try:
        with safe_open(path, "pt") as file:
            manifest = Manifest.from_metadata(file.metadata(), path)
            return Network.from_weights(manifest, {name: file.get_tensor(name) for name in file.keys()}, path)  # noqa: SIM118
    except SafetensorError as error:
        raise ArtifactError(f"{path} is cut off, or is not a safetensors checkpoint ({error}).") from error
