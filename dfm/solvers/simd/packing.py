"""Getting the images of a batch of pairs into lanes."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.solvers.simd.device import Batch, active
from dfm.solvers.simd.lanes import Lanes

WIDEST_LOAD = 16  # bytes, of a GPU's thread
PACKED_AT_ONCE = {False: 2**18, True: 2**28}  # bytes, by `Lanes.threaded`: a CPU's cache is small


def descriptor_words(channels: int, lanes: Lanes, *, squared: bool = False) -> int:
    """Each word holds one channel per byte. The rest are 0, but for `Packed`'s sum."""
    if squared:
        return 1
    if lanes.threaded:
        return -(-channels // WIDEST_LOAD) * WIDEST_LOAD // lanes.dtype.itemsize
    return -(-channels // lanes.dtype.itemsize) + 1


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
        together = max(1, PACKED_AT_ONCE[lanes.threaded] // self.size)
        for start in range(0, len(used), together):
            part = slice(start, start + together)
            descriptors = xp.asarray(images[used[part]])
            packed[part, ..., :channels] = descriptors
            if lanes.threaded:
                packed[part] ^= -128
            elif not squared:
                packed[part, ..., -lanes.dtype.itemsize] = np.einsum("...c->...", descriptors)
        self._starts = position * self.size
        self._width = batch.width

    def __len__(self) -> int:
        return len(self._starts)

    def starts(self, pairs: slice, offset: int = 0) -> NDArray[Any]:
        """Where each lane's image begins. Spare lanes repeat the pairs."""
        return active().put(np.resize(self._starts[pairs], self._width) + offset)
