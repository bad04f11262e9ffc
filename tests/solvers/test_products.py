import numpy as np
import pytest

from dfm import jit, kernel_cache
from dfm.solvers.simd import products


@pytest.mark.parametrize("has_x86_instruction", sorted({jit.HAS_AVX2, False}))
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (7, 50)])
def test_products_equal_numpys(monkeypatch, has_x86_instruction, rows, columns):
    if has_x86_instruction != jit.HAS_AVX2:
        monkeypatch.setattr(kernel_cache, "cache_folder", lambda: None)
        monkeypatch.setattr(products, "HAS_AVX2", False)
        monkeypatch.setattr(
            products, "_twin_products", products.operation(products._twin_products._defn)
        )
        monkeypatch.setattr(products, "_multiply", jit.kernel(products._multiply.py_func))
    rng = np.random.default_rng(0)
    left = rng.integers(-(2**13), 2**13, (100, 2))
    right = rng.integers(-512, 513, (9, products.padded(columns), 2))
    starts, offsets = rng.integers(50, size=rows), rng.integers(50, size=9)
    factors = products.twins(left).ravel(), products.twins(right)[..., 0]
    found = products.products(factors[0], starts, offsets, factors[1])
    expected = np.einsum("mkt,knt->mn", left[starts[:, None] + offsets], right)
    np.testing.assert_array_equal(found, expected)
