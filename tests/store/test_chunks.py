import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dfm.errors import DamagedStoreError
from dfm.store.arrays import ArrayGroup, create_array, read_metadata
from dfm.store.chunks import PlainArray

DTYPES = ["bool", "uint8", "int32", "float32", "float64", "T"]


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays")
    for dtype in DTYPES:
        array = create_array(folder / dtype, (7, 11), dtype, ["y", "x"], chunks=(3, 4))
        array[:5, 2:9] = np.arange(35).reshape(5, 7).astype(dtype)
    return ArrayGroup(folder)


@given(
    name=st.sampled_from(DTYPES),
    rows=st.integers(-7, 6) | st.slices(9),
    columns=st.integers(-11, 10) | st.slices(13),
)
def test_chunks_read_as_zarr_reads_them(group, name, rows, columns):
    plain = PlainArray.described(group.folder / name, read_metadata(group.folder / name))
    whole = group[name][...]
    assert plain.dtype == whole.dtype
    np.testing.assert_array_equal(plain[rows, columns], whole[rows, columns, ...], strict=True)


@pytest.mark.parametrize(
    "spoil", [lambda b: b"", lambda b: b[:-1], lambda b: b[:9] + b"?" + b[10:]]
)
def test_a_damaged_chunk_is_never_read(tmp_path, spoil):
    create_array(tmp_path / "a", [9], "float32", ["x"])[...] = np.arange(9)
    chunk = tmp_path / "a" / "c.0"
    chunk.write_bytes(spoil(chunk.read_bytes()))
    with pytest.raises(DamagedStoreError, match="a is damaged"):
        ArrayGroup(tmp_path).read("a")
