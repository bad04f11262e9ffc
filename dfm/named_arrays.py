"""Arrays by name: the form in which fitted state and each image's results are stored."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def stack(rows: Sequence[Mapping[str, Any]]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def digest_of(arrays: Mapping[str, NDArray[Any]]) -> str:
    content = hashlib.sha256()
    for name, values in sorted(arrays.items()):
        content.update(f"{name} {values.dtype} {values.shape}".encode())
        content.update(values.tobytes())
    return content.hexdigest()


def of_bytes(content: bytes) -> NDArray[np.int8]:
    """A file as a state. Base64 avoids the least value, which a store keeps for "not written"."""
    return np.frombuffer(base64.b64encode(content), np.int8)


def as_bytes(state: NDArray[np.int8]) -> bytes:
    return base64.b64decode(state.tobytes())
