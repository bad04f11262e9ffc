import csv
import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from support import snapshot

import dfm
from dfm.analysis.tables import ReportTable
from dfm.synthetic.heads import Pose, write_heads

NASTY = "=<b>&$x^$_{%}|"


@pytest.fixture(scope="module")
def partial(tmp_path_factory, client):
    """Two configs; hostile names, one failed probe, and a third of the probes pending."""
    folder = tmp_path_factory.mktemp("partial")
    manifest = write_heads(folder, 6, [Pose(yaw) for yaw in (-50, 0, 40)])
    table = pd.read_csv(manifest, dtype=str).replace({"subject": {"0001": NASTY}})
    table.assign(kind=np.where(table.yaw == "40", NASTY, "plain")).to_csv(manifest, index=False)
    (folder / "0002-1.png").unlink()
    options = {"settings": {"warp_range": [0, 2]}, "where": {"yaw": [-50, 40]}, "quiet": True}
    return dfm.run(manifest, folder / "run.zarr", solver="p2dw", client=client, **options)


def test_report_agrees_with_the_accessor_and_states_coverage(call, partial):
    code, printed, _ = call("report", partial.attrs["store"], "--json", "--by", "yaw")
    found = json.loads(printed)["p2dw@warp_range=2"]
    one = partial.sel(config="p2dw@warp_range=2").dfm
    assert code == 0 and (found["rank1"], found["eer"]) == (one.rank1().item(), one.eer().item())
    eer = one.eer(interval=True)
    assert found["eer_interval"] == [eer.low.item(), eer.high.item()]
    assert (found["probes"], found["pending_probes"], found["by"]["0"]["rank1"]) == (12, 6, None)
    for form in ([], ["--markdown"], ["--latex"]):
        assert "12 of 18" in call("report", partial.attrs["store"], *form)[1]


def test_names_stay_text_in_tables(partial):
    report = partial.dfm.report("kind")
    assert r"=\<b\>\&\$x^\$\_{%}\|" in report.markdown()
    assert (
        r"=\textless{}b\textgreater{}\&\$x\textasciicircum{}\$\_\{\%\}\textbar{}" in report.latex()
    )


def test_titles_headings_and_cells_stay_text_in_latex():
    table = ReportTable("95%", pd.DataFrame([["[a]", "1\n2"], ["*b", ""]], columns=["x_y", "<"]))
    assert table.latex().splitlines() == [
        r"\begin{table}",
        r"\centering",
        r"\caption{95\%}",
        r"\begin{tabular}{ll}",
        r"\hline",
        r"x\_y & \textless{} \\",
        r"\hline",
        r"{[}a{]} & 1\textbackslash{}n2 \\",
        r"{*}b &  \\",
        r"\hline",
        r"\end{tabular}",
        r"\end{table}",
    ]


def test_a_table_in_html_is_escaped_and_never_shortened():
    long = NASTY * 20
    table = ReportTable("", pd.DataFrame([[long]] * 100, columns=[NASTY]))
    text, parser = [], HTMLParser()
    parser.handle_data = text.append
    parser.feed(table.html())
    assert [part for part in text if part.strip()] == [NASTY] + [long] * 100


@pytest.mark.parametrize("faces", [False, True])
def test_the_page_stands_alone_and_shows_faces_on_request(call, partial, tmp_path, faces):
    page = tmp_path / "report.html"
    options = ["--by", "kind", "--html", page] + ["--with-faces"] * faces
    assert call("report", partial.attrs["store"], *options)[0] == 0
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed(page.read_text())
    assert f"kind {NASTY}" in text and "numba" in text and "Error against warp_range" in text
    assert not {"b", "script", "link"} & {tag for tag, _ in tags}
    pictures = [attributes for tag, attributes in tags if tag == "img"]
    assert all(picture["src"].startswith("data:") for picture in pictures)
    assert any("its own" in picture["alt"] for picture in pictures) == faces


def test_an_untouched_selection_plots_and_reports_nothing(partial):
    waiting = partial.sel(probe=partial.probe_yaw == 0).isel(config=[0])
    plot = waiting.dfm.plot
    for figure in (plot.cmc(), plot.roc(), plot.det(), plot.matrix(), plot.distributions()):
        assert figure._repr_png_()
    assert "0 of 6" in waiting.dfm.report().text()


def test_a_long_name_fits_its_plots(partial):
    named = partial.isel(config=[0]).assign_coords(config=["rgt@" + "shortlist=8," * 12])
    for figure in (named.dfm.plot.matrix(), named.dfm.plot.cmc()):
        figure.draw_without_rendering()
        axes = figure.axes[0]
        box = next(iter(figure.legends), axes.title).get_window_extent()
        assert 0 <= box.x0 < box.x1 <= figure.bbox.width


def test_csv_has_every_pair_with_its_status(partial, tmp_path):
    assert "72 of 216 pairs are pending" in partial.dfm.export("csv", tmp_path / "s.csv")
    table = pd.read_csv(tmp_path / "s.csv", dtype={"probe_subject": str})
    np.testing.assert_array_equal(table.score.astype("f4"), partial.score.values.ravel())
    assert table.status.value_counts().to_dict() == {"done": 132, "pending": 72, "failed": 12}
    assert f"'{NASTY}" in set(table.probe_subject)
    with pytest.raises(dfm.InputError, match="exists already"):
        partial.dfm.export("csv", tmp_path / "s.csv")


def test_other_tools_get_similarities_of_finished_probes(call, partial, tmp_path):
    one = partial.isel(config=1).sel(probe=partial.probe_yaw != 0).compute()
    expected, same = -one.score.values, (one.probe_subject == one.gallery_subject).values
    for kind, name in (("bob", "s.csv"), ("bee", "s.mtx"), ("pyeer", "s")):
        arguments = "export", one.attrs["store"], "--format", kind, "--out", tmp_path / name
        assert "name a config" in call(*arguments)[2]
        assert "12 of 18 probes" in call(*arguments, "--config", one.config.item())[1]

    rows = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    np.testing.assert_array_equal([float(row["score"]) for row in rows], expected.ravel())
    assert [r["probe_subject_id"] == r["bio_ref_subject_id"] for r in rows] == same.ravel().tolist()

    *header, matrix = (tmp_path / "s.mtx").read_bytes().split(b"\n", 4)
    assert header == [b"S2", b"s-gallery.xml", b"s-probe.xml", b"MF 12 6 \x78\x56\x34\x12"]
    np.testing.assert_array_equal(
        np.frombuffer(matrix, "<f4"), np.nan_to_num(expected, nan=np.finfo("f4").min).ravel()
    )
    assert (tmp_path / "s.mask").read_bytes()[-72:] == bytes(
        np.where(same, 255, 127).ravel().tolist()
    )

    genuine = np.loadtxt(tmp_path / "s/genuine.txt")
    floor = np.nanmin(expected).item() - 1
    np.testing.assert_array_equal(genuine, np.nan_to_num(expected[same].astype(float), nan=floor))


def test_a_scores_only_store_reports_alike_and_holds_no_face(call, partial, tmp_path):
    shared = tmp_path / "shared.zarr"
    partial.dfm.export("zarr", shared)
    assert (
        call("report", shared, "--json")[1] == call("report", partial.attrs["store"], "--json")[1]
    )
    folders = {part for path in snapshot(shared) for part in path.relative_to(shared).parts}
    assert not folders & {"probe_images", "gallery_images", "model", "field"}
    with pytest.raises(dfm.InputError, match="whole stored configs"):
        partial.assign(score=-partial.score).dfm.export("zarr", tmp_path / "other.zarr")
    assert "scores only" in call("resume", shared)[2]
    with pytest.raises(dfm.InputError, match="scores only"):
        dfm.open(shared).dfm.field(0, 0, 0)
