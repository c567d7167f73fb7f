"""The file beside an engine. The plan stays plain, so that `trtexec` loads it; docs/tensorrt.md has the fields."""

import hashlib
import json
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vggdeploy.errors import ArtifactError
from vggdeploy.manifest import Manifest
from vggdeploy.runtime.driver import Gpu
from vggdeploy.runtime.tensorrt.shapes import Profile

FORMAT_VERSION = 1
BUILD_AGAIN = "Build the engine again with `vggdeploy build FILE.onnx`."


def sidecar_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def digest(plan: bytes | memoryview) -> str:
    return hashlib.sha256(plan).hexdigest()


@dataclass(frozen=True)
class Sidecar:
    manifest: Manifest
    plan_bytes: int
    plan_sha256: str
    tensorrt: str
    gpu: Gpu | None  # None for a portable plan, which TensorRT-RTX finishes on the GPU that loads it
    profiles: tuple[Profile, ...]
    source: str  # the ONNX file, relative to the engine's folder, so that the two can move together
    options: dict[str, Any]  # those of `vggdeploy build` that were not left at their defaults

    def to_json(self) -> str:
        fields = {**asdict(self), "manifest": json.loads(self.manifest.to_json())}
        return json.dumps({"format": FORMAT_VERSION, **fields})

    @classmethod
    def read(cls, engine: Path) -> "Sidecar":
        path = sidecar_path(engine)
        if not engine.is_file():
            raise ArtifactError(f"There is no engine at {engine}. Make one with `vggdeploy build FILE.onnx`.")
        if not path.is_file():
            raise ArtifactError(
                f"{engine} has no {path.name} beside it, so its labels and shapes are unknown. "
                "Copy the two files together, or run `vggdeploy build FILE.onnx` again."
            )
        try:
            fields = json.loads(path.read_bytes())
            version = fields.pop("format")
            if version != FORMAT_VERSION:
                raise ArtifactError(
                    f"{path} has format version {version}, and this vggdeploy reads version {FORMAT_VERSION}. "
                    f"{BUILD_AGAIN}"
                )
            fields["manifest"] = Manifest.from_json(json.dumps(fields["manifest"]), path)
            fields["gpu"] = None if fields["gpu"] is None else Gpu(**fields["gpu"])
            fields["profiles"] = tuple(
                Profile(entry["name"], tuple(entry["least"]), tuple(entry["tuned"]), tuple(entry["most"]))
                for entry in fields["profiles"]
            )
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ArtifactError(f"{path} is damaged ({error!r}). {BUILD_AGAIN}") from error

    def rebuild(self, engine: Path, **changes: object) -> str:
        """The sentence that ends an error: the command that built this engine, with `changes` to its options."""
        source = (engine.parent.resolve() / self.source).resolve()
        words = ["vggdeploy", "build", str(source), "-o", str(engine.with_suffix(".engine"))]
        for name, value in {**self.options, **changes}.items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            elif value is not None:
                words += [f"--{flag}", str(value)]
        return f"Rebuild it with: {shlex.join(words)}"

    def read_plan(self, engine: Path) -> bytes:
        """TensorRT trusts a plan's contents, so a damaged one must not reach it."""
        plan = engine.read_bytes()
        if len(plan) != self.plan_bytes:
            found, expected = f"{len(plan):,} bytes", f"{self.plan_bytes:,}"
        elif (sha256 := digest(plan)) != self.plan_sha256:
            found, expected = f"the SHA-256 {sha256[:12]}", self.plan_sha256[:12]
        else:
            return plan
        raise ArtifactError(
            f"{engine} has {found}, but {sidecar_path(engine).name} says {expected}: the plan is cut off, damaged "
            f"or from another build. {self.rebuild(engine)}"
        )
