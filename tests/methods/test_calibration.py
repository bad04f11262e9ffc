import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, rows_of, save_rows

import dfm
from dfm.methods.calibration import cohort_places


def centre_and_spread(scores):
    strangers = np.sort(scores.astype(float))[..., scores.shape[-1] // 4 :]
    return np.median(strangers, axis=-1), strangers.std(axis=-1)


def test_scores_follow_the_documented_formula(quick, manifest, tmp_path):
    """The seven gallery faces are the cohort."""
    ds = quick(manifest, tmp_path / "s").isel(config=0)
    faces = ds.gallery.values
    among = [[dfm.match(g, p, model=tmp_path / "s").raw_score for p in faces] for g in faces]
    gallery_centres = centre_and_spread(np.array(among))[0]
    offsets = 0.3 * (gallery_centres - np.median(gallery_centres))
    centre, spread = centre_and_spread(ds.raw_score.values)
    expected = (ds.raw_score.values - centre[:, None] - offsets) / spread[:, None]
    np.testing.assert_allclose(ds.score, expected, atol=1e-3)
    plain = quick(manifest, tmp_path / "p", settings=QUICK | {"calibrate": False})
    np.testing.assert_array_equal(plain.score[0], ds.raw_score)
    np.testing.assert_array_equal(plain.raw_score, plain.score)


def test_no_probe_reaches_anothers_score(quick, manifest, tmp_path):
    whole, rows = quick(manifest, tmp_path / "all"), rows_of(manifest)
    few = save_rows(rows[(rows.role == "gallery") | (rows.path == "0002-1.png")], manifest)
    alone = quick(few, tmp_path / "one")
    np.testing.assert_array_equal(alone.score, whole.score.sel(probe=alone.probe))


def test_too_few_faces_stay_uncalibrated_and_the_run_says_so(quick, manifest, tmp_path, capsys):
    ds = quick(save_rows(rows_of(manifest)[:16], manifest), tmp_path / "s", quiet=False)
    assert "is not calibrated" in capsys.readouterr().out
    np.testing.assert_array_equal(ds.score, ds.raw_score)
    with pytest.raises(dfm.InputError, match="calibrate=true of none cannot act"):
        quick(manifest, tmp_path / "t", settings={"calibrate": True})


def test_no_person_crowds_the_cohort(quick, manifest, tmp_path, capsys):
    rows = rows_of(manifest)
    crowded = rows.assign(role=rows.role.where(rows.subject != rows.subject[0], "gallery"))
    ds = quick(save_rows(crowded, manifest), tmp_path / "s")
    cohort = ds.dfm.method().cohort.images("gallery")["descriptors"]
    assert (ds.sizes["gallery"], len(cohort)) == (10, 8)

    three = crowded[crowded.subject.isin(rows.subject.unique()[:3])]
    ds = quick(save_rows(three, manifest), tmp_path / "t", quiet=False)
    assert "too few people" in capsys.readouterr().out
    np.testing.assert_array_equal(ds.score, ds.raw_score)


@given(st.lists(st.sampled_from(["", *"abcdef"]), min_size=1, max_size=64))
def test_a_cohort_holds_no_more_of_one_person_than_is_dropped(subjects):
    places = cohort_places(subjects)
    assert len(set(places)) == len(places) >= min(len(set(subjects)), 5)
    for person in "abcdef":
        assert [subjects[n] for n in places].count(person) <= max(1, len(places) // 4)


def test_paper_presets_are_not_calibrated(quick, manifest, tmp_path):
    ds = quick(manifest, tmp_path / "s", preset="paper", settings={})
    np.testing.assert_array_equal(ds.score, ds.raw_score)
