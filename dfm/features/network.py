"""A face recognition network in an ONNX file, as ONNX Runtime runs it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.errors import InputError

BATCH = 8  # where the network declares none
USUAL_SIDE = 112  # the same
MOST_SIDE, MOST_BATCH, MOST_VALUES = 1024, 256, 2**16  # far above any face network's
FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
FATAL_ONLY = 4  # of the runtime's log: its errors are raised too


class Network:
    def __init__(self, content: bytes, name: str) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # a worker has one core
        options.log_severity_level = FATAL_ONLY
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # the runtime's errors share no other base
            raise InputError(f"{name} is not a whole ONNX network that can run: {error}") from error
        self._name, inputs = name, self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in FLOATS:
            taken = ", ".join(f"{each.type} {each.shape}" for each in inputs)
            raise InputError(f"{name} must take one batch of images as floats, and takes {taken}")
        self._input = inputs[0]
        batch, *sizes = (n if isinstance(n, int) and n > 0 else None for n in self._input.shape)
        self._has_channels_first = sizes[0] in (1, 3)
        channels = sizes.pop(0 if self._has_channels_first else -1)
        self.shape = sizes[0] or USUAL_SIDE, sizes[1] or USUAL_SIDE
        self.is_grey, self._batch = channels == 1, batch or BATCH
        if channels not in (1, 3) or max(self.shape) > MOST_SIDE or self._batch > MOST_BATCH:
            raise InputError(
                f"{name} must take up to {MOST_BATCH} images of 1 or 3 channels and up to "
                f"{MOST_SIDE} pixels a side, and takes {self._input.shape}"
            )

    def embed(self, images: NDArray[Any]) -> NDArray[np.float64]:
        """From (images, rows, columns, channels) to (images, values).

        Every batch is filled up, since the runtime's last bits depend on a batch's size.
        """
        padding = [(0, -len(images) % self._batch), (0, 0), (0, 0), (0, 0)]
        filled = np.pad(images, padding, mode="edge").astype(FLOATS[self._input.type])
        if self._has_channels_first:
            filled = np.ascontiguousarray(filled.transpose(0, 3, 1, 2))
        batches = np.split(filled, len(filled) // self._batch)
        return np.concatenate(list(map(self._run, batches)))[: len(images)]

    def _run(self, batch: NDArray[Any]) -> NDArray[np.float64]:
        try:
            outputs = self._session.run(None, {self._input.name: batch})
        except Exception as error:
            raise InputError(f"{self._name} fails on an input {batch.shape}: {error}") from error
        shapes = [np.shape(output) for output in outputs]
        # Some also give a norm or a quality. A detector gives many long outputs.
        embeddings = [output for output in outputs if np.size(output) > len(batch)]
        if len(embeddings) != 1 or len(embeddings[0]) != len(batch):
            raise InputError(
                f"{self._name} is no face recognition network: for {len(batch)} images it must "
                f"give one embedding each, and gives the shapes {', '.join(map(str, shapes))}"
            )
        if embeddings[0][0].size > MOST_VALUES:
            raise InputError(f"{self._name} gives over {MOST_VALUES:,} values for an image")
        return np.asarray(embeddings[0], np.float64).reshape(len(batch), -1)
