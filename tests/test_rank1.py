import numpy as np
import pytest
import xarray as xr

import dfm.analysis.accessor
from dfm.store.schema import Status

PENDING, FAILED = -1, -2


def dataset(rows, subjects, probes=None, roles=None):
    """Scores against a gallery of the subjects a, b and b."""
    values = np.array([rows], float)
    status = np.select([values == PENDING, values == FAILED], [0, Status.FAILED], Status.DONE)
    dimensions = ("config", "probe", "gallery")
    return xr.Dataset(
        {
            "score": (dimensions, np.where(values < 0, np.nan, values)),
            "status": (dimensions, status),
        },
        {
            "config": ["c"],
            "probe": probes or [f"p{n}" for n in range(len(rows))],
            "probe_subject": ("probe", list(subjects)),
            "probe_role": ("probe", roles or ["probe"] * len(rows)),
            "gallery": ["g0", "g1", "g2"],
            "gallery_subject": ("gallery", list("abb")),
        },
    )


@pytest.mark.parametrize(
    ("row", "subject", "expected"),
    [
        ([1, 2, 3], "a", 1),
        ([2, 3, 1], "b", 1),
        ([2, 3, 1], "a", 0),
        ([1, 1, 3], "a", 0),
        ([FAILED] * 3, "a", 0),
        ([FAILED, 1, 2], "a", 0),
        ([1, FAILED, 2], "a", 1),
        ([1, PENDING, 2], "a", np.nan),
        ([1, 2, 3], "z", np.nan),
    ],
)
def test_one_probe(row, subject, expected):
    np.testing.assert_equal(dataset([row], subject).dfm.rank1().item(), expected)


def test_an_image_is_not_compared_with_itself():
    assert dataset([[1, 0, 2]], "b", probes=["./g1"]).dfm.rank1().item() == 0


def test_dev_probes_are_not_test_probes():
    ds = dataset([[1, 2, 3], [3, 2, 1]], "aa", roles=["probe", "dev"])
    assert ds.dfm.rank1().item() == 1
    assert ds.dfm.rank1(by="probe_role").sel(config="c").values.tolist() == [0, 1]


def test_selections_and_groups():
    ds = dataset([[1, 2, 3], [2, 3, 1], [3, 2, 1]], "aab")
    assert ds.dfm.rank1(by="probe_subject").sel(config="c").values.tolist() == [0.5, 1]
    assert ds.isel(gallery=[0, 1]).dfm.rank1().item() == 1
    assert ds.sel(config="c", probe="p1").dfm.rank1().item() == 0
    assert ds.where(ds.probe_subject == "a").dfm.rank1().item() == 0.5
    with pytest.raises(dfm.InputError, match="probe_subject"):
        ds.dfm.rank1(by="view")
