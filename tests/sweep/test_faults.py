"""A short fault campaign, and repairs. `make faults` runs the long one."""

import shutil

import campaign
import pytest
from campaign import EVERYTHING, Round
from support import assert_same_bits, snapshot

import dfm

pytestmark = pytest.mark.usefixtures("remembered_poses")


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return campaign.clean_run(tmp_path_factory.mktemp("campaign"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [Round.killed_at_creation, Round.disk_full],
    ids=lambda fault: fault.__name__,
)
def test_a_short_campaign(start, tmp_path, client, fault):
    campaign.play(tmp_path / "round", start, 0, fault, 6, client)


@pytest.mark.parametrize(
    ("chunks", "pairs"),
    [
        ("p2dw-fose/score/c.*", 28),
        ("p2dw-fose/field/c.*", 28),
        ("shared/images/descriptors-*/1.0/*", 49),
        ("p2dw-fose/gallery_images/status/c.*", 147),
        ("shared/fitted/descriptor-*/pca_basis/c.*", 0),
        ("p2dw-fose/probe_subject/c.*", 0),
        ("manifest/yaw/c.*", 0),
    ],
)
@pytest.mark.slow
def test_a_repair_redoes_only_what_was_lost(sweep, clean, client, call, matched, chunks, pairs):
    sweep(fields="all")
    min(sweep.out.glob(chunks)).unlink()
    before = snapshot(sweep.out)
    status, output, _ = call("verify", sweep.out)
    assert (status, snapshot(sweep.out)) == (1, before) and "--repair" in output
    assert call("verify", sweep.out, "--repair")[0] == 0
    matched.clear()
    assert_same_bits(dfm.resume(sweep.out, client=client, quiet=True), clean, EVERYTHING)
    assert sum(matched) == pairs
    assert call("verify", sweep.out)[:2] == (0, "No damage.\n")


def test_a_damaged_spare_is_renewed_but_never_from_a_damaged_original(clean, tmp_path):
    store = shutil.copytree(clean.attrs["store"], tmp_path / "copy.zarr")
    spare = store / "p2dw-fose/model/.original.zip"
    spare.write_bytes(spare.read_bytes()[:999])
    assert len(dfm.verify(store, repair=True)) == 1 and not dfm.verify(store)
    spare.unlink()
    (store / "p2dw-fose/model/result-field/c.0.0.0.0").unlink()
    with pytest.raises(dfm.DfmError, match="result-field"):
        dfm.verify(store, repair=True)
