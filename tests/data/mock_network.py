"""A small ONNX network with random weights."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def write_network(path, shape=("N", 3, 112, 112), seed=0, outputs=1):
    """Pools its input, and projects that at random."""
    nodes, source, sizes = [], "image", shape[1:]
    if shape[1] not in (1, 3):
        nodes.append(helper.make_node("Transpose", ["image"], ["planes"], perm=[0, 3, 1, 2]))
        source, sizes = "planes", (shape[3], *shape[1:3])
    weights = np.random.default_rng(seed).normal(size=(np.prod(sizes) // 64, 64))
    nodes += [
        helper.make_node("AveragePool", [source], ["pooled"], kernel_shape=[8, 8], strides=[8, 8]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        *(helper.make_node("MatMul", ["flat", "weights"], [f"out{n}"]) for n in range(outputs)),
    ]
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)],
        [
            helper.make_tensor_value_info(f"out{n}", TensorProto.FLOAT, [shape[0], 64])
            for n in range(outputs)
        ],
        [numpy_helper.from_array(weights.astype(np.float32), "weights")],
    )
    path.parent.mkdir(exist_ok=True)
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path
