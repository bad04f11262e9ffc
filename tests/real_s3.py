"""Stores on a SeaweedFS server of their own, on loopback: `make test-s3`."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from campaign import EVERYTHING
from s3_server import serving_bucket, upload
from support import FAULTY, QUICK, assert_same_bits, command, free_port, rows_of, save_rows, until

import dfm
from dfm.data import images
from dfm.remote import objects_below, reached_path
from dfm.store import location


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with serving_bucket(tmp_path_factory.mktemp("s3")) as url:
        yield url


def test_a_sweep_is_killed_repaired_extended_and_read(bucket, manifest, clean, tmp_path):
    out, whole = f"{bucket}/my runs/a.zarr", manifest.read_text()
    manifest.write_text("\n".join(whole.splitlines()[:-2]))
    run = ["run", str(manifest), "--out", out, "--fields", "all", "--workers", "2"]
    scores = reached_path(out) / "p2dw-fose/score"
    with subprocess.Popen([*FAULTY, "slow:1", *run]) as driver:
        until((scores.parent / "status/c.1.0").exists)
        driver.kill()
    assert 0 < dfm.status(out)["pairs_pending"] < 19 * 7
    assert command("resume", out).returncode == 0

    (scores / "c.0.0").unlink()
    next(scores.parents[1].glob("shared/fitted/descriptor-*/pca_basis/c.0.0")).write_bytes(
        b"spoilt"
    )
    with pytest.raises(dfm.DfmError, match="lost a chunk"):
        dfm.open(out).score.compute()
    assert len(dfm.verify(out, repair=True)) == 2
    manifest.write_text(whole)
    assert command(*run).returncode == 0

    ds = dfm.open(out)
    assert_same_bits(ds, clean, EVERYTHING)  # through plain xarray
    assert dfm.match("0000-0.png", "0000-1.png", model=out).score == ds.score[0, 0, 0]
    assert json.loads(command("report", out, "--json").stdout)["p2dw-fose"]["rank1"] == 1
    copy = tmp_path / "scores.zarr"
    ds.dfm.export("zarr", copy)
    assert (dfm.open(copy).score == clean.score).all()


def test_a_config_starts_again_and_lost_metadata_is_restored(bucket, manifest, clean):
    out, image = f"{bucket}/again.zarr", manifest.with_name("0003-0.png")
    run = "run", manifest, "--out", out, "--fields", "all", "--workers", 1
    hidden = image.rename(image.with_suffix(".hidden"))
    done = command(*run)
    assert done.returncode == 3, done.stderr
    hidden.rename(image)
    assert "starts again" in command(*run).stdout
    assert_same_bits(dfm.open(out), clean, EVERYTHING)
    (earlier,) = (reached_path(out) / ".earlier").iterdir()
    assert dfm.open(earlier).score.isnull().sum() == 21

    for lost in ("energy/zarr.json", "status/c.0.0"):
        (reached_path(out) / "p2dw-fose" / lost).unlink()
    assert len(dfm.verify(out, repair=True)) == 2
    assert command(*run).returncode == 0 and dfm.verify(out) == []
    assert_same_bits(dfm.open(out), clean, EVERYTHING)


def test_a_store_is_updated_lends_its_model_and_takes_scores_in(bucket, manifest, tmp_path):
    out, options = f"{bucket}/edited.zarr", {"workers": 1, "quiet": True, "fields": "all"}
    rows = rows_of(manifest)
    dfm.run(save_rows(rows[:20], manifest), out, **options)
    save_rows(rows[4:].drop(columns="roll"), manifest)
    ds = dfm.run(manifest, out, update=True, **options)
    assert_same_bits(ds, dfm.run(manifest, tmp_path / "fresh", model=out, **options), EVERYTHING)
    assert not [name for name in objects_below(reached_path(out)) if name.startswith(".update")]
    ds.dfm.export("bob", tmp_path / "bob.csv")
    back = dfm.import_scores(out, tmp_path / "bob.csv", name="bob", format="bob", quiet=True)
    assert (back.score[0] == back.score[1]).all() and dfm.verify(out) == []


def test_one_of_many_makers_wins_whole_and_a_stopped_one_is_completed(bucket):
    def make(target, text):
        with location.staged_group(target) as staged:
            for name in ("a", "b", location.METADATA):
                (staged / name).write_text(text)
        return {(target / name).read_text() for name in ("a", "b", location.METADATA)}

    target = reached_path(f"{bucket}/raced")
    with ThreadPoolExecutor(8) as pool:
        (winner,) = set().union(*pool.map(make, [target] * 8, "12345678"))
    for name in ("b", location.METADATA):
        (target / name).unlink()
    assert location.is_vacant(target) and make(target, "later") == {winner}


def test_what_is_not_ours_and_what_cannot_be_reached_are_clear_errors(bucket, heads, monkeypatch):
    (reached_path(f"{bucket}/thesis") / "one.tex").write_bytes(b"mine")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    for out, variables, message in (
        (f"{bucket}/thesis", {}, "not a dfm store"),
        ("s3://resluts/b.zarr", {}, "there is no bucket resluts"),
        (f"{bucket}/b.zarr", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "s3://results/b.zarr"),
        (f"{bucket}/b.zarr", {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "connect"),
    ):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            done = command("run", heads, "--out", out)
        assert done.returncode and message in done.stderr and "Traceback" not in done.stderr


def test_images_on_s3_are_swept_resumed_and_watched(bucket, manifest, clean, tmp_path, monkeypatch):
    folder, out = upload(manifest.parent, f"{bucket}/my faces #1"), tmp_path / "run.zarr"
    options = {"workers": 1, "quiet": True}
    dfm.run(f"{folder}/faces.csv", out, where={"yaw": 5}, fields="all", **options)
    assert_same_bits(dfm.resume(out, **options), clean, EVERYTHING)
    pair = f"{folder}/0000-0.png", f"{folder}/0000-1.png"
    assert dfm.match(*pair, model=out).score == clean.score[0, 0, 0]
    done = command("check", manifest, "--data", folder, "--sheet", tmp_path / "crops.png")
    assert done.returncode == 0, done.stderr

    with monkeypatch.context() as patch:
        patch.setattr(images, "read_bytes", None)  # their ETags are as before
        dfm.resume(out, **options)
    reached_path(pair[1]).write_bytes(manifest.with_name("0001-1.png").read_bytes())
    with pytest.raises(dfm.InputError, match=r"0000-1\.png changed"):
        dfm.resume(out, **options)


def test_a_folder_of_people_on_s3_reads_as_on_a_disk(bucket, heads, tmp_path):
    people = tmp_path / "people"
    for number, name in enumerate(["Zoe\u0308", "a b+c?", "100%25", "__MACOSX"]):
        (people / name).mkdir(parents=True)
        for shot, file in enumerate(["2.png", "10.png", ".hidden.png"]):
            shutil.copy(heads.with_name(f"000{number}-{shot}.png"), people / name / file)
    options = {"solver": "none", "settings": QUICK, "workers": 1, "quiet": True}
    local = dfm.run(people, tmp_path / "local", **options)
    remote = dfm.run(upload(people, f"{bucket}/people") + "/", tmp_path / "remote", **options)
    assert remote.score.equals(local.score) and local.score.notnull().sum() == 9

    # A manifest of whole URLs, with another Unicode form, a detour and an absent image.
    rows = [("Zo\xeb/2.png", "gallery"), ("x/../a b+c?/2.png", "probe"), ("none.png", "probe")]
    lines = [f"{bucket}/people/{name},1,{role}" for name, role in rows]
    (tmp_path / "urls.csv").write_text("\n".join(["path,subject,role", *lines]))
    ds = dfm.run(tmp_path / "urls.csv", tmp_path / "urls", model=tmp_path / "local", **options)
    assert ds.score.notnull().values.ravel().tolist() == [True, False]
    with pytest.raises(dfm.InputError, match="absent does not exist"):
        dfm.run(heads, tmp_path / "absent", data=f"{bucket}/absent")
