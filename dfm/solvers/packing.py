"""Getting the images of a batch of pairs into lanes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.jit import kernel
from dfm.solvers.lanes import Lanes, interleave_block


def pack_descriptors(descriptors: NDArray[np.int8], lanes: Lanes) -> NDArray[Any]:
    """Descriptors (..., channels) as words (..., words) for `load_descriptor`.

    Each word holds one channel per byte. One more word at the end holds the sum of the channels.
    """
    per_word, channels = lanes.dtype.itemsize, descriptors.shape[-1]
    packed = np.zeros((*descriptors.shape[:-1], descriptor_words(channels, lanes)), lanes.dtype)
    packed.view(np.int8)[..., :channels] = descriptors
    packed.view(np.int8)[..., -per_word] = np.einsum("...c->...", descriptors)
    return packed


def descriptor_words(channels: int, lanes: Lanes) -> int:
    return -(-channels // lanes.dtype.itemsize) + 1


class Packed:
    """The images on one side of some pairs, each packed once, as one run of words."""

    def __init__(
        self,
        images: NDArray[Any],
        indices: ArrayLike,
        lanes: Lanes,
        pack: Callable[[NDArray[Any]], NDArray[Any]],
    ) -> None:
        used, position = np.unique(np.asarray(indices, np.intp), return_inverse=True)
        size = pack(images[used[0]]).size
        # Interleaving reads a whole block of words, which may run past the last image.
        self.words = np.zeros(len(used) * size + lanes.width, lanes.dtype)
        for n, index in enumerate(used):
            self.words[n * size : (n + 1) * size] = pack(images[index]).ravel()
        self._starts, self._lanes = position * size, lanes

    def __len__(self) -> int:
        return len(self._starts)

    def starts(self, batch: slice) -> NDArray[np.intp]:
        """Where each lane's image begins. Spare lanes repeat the batch."""
        return np.resize(self._starts[batch], self._lanes.width)


@kernel
def interleave(
    lanes: Lanes, words: NDArray[Any], starts: NDArray[Any], table: NDArray[Any]
) -> None:
    """Fill each lane of a table, of at least `width` rows, with the words from its start on."""
    for block in range(0, len(table), lanes.width):
        row = min(block, len(table) - lanes.width)
        interleave_block(lanes, table, row, words, starts, row)
