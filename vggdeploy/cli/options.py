"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vggdeploy.errors import UsageError

Artifact = Annotated[Path, Argument(help="An ONNX file, an engine or a checkpoint.", show_default=False)]
Model = Annotated[str, Argument(help="An architecture (its published weights), a Hugging Face id or a checkpoint.")]
MethodName = Annotated[str, Option("--method", help="center, dense, multicrop or both.")]
Scales = Annotated[str | None, Option(help="Short sides, such as 256,384,512.", show_default="the model's test scale")]
Flip = Annotated[bool, Option(help="Average with the mirror image. The centre crop never does.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N.", show_default="cuda for an engine, else cpu")]
Fuse = Annotated[list[Path] | None, Option(help="Another artifact to average with. May be repeated.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
TargetName = Annotated[
    str | None, Option("--target", help="cpu or tensorrt.", show_default="tensorrt if it can run here, else cpu")
]


def parse_scales(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise UsageError(f"--scales takes whole numbers with commas, such as 256,384,512, not {text!r}.") from None


def stem(model: str) -> str:
    """What a default output's name starts with. Every run has a best.safetensors, so its folder tells them apart."""
    name = Path(model).name.removesuffix(".safetensors")
    return Path(model).resolve().parent.name if name == "best" else name
