"""Getting the images of a batch of pairs into lanes."""

from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import ArrayLike, NDArray

from dfm.jit import kernel
from dfm.solvers.simd.device import Batch, active
from dfm.solvers.simd.lanes import Constant, Lanes, operation, reduce_llvm

WIDEST_LOAD = 16  # bytes, of a GPU's thread
PACKED_AT_ONCE = 2**28  # bytes, on a GPU


def descriptor_words(channels: int, lanes: Lanes, *, squared: bool = False) -> int:
    """Each word holds one channel per byte. The rest are 0, but for `Packed`'s sum."""
    if squared:
        return 1
    if lanes.threaded:
        return -(-channels // WIDEST_LOAD) * WIDEST_LOAD // lanes.dtype.itemsize
    return -(-channels // lanes.dtype.itemsize) + 1


@operation
def _copy_and_sum(_: Any, channels: Any, source: Any, target: Any) -> Any:
    """Copy the first bytes of a contiguous array as one vector, and give their sum's low byte."""
    kind = ir.VectorType(ir.IntType(8), channels.known.value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arrays = zip((source, target), args[1:], strict=True)
        starts = (context.make_array(typ)(context, builder, a).data for typ, a in arrays)
        read, written = (builder.bitcast(start, kind.as_pointer()) for start in starts)
        descriptor = builder.load(read, align=1)
        builder.store(descriptor, written, align=1)
        return reduce_llvm(builder, "add", descriptor)

    return types.int8(channels, source, target), generate


@kernel
def _pack_images(
    channels: Constant,
    images: NDArray[np.int8],
    used: NDArray[np.intp],
    packed: NDArray[np.int8],
    sum_at: int,
) -> None:
    """NumPy takes three times as long, which counts where few pairs share an image."""
    for n in range(len(used)):
        source, target = images[used[n]], packed[n]
        for y in range(source.shape[0]):
            for x in range(source.shape[1]):
                target[y, x, sum_at] = _copy_and_sum(channels, source[y, x], target[y, x])


class Packed:
    """The images (images, ..., channels) on one side of some pairs, each once, as a run of words.

    For a CPU's L1 distance, each descriptor's last word holds the sum of its channels. A GPU has
    instructions for unsigned bytes, so there 128 is added to each.
    """

    def __init__(
        self, images: NDArray[np.int8], indices: ArrayLike, batch: Batch, *, squared: bool = False
    ) -> None:
        xp, lanes = active().xp, batch.lanes
        channels = images.shape[-1]
        used, position = np.unique(np.asarray(indices, np.intp), return_inverse=True)
        image_shape = images.shape[1:-1]
        self.size = prod(image_shape) * descriptor_words(channels, lanes, squared=squared)
        # Interleaving reads a whole block of words, which may run past the last image.
        self.words = xp.zeros(len(used) * self.size + lanes.width, lanes.dtype)
        packed = self.words[: -lanes.width].view(np.int8).reshape(len(used), *image_shape, -1)
        if lanes.threaded:
            together = max(1, PACKED_AT_ONCE // self.size)
            for start in range(0, len(used), together):
                part = slice(start, start + together)
                packed[part, ..., :channels] = xp.asarray(images[used[part]])
                packed[part] ^= -128
        elif squared:
            packed[..., :channels] = images[used]
        else:
            images = images if images.strides[-1] == 1 else np.ascontiguousarray(images)
            sum_at, known = packed.shape[-1] - lanes.dtype.itemsize, Constant(channels)
            for layer in np.ndindex(image_shape[:-2]):
                _pack_images(known, images[:, *layer], used, packed[:, *layer], sum_at)
        self._starts = position * self.size
        self._width = batch.width

    def __len__(self) -> int:
        return len(self._starts)

    def starts(self, pairs: slice, offset: int = 0) -> NDArray[Any]:
        """Where each lane's image begins. Spare lanes repeat the pairs."""
        return active().put(np.resize(self._starts[pairs], self._width) + offset)
