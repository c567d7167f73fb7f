"""int8 for CPUs: unsigned activations, kept in 8 bits from the pixels to the last layer.

Two rewrites keep ONNX Runtime on its fast kernels. Normalisation is a 1×1 convolution that also adds an empty fourth
channel. The fc layers are matrix products over their windows, so that a batch reads their weights once.
"""

from functools import cached_property

import numpy as np

from vggdeploy.export.quantisation import Int8Lowering
from vggdeploy.layers import Layer
from vggdeploy.manifest import INPUT

INPUT_LAYER = Layer("input", "conv", 4)


class CpuInt8(Int8Lowering):
    # Without VNNI, x86 adds two 8-bit products in 16 bits and saturates silently. 2 × 255 × 64 still fits.
    weight_limit = 64

    @cached_property
    def grids(self) -> dict[str, tuple[float, tuple[str, str]]]:
        """The step and the grid at the input of each layer that computes."""
        first = self.manifest.layers[0]
        ends = (np.array([[0], [255]]) - self.manifest.mean) / self.manifest.std
        grids = {}
        for layer in self.manifest.layers:
            if layer.name in self.activations:
                low, high = self.activations[layer.name].clipped_range(255, symmetric=False)
                if layer is first:  # every colour, whatever the calibration images held
                    low, high = min(ends.min(), 0), max(ends.max(), 0)
                step = (high - low) / 255
                grids[layer.name] = step, self.grid(layer, step, np.uint8(round(-low / step)))
        return grids

    def normalise(self) -> str:
        mean, std = np.array([[*self.manifest.mean, 0], [*self.manifest.std, 1]], np.float32)
        levels = self.grid(INPUT_LAYER, 1.0, np.uint8(0))
        if self.manifest.input == "float":
            x = self.quantise(INPUT, levels)
        else:
            x = self.graph.node("Transpose", "input/planes", INPUT, perm=[0, 3, 1, 2])
        x = self.dequantise(x, levels)
        identity = self.weight_limit * np.eye(4, 3, dtype=np.int8)[:, :, None, None]
        x = self.integer_conv(INPUT_LAYER, x, 1.0, identity, 1 / (self.weight_limit * std), -mean / std)
        return self.hand_to(self.manifest.layers[0], x)

    def layer(self, layer: Layer, x: str) -> str:
        x = super().layer(layer, x)
        rest = self.after(layer)
        if not rest or rest[0].kind == "relu":
            return x
        # A pool uses the grid of the layer after it, and so runs in 8 bits.
        return self.hand_to(next(later for later in rest if later.kind != "pool"), x, rest[0])

    def hand_to(self, reader: Layer, x: str, following: Layer | None = None) -> str:
        """Round to the reader's grid. The fc layers cut their windows from the integers, so they get those."""
        grid = self.grids[reader.name][1]
        x = self.quantise(x, grid)
        return x if following and self.is_fc(following) else self.dequantise(x, grid)

    def conv(self, layer: Layer, x: str) -> str:
        if self.is_fc(layer):
            return self.fc(layer, x)
        step = self.grids[layer.name][0]
        # The floor keeps the int32 bias of a channel with vanishing weights in range.
        floor = np.maximum(np.abs(self.weights[f"{layer.name}.bias"]) / step / 2**24, 1e-20)
        whole, scales, bias = self.round_parameters(layer, floor)
        if layer is self.manifest.layers[0]:
            whole = np.pad(whole, [(0, 0), (0, 1), (0, 0), (0, 0)])
        return self.integer_conv(layer, x, step, whole, scales, bias)

    def integer_conv(
        self, layer: Layer, x: str, step: float, whole: np.ndarray, scales: np.ndarray, bias: np.ndarray
    ) -> str:
        bias_scales = scales * np.float32(step)
        weight = self.dequantised(layer, "weight", whole, scales)
        offset = self.dequantised(layer, "bias", np.rint(bias / bias_scales).astype(np.int32), bias_scales)
        return self.conv_node(layer, x, weight, offset)

    def fc(self, layer: Layer, x: str) -> str:
        """Works channels-last, and ends in float: 8-bit scores would tie and swap the closest classes."""
        graph, name = self.graph, layer.name
        if layer is next(filter(self.is_fc, self.manifest.layers)):
            x = graph.node("Transpose", f"{name}/cells", x, perm=[0, 2, 3, 1])
        x = self.windows(self.windows(x, 2, layer.kernel[1]), 1, layer.kernel[0])
        whole, scales, bias = self.round_parameters(layer, 1e-20)
        weight = self.dequantised(layer, "weight", whole.transpose(2, 3, 1, 0).reshape(-1, len(whole)), scales, axis=1)
        x = graph.node("MatMul", f"{name}/product", self.dequantise(x, self.grids[name][1]), weight)
        x = graph.node("Add", name, x, self.floats(layer, "bias", bias))
        return x if self.after(layer) else graph.node("Transpose", f"{name}/planes", x, perm=[0, 3, 1, 2])

    def windows(self, x: str, axis: int, length: int) -> str:
        """Stack each run of `length` cells along `axis` into the channels of its first cell."""
        if length == 1:
            return x
        shifted = []
        for start in range(length):
            name = f"{x}/shift{start}"
            bounds = {"start": start, "end": start + 1 - length or 2**31 - 1, "axis": axis}
            inputs = [self.graph.constant(f"{name}/{role}", [value], np.int64) for role, value in bounds.items()]
            shifted.append(self.graph.node("Slice", name, x, *inputs))
        return self.graph.node("Concat", f"{x}/windows", *shifted, axis=3)

    def after(self, layer: Layer) -> tuple[Layer, ...]:
        return self.manifest.layers[self.manifest.layers.index(layer) + 1 :]

    def is_fc(self, layer: Layer) -> bool:
        return layer.kind == "conv" and all(later.kind != "pool" for later in self.after(layer))
