"""Other systems' scores, and our own on their way back in."""

import mock_databases as mock
import numpy as np
import pandas as pd
import pytest
from support import QUICK, rows_of, save_rows, snapshot

import dfm
from dfm.store import location

OUT = {"csv": "scores.csv", "bob": "bob.csv", "bee": "scores.mtx"}


@pytest.fixture
def store(manifest, quick, tmp_path):
    """With a failed probe, a copy of a gallery image, and names that exports must escape."""
    rows = rows_of(manifest)[:16].replace({"0001-1.png": "-é, 1.png", "0002-0.png": "=g.png"})
    manifest.with_name("0001-1.png").rename(manifest.with_name("-é, 1.png"))
    manifest.with_name("0002-0.png").rename(manifest.with_name("=g.png"))
    manifest.with_name("0003-2.png").write_bytes(b"")
    manifest.with_name("0003-3.png").write_bytes(manifest.with_name("0003-0.png").read_bytes())
    quick(save_rows(rows, manifest), tmp_path / "s", fields="none")
    return tmp_path / "s"


def round_trip(store, kind, folder, config=0):
    ds = dfm.open(store)
    name = ds.config.values[config]
    ds.dfm.export(kind, folder / OUT[kind], name)
    ds = dfm.import_scores(store, folder / OUT[kind], name=kind, format=kind, quiet=True)
    figures = ds.dfm.report().figures
    return ds.sel(config=name), ds.sel(config=kind), figures[name], figures[kind]


def assert_round_trips(store, folder, kinds=OUT, config=0):
    for kind in kinds:
        ours, back, figures, figures_back = round_trip(store, kind, folder, config)
        assert figures == figures_back
        np.testing.assert_array_equal(ours.score, back.score, strict=True)
        np.testing.assert_array_equal(ours.status, back.status)
    assert not dfm.verify(store)


def test_an_export_comes_back_with_the_same_metrics(store, tmp_path, call):
    assert_round_trips(store, tmp_path)
    ds = dfm.open(store)
    assert ds.dfm.compare("bob", ds.config.values[0])["difference"] == 0
    assert ds.dfm.fuse({"bob": 1, "bee": 1}).dfm.eer().item() == ds.dfm.eer()[0].item()
    assert call("report", store, "--html", tmp_path / "page.html", "--with-faces")[0] == 0
    assert dfm.resume(store, quiet=True).equals(ds)
    with pytest.raises(dfm.InputError, match="imported scores"):
        ds.dfm.field("bob", 0, 0)


@pytest.mark.slow
def test_so_does_a_list_and_a_config_that_skipped_pairs(store, manifest, quick, tmp_path):
    quick(manifest, store, best=2)
    assert_round_trips(store, tmp_path, ["csv"], config=1)
    ds = dfm.open(store).isel(config=0).stack(pair=["probe", "gallery"])
    pairs = ds.pair.to_index().to_frame().iloc[[*range(0, 48, 3), 3, 47]]
    table = save_rows(pairs.assign(fold=np.arange(len(pairs)) % 2), tmp_path / "pairs.csv")
    quick(manifest, tmp_path / "list" / "s", pairs=table)
    assert_round_trips(tmp_path / "list" / "s", tmp_path / "list")


@pytest.mark.slow
def test_a_protocols_claims_come_back_with_the_same_error_rates(client, tmp_path):
    data, store = mock.write(tmp_path / "data", mock.xm2vts(3)), tmp_path / "s"
    dfm.run("xm2vts", store, data=data, solver="none", settings=QUICK, client=client, quiet=True)
    for kind in ("bob", "bee"):
        *_, figures, back = round_trip(store, kind, tmp_path)
        assert back["eer"] == figures["eer"] is not None and back["rank1"] is None
        assert back["eer_interval"] == figures["eer_interval"]
        dev = tmp_path / OUT[kind].replace(".", "-dev.")
        both = dfm.import_scores(store, dev, name=kind, format=kind, quiet=True).dfm.hter()
        assert both.sel(config=kind, drop=True).equals(both.isel(config=0, drop=True))
        assert both.hter.notnull().all()


def table_of(store):
    one = dfm.open(store).isel(config=0)
    return one.score.to_dataframe().reset_index()[["probe", "gallery", "score"]].dropna()


def test_what_does_not_fit_is_named_and_counted(store, tmp_path, call):
    table = table_of(store).assign(score=lambda rows: 1 - rows.score.astype(float))
    strange = table[:2].assign(probe=["who.png", "else.png"])
    file = save_rows(pd.concat([table[1:], table[5:8], strange]), tmp_path / "net.csv")
    status, output, _ = call("import", store, file, "--name", "net", "--higher-is-better")
    assert status == 0 and "Unknown names of probes: 2 (who.png, else.png)" in output
    assert "counted once: 3 (0000-2.png with 0001-0.png" in output
    assert "Missing pairs: 5 (0000-1.png with 0000-0.png" in output
    assert dfm.open(store).dfm.rank1().sel(config="net").pending_probes == 2

    before = snapshot(store)
    for rows, message in (
        (pd.concat([table, table[:1].assign(score=7)]), "another score: 1 (0000-1.png with 0000-0"),
        (table.assign(score=3), "holds other scores"),
        (strange, "no score of this store's pairs"),
        (table.rename(columns={"probe": "gallery", "gallery": "probe"}), "may be swapped"),
        (table.assign(score=""), "no score of this store's pairs"),
        (table.assign(score="high"), "row 2: column 'score' holds 'high'"),
        (table.assign(score=np.inf), "is infinite"),
    ):
        status, _, error = call(
            "import", store, save_rows(rows, file), "--name=net", "--higher-is-better"
        )
        assert status == 2 and message in error
    for name in ("../net", "shared", dfm.open(store).config.values[0]):
        assert call("import", store, save_rows(table, file), "--name", name)[0] == 2
    assert snapshot(store) == before

    save_rows(table[:1], file)
    ds = dfm.import_scores(store, file, name="net", higher_is_better=True, quiet=True)
    assert ds.dfm.rank1().sel(config="net").pending_probes == 1
    output = call("import", store, save_rows(table, file), "--name", "net", "--update")[1]
    assert "score worse than the others" in output


def test_scores_that_differ_only_in_double_precision_do_not_tie(store, tmp_path):
    table = table_of(store).assign(score=lambda rows: 1 + 1e-10 * rows.score.astype(float))
    ds = dfm.import_scores(store, save_rows(table, tmp_path / "a.csv"), name="a", quiet=True)
    rates = ds.drop_sel(probe="0003-2.png").dfm.eer()
    assert rates[0] == rates[1]
    with pytest.raises(dfm.InputError, match="single precision would tie"):
        ds.dfm.export("bee", tmp_path / "a.mtx", "a")


def test_bobs_lines_and_a_big_endian_matrix_of_distances(store, tmp_path):
    ds = dfm.open(store).isel(config=0).drop_sel(probe="-é, 1.png").compute()
    cells = ds.score.to_dataframe().reset_index()
    lines = (
        f"{r.gallery_subject} x {r.probe.removesuffix('.png')} {-r.score}"
        for r in cells.itertuples()
    )
    (tmp_path / "scores-dev").write_text("\n".join(lines))
    for axis in ("gallery", "probe"):
        images = "".join(f'<b><presentation file-name="{n}"/></b>' for n in ds[axis].values)
        (tmp_path / f"{axis}.xml").write_text(f'<set xmlns="urn:sigset">{images}</set>')
    header = b"D2\n/elsewhere/gallery.xml\nprobe.xml\nMF 11 4 \x12\x34\x56\x78\n"
    (tmp_path / "d.mtx").write_bytes(header + ds.score.values.astype(">f4").tobytes())
    for name, kind in (("scores-dev", "bob"), ("d.mtx", None)):
        back = dfm.import_scores(store, tmp_path / name, name=name, format=kind, quiet=True)
        np.testing.assert_array_equal(back.score.sel(config=name, probe=ds.probe), ds.score)
    (tmp_path / "d.mtx").write_bytes(header + bytes(9))
    with pytest.raises(dfm.InputError, match="has 9 bytes of values"):
        dfm.import_scores(store, tmp_path / "d.mtx", name="cut")


def test_imported_scores_follow_the_manifests_edits(store, manifest, quick, tmp_path):
    before, *_ = round_trip(store, "csv", tmp_path)
    before, rows = before.score.compute(), rows_of(manifest).drop(index=0)
    rows.loc[2, "x"] = "20"
    after = quick(save_rows(rows, manifest), store, update=True).sel(config="csv")
    assert (after.status.sel(probe="0000-2.png") == 0).all()
    (earlier,) = (store / ".earlier").iterdir()
    np.testing.assert_array_equal(dfm.open(earlier).score[0], before)
    np.testing.assert_array_equal(
        *(s.drop_sel(probe="0000-2.png") for s in (after.score, before[:, 1:]))
    )


def test_a_replacement_that_is_stopped_leaves_a_store_that_opens(store, tmp_path, monkeypatch):
    round_trip(store, "bob", tmp_path)
    write = location.write

    def stopping(path, *rest):
        if path.parent.name == "score":
            raise InterruptedError
        write(path, *rest)

    monkeypatch.setattr(location, "write", stopping)
    with pytest.raises(InterruptedError):
        dfm.import_scores(store, tmp_path / "bob.csv", name="bob", format="bob", update=True)
    assert dfm.open(store).score.sel(config="bob").isnull().all() and dfm.verify(store) == []
