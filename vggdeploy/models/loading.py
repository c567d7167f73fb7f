"""Resolves what the commands call MODEL: an architecture, a Hugging Face id or a checkpoint file."""

import re
from pathlib import Path

from vggdeploy.errors import ArtifactError, UsageError, require_choice
from vggdeploy.files import StrPath
from vggdeploy.models.architectures import ARCHITECTURES, describe
from vggdeploy.models.checkpoint import load_checkpoint
from vggdeploy.models.network import Network

_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".onnx", ".engine")


def load_model(model: StrPath = "vgg16", *, random_weights: bool = False) -> Network:
    name = str(model)
    if random_weights:
        return Network.random(describe(name))
    if name not in ARCHITECTURES and (Path(name).is_file() or name.endswith(_FILE_SUFFIXES)):
        return load_checkpoint(name)

    from vggdeploy.models.published import PUBLISHED, load_published

    if name not in ARCHITECTURES and Path(name).is_dir():
        raise ArtifactError(f"{name} is a folder. Name the checkpoint in it, such as {Path(name, 'best.safetensors')}.")
    if re.fullmatch(r"[\w-]+/[\w.-]+", name):
        return load_published(name)
    require_choice("architecture", name, ARCHITECTURES)
    if name not in PUBLISHED:
        raise UsageError(
            f"{name} has no published weights (these have: {', '.join(PUBLISHED)}). "
            "Train it, or use --random-weights to time it."
        )
    return load_published(PUBLISHED[name])
