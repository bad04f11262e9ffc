"""YuNet's weights: the file that DFM_YUNET names, or else the model hub's."""

import hashlib
import os
import tempfile
from functools import cache, partial
from pathlib import Path

from dfm.errors import InputError
from dfm.faces.yunet import Yunet

VARIABLE = "DFM_YUNET"
REPOSITORY, FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
MOST_BYTES = 10**7  # the network has a fortieth of that


class NoWeightsError(InputError):
    """They cannot be had here, so another detector may serve."""


def weights() -> bytes:
    if name := os.environ.get(VARIABLE):
        return _named(Path(name).expanduser())
    content, problem = _from_hub()
    if problem:
        raise NoWeightsError(f"YuNet's weights {problem}, and {VARIABLE} names no file")
    return content


def digest_of_weights() -> str:
    return hashlib.sha256(weights()).hexdigest()


def weights_with(digest: str) -> bytes:
    content = weights()
    if hashlib.sha256(content).hexdigest() != digest:
        raise InputError(
            f"this store was begun with other weights of YuNet, whose SHA-256 is {digest}: "
            f"name their file in {VARIABLE}"
        )
    return content


def _named(path: Path) -> bytes:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{VARIABLE} names {path}, which is too large to be YuNet")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{VARIABLE} names {path}, which cannot be read: {error.strerror}"
        ) from error
    Yunet(content).check(f"{path}, which {VARIABLE} names,")
    return content


@cache
def _from_hub() -> tuple[bytes, str]:
    """The file, or why there is none. The hub's own cache keeps it from one run to the next."""
    try:
        content = _download()
    except Exception as error:  # its HTTP client's errors share no base with its own
        return b"", f"cannot be fetched from the model hub ({type(error).__name__})"
    if hashlib.sha256(content).hexdigest() != SHA256:
        return b"", "came from the model hub with another digest"
    return content, ""


def _download() -> bytes:
    from huggingface_hub import hf_hub_download

    fetch = partial(hf_hub_download, REPOSITORY, FILE, revision=REVISION, token=False)
    try:
        return Path(fetch()).read_bytes()
    except OSError as error:
        if error.errno is None:  # the hub's own, and no fault of the cache's disk
            raise
    with tempfile.TemporaryDirectory() as folder:  # else a full HOME would change the detector
        return Path(fetch(cache_dir=folder)).read_bytes()
