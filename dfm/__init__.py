"""Dense deformable face matching on large galleries."""

import lazy_loader

__version__ = "0.2.0"

# The stub lists the public names. Each is imported on first use, because `dfm --help` and Dask's
# workers need none of xarray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
