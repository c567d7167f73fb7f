"""The two int8 forms of a chain, as Q/DQ pairs around standard operators. docs/export.md gives each host's rules."""

from collections.abc import Mapping

import numpy as np

from vggdeploy.export.calibration import Activation
from vggdeploy.export.lowering import Lowering
from vggdeploy.layers import Layer
from vggdeploy.manifest import Manifest
from vggdeploy.models.network import Network


class _Int8Lowering(Lowering):
    weight_limit: int

    def __init__(
        self,
        network: Network,
        manifest: Manifest,
        activations: Mapping[str, Activation],
        gains: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(network, manifest, gains)
        self.activations = activations

    def round_parameters(
        self, layer: Layer, least_scale: float | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The int8 weight, its scale for each output channel, and a bias that cancels the rounding's mean effect."""
        means = self.activations[layer.name].channel_means / np.float32(self.gain)
        weight, bias = self.take_parameters(layer)
        peaks = np.maximum(weight.max((1, 2, 3)), -weight.min((1, 2, 3)))
        scale = np.maximum(peaks / self.weight_limit, least_scale).astype(np.float32)
        if self.half:
            scale = scale.astype(np.float16).astype(np.float32)
        exact = weight / scale[:, None, None, None]
        whole = np.rint(exact).clip(-self.weight_limit, self.weight_limit).astype(np.int8)
        exact -= whole
        drift = exact.reshape(len(exact), -1) @ np.repeat(means, layer.kernel[0] * layer.kernel[1])
        return whole, scale, bias + scale * drift

    def dequantised(self, layer: Layer, role: str, whole: np.ndarray, scale: np.ndarray, axis: int = 0) -> str:
        name = f"{layer.name}/{role}"
        stored = self.graph.constant(f"{name}_int", whole), self.floats(layer, f"{role}_scale", scale)
        zero = self.graph.constant(f"{name}_zero", np.zeros(len(scale), whole.dtype))
        return self.graph.node("DequantizeLinear", name, *stored, zero, axis=axis)

    def requantise(self, x: str, scale: str, zero: str) -> str:
        whole = self.graph.node("QuantizeLinear", f"{x}/q", x, scale, zero)
        return self.graph.node("DequantizeLinear", f"{x}/dq", whole, scale, zero)


class TensorRTInt8(_Int8Lowering):
    """Signed and symmetric, on the inputs of each convolution, with fp16 biases and fp16 in between."""

    weight_limit = 127

    def conv(self, layer: Layer, x: str) -> str:
        _, peak = self.activations[layer.name].clipped_range(254, symmetric=True)
        least = float(np.finfo(np.float16).smallest_subnormal)
        scale = self.floats(layer, "input_scale", max(peak / self.gain / 127, least))
        x = self.requantise(x, scale, self.graph.constant(f"{layer.name}/input_zero", 0, np.int8))
        whole, scales, bias = self.round_parameters(layer, least)
        return self.conv_node(
            layer, x, self.dequantised(layer, "weight", whole, scales), self.floats(layer, "bias", bias)
        )


class CpuInt8(_Int8Lowering):
    """Unsigned activations, kept in 8 bits from the first convolution to the last."""

    # Without VNNI, x86 adds two 8-bit products in 16 bits and saturates silently. 2 × 255 × 64 still fits.
    weight_limit = 64

    def normalise(self) -> str:
        self.grids: dict[str, tuple[float, str, str]] = {}
        return self.on_grid(self.manifest.layers[0], super().normalise())

    def layer(self, layer: Layer, x: str) -> str:
        x = super().layer(layer, x)
        rest = self.manifest.layers[self.manifest.layers.index(layer) + 1 :]
        if not rest or rest[0].kind == "relu":
            return x
        return self.on_grid(next(later for later in rest if later.kind != "pool"), x)

    def on_grid(self, reader: Layer, x: str) -> str:
        """Quantise for the next layer that computes. A pool on the way uses the same grid, so it runs in 8 bits."""
        if reader.name not in self.grids:
            low, high = self.activations[reader.name].clipped_range(255, symmetric=False)
            step = (high - low) / 255
            zero = self.graph.constant(f"{reader.name}/input_zero", round(-low / step), np.uint8)
            self.grids[reader.name] = step, self.floats(reader, "input_scale", step), zero
        return self.requantise(x, *self.grids[reader.name][1:])

    def conv(self, layer: Layer, x: str) -> str:
        if layer is self.manifest.layers[-1]:  # 8-bit scores would tie and swap the closest classes
            return super().conv(layer, x)
        step = np.float32(self.grids[layer.name][0])
        # The floor keeps the int32 bias of a channel with vanishing weights in range.
        floor = np.maximum(np.abs(self.weights[f"{layer.name}.bias"]) / step / 2**29, 1e-20)
        whole, scales, bias = self.round_parameters(layer, floor)
        weight = self.dequantised(layer, "weight", whole, scales)
        return self.conv_node(
            layer,
            x,
            weight,
            self.dequantised(layer, "bias", np.rint(bias / (scales * step)).astype(np.int32), scales * step),
        )
