import cv2
import numpy as np
import pytest
from support import edit, fitted, image_of, raw, texture

import dfm
from dfm.methods.configs import expand_configs
from dfm.methods.prototypes import make_prototypes

SOLVERS = ["block", "deformable-block", "heuristic", "rgt"]
SMALL = {"rows": 52, "columns": 42, "face_height": 64, "warp_range": 10}


@pytest.mark.parametrize("solver", ["heuristic", "rgt"])
def test_whole_images_recover_a_smooth_warp_of_25_pixels(solver):
    target = texture((131, 150))
    y, x = np.indices((110, 121), np.float32)
    truth = np.stack([14 + 4 * np.sin(x / 30), 20 + 5 * np.cos(y / 25)], axis=-1)
    template = cv2.remap(target, x + truth[..., 1], y + truth[..., 0], cv2.INTER_CUBIC)
    field = dfm.match(template, target, solver, crop=False).field
    assert np.linalg.norm(field - truth, axis=-1).mean() < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("preset", [None, "paper"])
def test_a_pair_alone_has_the_sweeps_bits(sweep, solver, preset):
    settings = SMALL | {"frontalise": solver == "rgt" and not preset}  # poses take the most time
    ds = sweep(
        solver=solver, preset=preset, settings=settings, where={"yaw": [5, 35]}, fields="all"
    )
    for probe in ("0002-2.png", "0004-3.png"):
        pair = ds.sel(probe=probe, gallery="0004-0.png").compute()
        alone = dfm.match("0004-0.png", probe, model=sweep.out)
        numbers = {"score": alone.score, "energy": alone.energy, **alone.components}
        assert numbers == {name: pair[name].item() for name in numbers}
        np.testing.assert_array_equal(alone.field, pair.dfm.field())


def test_components_fuse_to_the_stored_score(sweep):
    ds = sweep(solver=["none", "rgt"], fields="none")
    assert ds.texture.sel(config="none").isnull().all()
    rgt = ds.sel(config="rgt").compute()
    assert rgt.dfm.rank1() == 1
    texture, y, x = (
        rgt[n].astype(float) for n in ("texture", "shape_mahalanobis_y", "shape_mahalanobis_x")
    )
    weight, scale = (
        raw(ds, "rgt").attrs["settings"]["texture_weight"],
        rgt.dfm.model()["shape_scale"].item(),
    )
    assert scale > 0
    np.testing.assert_allclose(
        rgt.raw_score, weight * texture + (1 - weight) * scale * np.sqrt(y + x), rtol=1e-7
    )


def test_a_subjects_other_gallery_images_make_its_prototype(sweep, manifest):
    edit(manifest, "0001-3.png,0001,probe", "0001-3.png,0001,gallery")
    ds = sweep(solver="rgt", where={"yaw": 5}, fields="none")
    prototypes = {g: ds.dfm.prepared(gallery=g)["prototype"] for g in ds.gallery.values}
    assert [g for g, prototype in prototypes.items() if prototype.any()] == [
        "0001-0.png",
        "0001-3.png",
    ]

    # Half-way to its mate, the prototype leaves a quarter of that mate's squared residual.
    own, mate, first = image_of(1), image_of(1, 20), np.zeros(1, np.intp)
    work = fitted("rgt", [own], align=False, side="full", prior=False)
    gallery, probes = work.prepare([own], "gallery"), work.prepare([mate], "probe")
    shaped = gallery | {"prototype": make_prototypes(work.preparation, {own: [mate]})}
    alone, enrolled = (
        work.matching.match(each, probes, (first, first), fields=False)
        for each in (gallery, shaped)
    )
    name = "shape_euclidean_x"
    assert enrolled.values[name] == pytest.approx(alone.values[name] / 4, rel=1e-4)


def test_the_prior_changes_rgt_and_needs_enough_faces():
    def fields(people):
        faces, first = [image_of(n) for n in range(people)], np.zeros(1, np.intp)
        for prior in (True, False):
            work = fitted("rgt", faces, prior=prior, prior_radius=1, frontalise=False)
            sides = work.prepare(faces, "gallery"), work.prepare([image_of(9, 30)], "probe")
            yield work.matching.match(*sides, (first, first), fields=True).field

    assert np.array_equal(*fields(3))
    assert not np.array_equal(*fields(5))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("preset", [None, "paper"])
@pytest.mark.parametrize("shape", [(1, 1), (30, 21)])
def test_flat_images_give_a_defined_result(solver, preset, shape):
    flat = np.full(shape, 90, np.uint8)
    found = dfm.match(flat, flat, solver, preset=preset, settings={"warp_range": 10}, crop=False)
    assert found.score == found.energy == 0 and not found.field.any()
    assert np.allclose(list(found.components.values()), 0)


def test_a_gallery_without_shape_leaves_no_nan(sweep, manifest):
    for n, path in enumerate(manifest.parent.glob("*-0.png")):
        cv2.imwrite(str(path), np.repeat(np.uint8([n, 99]), 80 * 128).reshape(160, 128))
    ds = sweep(solver="rgt", where={"yaw": 5})
    assert np.isfinite(ds.sel(probe=ds.probe_yaw == 5).drop_vars("has_field").to_dataarray()).all()


def test_settings_that_would_overflow_are_refused():
    with pytest.raises(dfm.InputError, match="truncation is too high"):
        expand_configs(["heuristic"], "paper", {"truncation": [2]})
