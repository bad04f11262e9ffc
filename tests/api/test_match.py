import shutil

import numpy as np
import pytest
from p2dw_reference import Problem
from PIL import Image
from support import texture

import dfm
from dfm.faces.framing import Side
from dfm.synthetic.heads import Head, Pose


def match_views(a, b, **options):
    return dfm.match(a.pixels, b.pixels, template_box=a.box, target_box=b.box, **options)


@pytest.mark.parametrize("form", ["label", "path", "copy", "array"])
def test_a_stores_model_gives_its_bits(heads, clean, tmp_path, form):
    names = ["0002-0.png", "0005-3.png"]
    given = {
        "label": lambda name: name,
        "path": heads.with_name,
        "copy": lambda name: shutil.copy(heads.with_name(name), tmp_path / f"copy-{name}"),
        "array": lambda name: np.asarray(Image.open(heads.with_name(name))),
    }[form]
    found = dfm.match(*map(given, names), model=clean.attrs["store"], config="p2dw-fose")
    pair = clean.sel(config="p2dw-fose", gallery=names[0], probe=names[1]).compute()
    assert (found.score, found.energy) == (pair.score.item(), pair.energy.item())
    np.testing.assert_array_equal(found.field, pair.dfm.field())


def test_a_pending_probe_gets_the_bits_that_it_will_have(sweep, manifest, clean):
    sweep(where={"yaw": 5})
    found = dfm.match("0001-0.png", manifest.with_name("0001-1.png"), model=sweep.out)
    assert found.score == clean.score.sel(gallery="0001-0.png", probe="0001-1.png").values.item()
    shutil.copy(manifest.with_name("0002-0.png"), manifest.with_name("0001-0.png"))
    with pytest.raises(dfm.InputError, match=r"0001-0\.png changed"):
        dfm.match(manifest.with_name("0001-0.png"), "0001-1.png", model=sweep.out)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        (None, {}),
        ("paper", {}),
        pytest.param(
            "paper",
            {"warp_range": "unlimited", "direction": "probe-to-gallery", "side": "left"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_stored_results_equal_the_reference_at_full_size(sweep, preset, settings):
    ds = sweep(preset=preset, settings=settings, where={"path": "0001-1.png"}, fields="all")
    method = ds.dfm.method().solver
    gallery, probe = ds.dfm.prepared(gallery="0004-0.png"), ds.dfm.prepared(probe="0001-1.png")
    template, target = (gallery, probe) if method.template_role == "gallery" else (probe, gallery)
    field = ds.dfm.field(probe="0001-1.png", gallery="0004-0.png").values
    first, *_, last = np.flatnonzero(~np.isnan(field[0, :, 0]))
    problem = Problem(
        template["descriptors"][:, first : last + 5],
        target["descriptors"],
        method.warping,
        (method.margin, method.margin + first),
    )
    pair = ds.sel(probe="0001-1.png", gallery="0004-0.png").compute()
    energy = pair.energy.item()
    assert energy == problem.dynamic_programming()
    assert energy == problem.field_energy(field[:, first : last + 1])
    assert pair.raw_score.item() == np.float32(energy / (127 * problem.rows * problem.columns))


@pytest.mark.parametrize("yaw", [-40, 0, 40])
def test_fields_and_transforms_lead_to_the_true_points(clean, yaw):
    head = Head(99)
    front, turned = head.render(Pose()), head.render(Pose(yaw), shot=1)
    found = match_views(front, turned, model=clean.attrs["store"])
    y, x = np.nonzero(~np.isnan(found.field[..., 0]))
    if yaw:
        assert set(x) == set(range(60)[(Side.LEFT if yaw > 0 else Side.RIGHT).columns(60)])
    dy, dx = found.field[y, x].T
    start = found.template.to_source(x, y)[::-1]
    end = found.target.to_source(x + dx, y + dy)[::-1]
    truth = front.field_to(turned)[tuple(start.round().astype(int))].T
    assert np.nanmedian(np.hypot(*(end - start - truth))) < 1.5


def test_best_side_is_the_lowest_of_the_three():
    views = Head(1).render(Pose()), Head(1).render(Pose(30))
    found = {
        side: match_views(*views, preset="paper", settings={"side": side})
        for side in ("full", "left", "right", "best")
    }
    best = found.pop("best")
    lowest = min(found.values(), key=lambda match: match.score)
    assert best.score == lowest.score < found["full"].score
    np.testing.assert_array_equal(best.field, lowest.field)


@pytest.mark.parametrize("solver", ["p2dw", "p2dw-fose"])
@pytest.mark.parametrize("direction", ["gallery-to-probe", "probe-to-gallery"])
def test_whole_images_of_odd_sizes_recover_a_shift(solver, direction):
    scene = texture((80, 100))
    a, b = scene[10:57, 10:83], scene[7:57, 14:90]
    found = dfm.match(a, b, solver, crop=False, settings={"direction": direction})
    forward = direction == "gallery-to-probe"
    assert found.field.shape == (*(a if forward else b).shape, 2)
    assert (found.field[12:-12, 12:-12] == np.array([3, -4]) * (1 if forward else -1)).all()


def test_scores_ignore_exposure_and_the_boxs_place():
    a, b = Head(1).render(Pose()), Head(1).render(Pose(20))
    x, y, w, h = b.box
    moved = np.pad(b.pixels, ((30, 0), (17, 5)), mode="edge") * 0.25
    other = dfm.match(a.pixels, moved, template_box=a.box, target_box=(x + 17, y + 30, w, h))
    assert other.score == pytest.approx(match_views(a, b).score, rel=2e-3)


@pytest.mark.parametrize("level", [0, 200])
@pytest.mark.parametrize("shape", [(1, 1), (40, 30)])
def test_flat_and_tiny_images_register_without_motion(level, shape):
    flat = np.full(shape, level, np.uint8)
    found = dfm.match(flat, flat, crop=False)
    assert found.score == 0 and not found.field.any()


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((5, 5, 5)), "shape"),
        (np.zeros((0, 5)), "shape"),
        (np.full((9, 9), np.nan), "NaN"),
        ("absent.png", "absent.png: file not found"),
        (np.zeros((3000, 3000), np.uint8), "pixels at most"),
    ],
)
def test_unusable_images_name_the_cause(image, cause):
    with pytest.raises(dfm.InputError, match=cause):
        dfm.match(image, np.zeros((9, 9)), crop=False)
