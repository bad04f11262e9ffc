"""What a user's `fit` returns, in the types that a store can hold, and back again."""

from typing import Any

import numpy as np

from dfm.named_arrays import Arrays

FORM = "-form"  # after a name, which as an identifier has no hyphen


def as_stored(state: Arrays) -> Arrays:
    """A store would take a 0 of truths or of unsigned numbers for "not written"."""
    stored = {}
    for name, values in state.items():
        dtype = values.dtype if values.dtype.kind == "f" else np.int64
        stored[name] = np.atleast_1d(values).astype(dtype)
        stored[name + FORM] = np.array([ord(values.dtype.kind), values.itemsize, values.ndim])
    return stored


def as_returned(stored: Arrays) -> dict[str, Any]:
    state = {}
    for name in (name for name in stored if not name.endswith(FORM)):
        kind, size, dimensions = stored[name + FORM].tolist()
        values = stored[name].astype(f"{chr(kind)}{size}")
        state[name] = values if dimensions else values[0]
    return state
