"""Each call of a user's object, with the check of what it returns.

These run in the object's own process, so only plain, checked values leave it. That process starts
quickly because this module does not import Numba.
"""

import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data import images
from dfm.data.images import Grey
from dfm.methods.users.photograph import Photograph
from dfm.named_arrays import Arrays

MOST_FEATURES = 10**6  # of a matcher, for one image
MOST_CHANNELS = 2048  # as many as the widest layer of a ResNet; their covariance takes 32 MB
GREATEST_NUMBER = float(np.finfo(np.float32).max)
NOT_USERS = ("dfm", "__main__", "__mp_main__", "sitecustomize")
STANDARD_LIBRARY = sysconfig.get_path("stdlib")
PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
A_PLACE = "a box (x, y, w, h) with w and h above 0, five points (5, 2), or None"


class ContractError(Exception):
    """Its message goes on from the stage's name."""


def _broken(returned: Any, expected: str) -> ContractError:
    return ContractError(f"returned {_described(returned)}; expected {expected}")


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        what = f"an array of {value.dtype} with the shape {value.shape}"
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            return f"{what} that holds NaN or infinity"
        return f"{what}, {value.tolist()}" if value.size <= 10 else what
    if value is None:
        return "None"
    text = " ".join(repr(value).split())
    if len(text) > 60:
        length = f" of length {len(value)}" if isinstance(value, list | tuple | dict) else ""
        return f"a {type(value).__name__}{length}"
    return f"the {type(value).__name__} {text}"


def _numbers(returned: Any, expected: str) -> NDArray[Any]:
    """An array of finite real numbers."""
    try:
        array = np.asarray(returned)
    except ValueError, TypeError:  # it is ragged
        raise _broken(returned, expected) from None
    if array.dtype.kind not in "buif" or not (np.abs(array) <= GREATEST_NUMBER).all():
        raise _broken(returned, expected)
    return array


def _number(returned: Any, expected: str) -> float:
    array = _numbers(returned, expected)
    if array.size != 1:
        raise _broken(returned, expected)
    return float(array.item())


def _place(returned: Any) -> NDArray[np.float64] | None:
    if returned is None:
        return None
    array = _numbers(returned, A_PLACE).astype(np.float64)
    is_box = array.shape == (4,) and array[2:].min() > 0
    if not (is_box or array.shape == (5, 2)):
        raise _broken(returned, A_PLACE)
    return array


def fit(stage: Any, samples: list[Any]) -> Arrays:
    returned, expected = stage.fit(samples), "from `fit` a dict of names and arrays of numbers"
    if not isinstance(returned, Mapping):
        raise _broken(returned, expected)
    state = {}
    for name, values in returned.items():
        array = _numbers(values, expected)
        if not (isinstance(name, str) and name.isascii() and name.isidentifier() and array.size):
            raise _broken({name: values}, expected)
        state[name] = array
    return state


def find(detector: Any, colours: Path | NDArray[Any]) -> NDArray[np.float64] | None:
    return _place(detector.find(images.as_rgb(colours)))


def align(aligner: Any, photograph: Photograph) -> NDArray[np.float64] | None:
    return _place(aligner.align(photograph))


def describe(descriptor: Any, crop: Grey, border: int, stride: int) -> NDArray[np.float32]:
    """Of every `stride`th pixel inside the border."""
    rows, columns = crop.shape
    expected = (
        f"finite floats with the shape ({rows}, {columns}, channels): the crop's rows and "
        f"columns, and 1 to {MOST_CHANNELS:,} channels"
    )
    returned = descriptor.describe(crop.copy())
    array = _numbers(returned, expected)
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[:2] != crop.shape or not 0 < array.shape[2] <= MOST_CHANNELS:
        raise _broken(returned, expected)
    inside = array[border : rows - border : stride, border : columns - border : stride]
    return inside.astype(np.float32)


def solve(
    solver: Any, template: NDArray[np.float32], target: NDArray[np.float32]
) -> tuple[NDArray[np.int16], float | None]:
    """The field, and the energy if the solver gives one."""
    reach, shape = (len(target) - len(template)) // 2, (*template.shape[:2], 2)
    expected = (
        f"a field with the shape {shape} and values within -{reach}..{reach}, "
        "or such a field and its energy"
    )
    field, energy = solver.solve(template.copy(), target.copy()), None  # other pairs use them too
    if isinstance(field, tuple) and len(field) == 2:
        field, energy = field[0], _number(field[1], "one finite number as the energy")
    whole_pixels = np.rint(_numbers(field, expected))
    if whole_pixels.shape != shape:
        raise _broken(field, expected)
    if (largest := np.abs(whole_pixels).max()) > reach:
        raise ContractError(f"returned a displacement of {largest:g}; expected {expected}")
    return whole_pixels.astype(np.int16), energy


def score(
    stage: Any, template: NDArray[np.float32], warped: NDArray[np.float32], field: NDArray[np.int16]
) -> float:
    return _number(stage.score(template, warped, field.copy()), "one finite number")


def prepare(matcher: Any, photograph: Photograph) -> NDArray[Any] | None:
    returned = matcher.prepare(photograph)
    if returned is None:
        return None
    features = np.atleast_1d(returned)
    if features.dtype.kind not in "buif" or not 0 < features.size <= MOST_FEATURES:
        raise ContractError(
            f"prepared {features.size:,} values of the type {features.dtype}, "
            f"not 1 to {MOST_FEATURES:,} real numbers"
        )
    return features.astype(np.result_type(features, np.float32))


def compare(matcher: Any, gallery: NDArray[Any], probe: NDArray[Any]) -> float:
    gallery.flags.writeable = probe.flags.writeable = False  # other pairs use them too
    unlike = float(matcher.score(gallery, probe))
    if not abs(unlike) <= GREATEST_NUMBER:
        raise ContractError("gave a score of NaN or infinity")
    return unlike


def source_digests(_: Any) -> dict[str, str]:
    """Of each imported module that is the user's own, by its name."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        is_library = file.is_relative_to(STANDARD_LIBRARY) or PACKAGE_FOLDERS & set(file.parts)
        if file.suffix == ".py" and not is_library and name.partition(".")[0] not in NOT_USERS:
            found[name] = images.file_digest(file)
    return found
