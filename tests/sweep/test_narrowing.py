import json

import numpy as np
import pytest
from support import assert_same_bits, raw, slow_but_for

import dfm
from dfm.store import schema
from dfm.store.schema import Status
from dfm.sweep import specs

pytestmark = pytest.mark.usefixtures("remembered_poses")


@pytest.fixture(params=["in place", "packed"])
def layout(request, monkeypatch):
    if request.param == "packed":
        monkeypatch.setattr(specs, "MOST_UNPACKED", 0)
        monkeypatch.setattr(specs, "PACKED_TILE_PAIRS", 32)
        monkeypatch.setattr(schema, "REGION_PAIRS", 32)


CHEAP = "none@context=1"
LISTED = f"p2dw-fose@shortlist=3,by={CHEAP}"
SHORTLIST = {"shortlist": "40%", "shortlist_by": CHEAP}


def best_of(scores, count):
    return scores <= np.sort(scores, axis=1)[:, [count - 1]]


def assert_keeps(ds, config, kept, clean):
    one, whole = raw(ds, config), raw(clean)
    np.testing.assert_array_equal(one.status, np.where(kept, Status.DONE, Status.SKIPPED))
    for name in ("score", "energy"):
        np.testing.assert_array_equal(one[name], np.where(kept, whole[name], np.nan))
    traced = one.has_field.values
    assert traced.any() and kept[traced].all()
    np.testing.assert_array_equal(one.field.values[traced], whole.field.values[traced])


@pytest.mark.parametrize("count", slow_but_for([1, 3, 99], 3))
def test_the_best_pairs_have_the_bits_of_the_whole_matrix(sweep, clean, count):
    ds = sweep(best=count)
    assert_keeps(
        ds, f"p2dw-fose@best={count}", best_of(clean.score[0].values, min(count, 7)), clean
    )
    assert ds.dfm.rank1().item() == clean.dfm.rank1().item()


@pytest.mark.usefixtures("layout")
def test_a_shortlist_matches_only_the_cheap_configs_best(sweep, clean, matched, call, tmp_path):
    ds = sweep(**SHORTLIST, fields="best:1")
    assert list(ds.config.values) == [CHEAP, LISTED]
    assert_keeps(ds, LISTED, best_of(ds.score[0].values, 3), clean)
    assert sum(matched) == 21 * 7 + 21 * 3 and not ds.has_field[0].any()
    assert "63 of 147 pairs done, 0 failed, 84 skipped, 0 pending" in call("status", sweep.out)[1]

    figures = json.loads(call("report", sweep.out, "--json")[1])
    assert figures[CHEAP]["eer"] is not None and figures[LISTED]["eer"] is None
    assert "eer" in figures[LISTED]["needs_skipped_pairs"] and figures[LISTED]["rank1"] > 0.8
    code, text, _ = call("report", sweep.out, "--html", tmp_path / "page.html")
    assert code == 0 and f"{LISTED} skipped 84 pairs" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "config"), [({"best": 2}, "p2dw-fose@best=2"), (SHORTLIST, LISTED)]
)
@pytest.mark.usefixtures("layout")
def test_half_written_rows_resume_to_the_same_bits(sweep, heads, client, tmp_path, options, config):
    whole = dfm.run(heads, tmp_path / "whole.zarr", client=client, quiet=True, **options)
    assert sweep(where={"yaw": [5, 35]}, **options).dfm.rank1().pending_probes[-1] == 7
    for chunk in ("c.0.0", "c.1.0"):  # as a kill between two writes leaves them
        (sweep.out / config / "status" / chunk).unlink()
    ds = dfm.resume(sweep.out, client=client, quiet=True)
    assert_same_bits(ds, whole, ("score", "energy", "status", "has_field", "field"), config)
    assert dfm.verify(sweep.out) == []


@pytest.mark.parametrize("options", [{"best": 1}, {"shortlist": 1}])
def test_an_image_is_never_its_own_best_and_a_mended_one_can_be(sweep, manifest, options):
    header, *rows = manifest.read_text().splitlines()
    twin = next(row for row in rows if row.startswith("0002-0")).replace("gallery", "probe")
    manifest.write_text("\n".join([header, *rows[:16], f"./{twin}"]))
    image = manifest.with_name("0003-0.png")
    hidden = image.rename(image.with_suffix(".hidden"))
    ds = sweep(**options, fields="none").isel(config=-1).compute()
    assert ((ds.status == Status.DONE).sum("gallery") == 1).all()
    assert ds.status.sel(probe="./0002-0.png", gallery="0002-0.png") == Status.SAME
    assert (ds.status.sel(gallery=image.name) == Status.FAILED).all()
    assert ds.dfm.rank1().item() == 9 / 12

    hidden.rename(image)
    mended = sweep(**options, fields="none").isel(config=-1).compute()
    assert mended.dfm.rank1().item() == 1
    assert ((mended.status == Status.DONE).sum("gallery") == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"best": 0}, "from 1 on"),
        ({"best": 1.5}, "whole number"),
        ({"best": 1, "solver": "rgt"}, "whose energy is the score"),
        ({"best": 1, "shortlist": 2}, "only one"),
        ({"shortlist": 0.08}, "share like 8%"),
        ({"shortlist": "101%"}, "share like 8%"),
        ({"shortlist": 3, "shortlist_by": "none@best=2"}, "too few pairs"),
        ({"shortlist": 3, "shortlist_by": "none@best=x"}, "whole number"),
        ({"shortlist_by": "none"}, "needs a shortlist"),
        ({"shortlist": 2, "shortlist_by": "p2dw-fose@delta=1,delta=2"}, "one config"),
        ({"shortlist": 2, "shortlist_by": "p2dw@delta=1"}, "no setting"),
    ],
)
def test_bad_requests_are_refused(sweep, options, message):
    with pytest.raises(dfm.InputError, match=message):
        sweep(**options)
    assert not sweep.out.exists()
