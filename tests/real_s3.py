"""Stores on a SeaweedFS server of their own, on loopback: `make test-s3`."""

import json
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import s3fs
from campaign import EVERYTHING
from support import FAULTY, assert_same_bits, command, free_port, rows_of, save_rows, until

import dfm
from dfm.store import location


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    home, secret = tmp_path_factory.mktemp("s3"), secrets.token_hex()
    user = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": secret}]}
    (home / "users.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    line = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={home}"]
    line += [f"-s3.config={home}/users.json", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    line += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.preStopSeconds=0"]
    line += [f"-{name}={port}" for name, port in ports.items()]
    with (
        pytest.MonkeyPatch.context() as patch,
        psutil.Popen(line, cwd=home, stderr=subprocess.DEVNULL) as server,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            until(lambda: ports["s3.port"] in [c.laddr.port for c in server.net_connections()], 60)
            s3fs.S3FileSystem().mkdir("results")
            yield "s3://results"
        finally:
            server.kill()


def test_a_sweep_is_killed_repaired_extended_and_read(bucket, manifest, clean, tmp_path):
    out, whole = f"{bucket}/my runs/a.zarr", manifest.read_text()
    manifest.write_text("\n".join(whole.splitlines()[:-2]))
    run = ["run", str(manifest), "--out", out, "--fields", "all", "--workers", "2"]
    scores = location.store_path(out) / "p2dw-fose/score"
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
    (earlier,) = (location.store_path(out) / ".earlier").iterdir()
    assert dfm.open(earlier).score.isnull().sum() == 21

    for lost in ("energy/zarr.json", "status/c.0.0"):
        (location.store_path(out) / "p2dw-fose" / lost).unlink()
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
    assert not [path for path in location.store_path(out).iterdir() if "update" in path.name]
    ds.dfm.export("bob", tmp_path / "bob.csv")
    back = dfm.import_scores(out, tmp_path / "bob.csv", name="bob", format="bob", quiet=True)
    assert (back.score[0] == back.score[1]).all() and dfm.verify(out) == []


def test_one_of_many_makers_wins_whole_and_a_stopped_one_is_completed(bucket):
    def make(target, text):
        with location.staged_group(target) as staged:
            for name in ("a", "b", location.METADATA):
                (staged / name).write_text(text)
        return {(target / name).read_text() for name in ("a", "b", location.METADATA)}

    target = location.store_path(f"{bucket}/raced")
    with ThreadPoolExecutor(8) as pool:
        (winner,) = set().union(*pool.map(make, [target] * 8, "12345678"))
    for name in ("b", location.METADATA):
        (target / name).unlink()
    assert location.is_vacant(target) and make(target, "later") == {winner}


def test_what_is_not_ours_and_what_cannot_be_reached_are_clear_errors(bucket, heads, monkeypatch):
    (location.store_path(f"{bucket}/thesis") / "one.tex").write_bytes(b"mine")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    for out, variables, message in (
        (f"{bucket}/thesis", {}, "not a dfm store"),
        (f"{bucket}/b.zarr", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "s3://results/b.zarr"),
        (f"{bucket}/b.zarr", {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "connect"),
    ):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            done = command("run", heads, "--out", out)
        assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
