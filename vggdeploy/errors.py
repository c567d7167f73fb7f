"""The errors that a user can mend. Each message names what was received, what is allowed and the remedy."""

from collections.abc import Collection


class VggDeployError(Exception):
    """Base of every error that this package raises on purpose."""


class UsageError(VggDeployError, ValueError):
    """An argument, or a combination of arguments, that makes no sense."""


class ShapeError(UsageError):
    """A batch whose type or size the model or the engine does not accept."""


class DataError(VggDeployError):
    """An image, a folder or a labels file that can't be used."""


class ArtifactError(VggDeployError):
    """A checkpoint, ONNX file or engine that is missing, damaged or not ours."""


class DeviceError(VggDeployError):
    """A device or a vendor's library that was asked for and can't be had, or that failed."""


class ExportError(VggDeployError):
    """A model that can't be written or built faithfully."""


class CompressionError(VggDeployError):
    """A compressed model that strays too far from its original."""


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")
