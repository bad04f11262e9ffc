"""Finding the GPU of this process, or saying why there is none."""

import platform
from functools import cache
from importlib.util import find_spec
from typing import Any

from dfm.cuda.device import Gpu, Hardware
from dfm.errors import InputError

OLDEST = (7, 5)  # the compute capability that CUDA 13 needs


def _cupy() -> Any:
    if not (find_spec("cupy") and find_spec("numba_cuda")):
        raise InputError("device cuda needs the extra: pip install '.[cuda]' in dfm's checkout")
    import cupy

    return cupy


def count_gpus() -> int:
    cupy = _cupy()
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise InputError(f"device cuda needs an NVIDIA GPU and its driver: {error}") from error


@cache
def first_gpu() -> Gpu:
    """The first that CUDA_VISIBLE_DEVICES shows."""
    count_gpus()
    cupy = _cupy()
    about = cupy.cuda.runtime.getDeviceProperties(0)
    hardware = Hardware(
        name=about["name"].decode(),
        identity=f"{platform.node()} {cupy.cuda.Device(0).pci_bus_id} {about['uuid']!r}",
        capability=(about["major"], about["minor"]),
        processors=about["multiProcessorCount"],
        memory=cupy.cuda.runtime.memGetInfo()[0],
        shared_memory=about["sharedMemPerBlockOptin"],
    )
    if hardware.capability < OLDEST:
        raise InputError(f"the {hardware.name} is older than compute capability 7.5")
    return Gpu(cupy, hardware)


def first_hardware() -> Hardware:
    return first_gpu().hardware
