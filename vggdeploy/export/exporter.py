"""From a model to a checked ONNX file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from vggdeploy.errors import UsageError, require_choice
from vggdeploy.export.calibration import calibrate
from vggdeploy.export.check import Check, check_file
from vggdeploy.export.cpu_int8 import CpuInt8
from vggdeploy.export.halving import choose_gains
from vggdeploy.export.lowering import Lowering
from vggdeploy.export.quantisation import TensorRTInt8
from vggdeploy.files import StrPath, check_output, replacing
from vggdeploy.manifest import InputType, Manifest, Precision, Target
from vggdeploy.models.folding import fold
from vggdeploy.models.loading import load_model
from vggdeploy.models.network import Network
from vggdeploy.progress import Progress, silent
from vggdeploy.runtime.artifacts import default_target
from vggdeploy.sampling import centre_crops, check_images, mixed_views, split_folder

LEAST_IMAGES, CALIBRATION_IMAGES, HELD_OUT_IMAGES = 8, 128, 64


@dataclass(frozen=True)
class Export:
    path: Path
    manifest: Manifest
    check: Check
    calibration_images: int


def export_onnx(
    model: Network | StrPath,
    path: StrPath,
    *,
    precision: Precision = "fp32",
    target: Target | None = None,
    calibration: StrPath | None = None,
    input_type: InputType = "uint8",
    progress: Progress = silent,
) -> Export:
    """Write `model` (a network, an architecture, a Hugging Face id or a checkpoint) as one ONNX file.

    int8 needs `calibration`, a folder of typical images, and is made for one `target`. The file appears only once it
    has passed its check against PyTorch.
    """
    require_choice("precision", precision, get_args(Precision))
    require_choice("input type", input_type, get_args(InputType))
    if target is not None:
        require_choice("target", target, get_args(Target))
    if precision == "int8" and calibration is None:
        raise UsageError("int8 needs images to calibrate on. Add --calib DIR, a folder of typical inputs.")
    if precision != "int8" and calibration is not None:
        raise UsageError(f"Calibration images are for int8, not {precision}. Add --int8, or drop --calib.")
    path = check_output(path, ".onnx")
    split = (
        ([], [])
        if calibration is None
        else split_folder(calibration, LEAST_IMAGES, CALIBRATION_IMAGES, HELD_OUT_IMAGES)
    )

    network = fold(model if isinstance(model, Network) else load_model(model))
    target = (target or default_target()) if precision == "int8" else None
    manifest = replace(network.manifest, precision=precision, target=target, input=input_type)
    check_images([*split[0], *split[1]], manifest)
    views, held_out = mixed_views(split[0], manifest), centre_crops(split[1], manifest)
    lowering: Lowering
    if precision != "int8":
        lowering = Lowering(network, manifest, choose_gains(network) if precision == "fp16" else None)
    elif target == "cpu":
        lowering = CpuInt8(network, manifest, calibrate(network, views, progress))
    else:
        lowering = TensorRTInt8(
            network, manifest, calibrate(network, views, progress), choose_gains(network, views[:4])
        )

    with replacing(path) as draft:
        draft.write_bytes(lowering.model().SerializeToString())
        del lowering  # its copy of the weights need not outlive the write
        check = check_file(draft, network, held_out, progress)
    return Export(path, manifest, check, len(views))
