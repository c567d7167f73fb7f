"""Removes what only training needs.

With s = γ / √(variance + ε), batch norm after a convolution is the convolution with weight s·W and bias
s·(b − mean) + β. Dropout is the identity.
"""

from dataclasses import replace

import torch
from torch import nn

from vggdeploy.layers import Layer
from vggdeploy.models.network import Network


@torch.no_grad()
def fold(network: Network) -> Network:
    """The same function on the CPU, as a chain of convolutions, ReLUs, pools and LRN. Unchanged tensors are shared."""
    layers: list[Layer] = []
    weights: dict[str, torch.Tensor] = {}
    for layer, module in zip(network.manifest.layers, network.layers, strict=True):
        if isinstance(module, nn.BatchNorm2d):
            weight, bias = (f"{layers[-1].name}.{name}" for name in ("weight", "bias"))
            norm = {name: tensor.cpu() for name, tensor in module.state_dict().items()}
            scale = norm["weight"] * (norm["running_var"] + module.eps).rsqrt()
            weights[weight] = weights[weight] * scale[:, None, None, None]
            weights[bias] = (weights[bias] - norm["running_mean"]) * scale + norm["bias"]
        elif layer.kind != "dropout":
            layers.append(layer)
            weights |= {f"{layer.name}.{name}": tensor.cpu() for name, tensor in module.state_dict().items()}
    return Network.from_weights(replace(network.manifest, layers=tuple(layers)), weights)
