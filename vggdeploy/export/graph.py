"""A thin writer of ONNX graphs that keeps the contract in docs/formats.md."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from vggdeploy import __version__
from vggdeploy.manifest import INPUT, LOGITS, METADATA_KEY, SCORE_MAP, Manifest

OPSET, IR_VERSION = 19, 9


class Graph:
    """Each call appends to `model` and returns the name of the new tensor."""

    def __init__(self, manifest: Manifest) -> None:
        classes = len(manifest.labels)
        pixel = TensorProto.FLOAT if manifest.input == "float" else TensorProto.UINT8
        inputs = [helper.make_tensor_value_info(INPUT, pixel, manifest.input_shape("batch", "height", "width"))]
        outputs = [
            helper.make_tensor_value_info(LOGITS, TensorProto.FLOAT, ["batch", classes]),
            helper.make_tensor_value_info(SCORE_MAP, TensorProto.FLOAT, ["batch", classes, "rows", "columns"]),
        ]
        self.model: onnx.ModelProto = helper.make_model(
            helper.make_graph([], manifest.architecture, inputs, outputs),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="vggdeploy",
            producer_version=__version__,
        )
        helper.set_model_props(self.model, {METADATA_KEY: manifest.to_json()})

    def constant(self, name: str, value: Any, dtype: Any = None) -> str:
        array = np.asarray(value, dtype)
        # Filled in place: numpy_helper's route would copy the 400 MB of fc6 twice more.
        tensor = self.model.graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor.raw_data = array.tobytes()
        return name

    def node(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.model.graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def cast(self, name: str, tensor: str, dtype: Any) -> str:
        return self.node("Cast", name, tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def rename_last(self, name: str) -> str:
        self.model.graph.node[-1].output[0] = name
        return name
