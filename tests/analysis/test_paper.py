"""From a store to a paper's tables, figures and methods section."""

import csv
import io
import json
import shlex
import shutil
import subprocess

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from support import QUICK, rows_of, save_rows

import dfm

NASTY = "=a_b & $c$ <i>|--50%"
SWEPT = {"delta": [2, 0], "warp_range": [1, 3]}


@pytest.fixture(scope="module")
def ds(heads, client, tmp_path_factory):
    """Four configs of one solver, and a fifth of another that lacks their settings."""
    folder = tmp_path_factory.mktemp("paper")
    rows = rows_of(heads).assign(kind=lambda rows: np.where(rows.subject < "0003", NASTY, "plain"))
    options = {"data": heads.parent, "client": client, "quiet": True, "fields": "none"}
    source, out = save_rows(rows, folder / "faces.csv"), folder / "run.zarr"
    dfm.run(source, out, settings=QUICK | SWEPT, **options)
    return dfm.run(source, out, solver="none", settings=QUICK, **options)


def test_a_whole_setting_stays_whole_beside_a_solver_that_lacks_it(ds):
    assert list(map(str, ds.dfm.settings().delta)) == ["2", "2", "0", "0", "nan"]


def test_settings_become_dimensions(ds):
    grid = ds.isel(config=slice(4)).dfm.by_setting()
    assert grid.score.dims == ("delta", "warp_range", "probe", "gallery")
    assert grid.delta.values.tolist() == [0, 2] and grid.status.dtype == np.uint8
    rates = grid.dfm.rank1(by="yaw", interval=True)
    for name, own in ds.dfm.settings()[:4].iterrows():
        place, one = own[list(SWEPT)].to_dict(), ds.sel(config=name)
        np.testing.assert_array_equal(grid.sel(place).score, one.score)
        np.testing.assert_array_equal(rates.sel(place), one.dfm.rank1(by="yaw"))
        assert grid.sel(place).dfm.eer() == one.dfm.eer()
    assert grid.sel(delta=0).dfm.eer().dims == ("warp_range",)
    assert grid.sel(delta=0, warp_range=3).dfm.field(probe=0, gallery=0).shape == (24, 20, 2)


def test_a_combination_that_was_not_run_has_no_figure(ds):
    grid = ds.dfm.by_setting()
    rates = grid.dfm.rank1()
    assert rates.dims == ("solver", "delta", "warp_range") and rates.count() == 5
    assert (rates.isnull() == (rates.probes == 0)).all()
    assert rates.sel(solver="none").max() == ds.dfm.rank1()[4]
    with pytest.raises(dfm.InputError, match="no config has this combination"):
        grid.sel(solver="none", delta=0, warp_range=1).dfm.rank1()


def test_bins_group_as_selections_do(ds, call):
    rates = ds.dfm.eer(by={"yaw": [-40, 10, 90], "kind": None}).sel(probe_kind="plain")
    plain = ds.sel(probe=ds.probe_kind == "plain")
    for place, yaw in enumerate([5, 35, -40]):  # the last lies in no bin
        expected = plain.sel(probe=plain.probe_yaw == yaw).dfm.eer()
        np.testing.assert_array_equal(rates.isel(probe_yaw_bins=place), expected)
    assert "yaw (-90.0, 10.0]" in call("report", ds.attrs["store"], "--by", "yaw=-90,10,90")[1]
    with pytest.raises(dfm.InputError, match="does not hold numbers"):
        ds.dfm.rank1(by={"kind": 2})


def test_a_table_has_the_metrics_own_figures(ds):
    baseline = ds.config.values[4]
    table = ds.dfm.table(["rank1", "eer"], "kind", interval=True, against={"solver": "none"})
    frame, plain = table.frame, ds.sel(probe=ds.probe_kind == "plain")
    assert list(frame.columns[:3]) == ["solver", "delta", "warp_range"]
    np.testing.assert_array_equal(frame["EER, kind plain"], plain.dfm.eer())
    np.testing.assert_array_equal(
        frame["rank-1, kind plain low"], plain.dfm.rank1(interval=True).low
    )
    tested = plain.dfm.compare(ds.config.values[0], baseline)
    assert frame["rank-1, kind plain p"].iloc[0] == tested["p_value"]
    last_cells = [line.split(" | ")[-1] for line in table.markdown().splitlines()[4:]]
    least = frame["EER, kind plain"].round(4) == frame["EER, kind plain"].round(4).min()
    assert [cell.startswith("**") for cell in last_cells] == least.tolist() != [True] * 5


def test_a_table_takes_the_users_words_and_order_as_text(ds, tmp_path):
    labels = dict(zip(ds.config.values[[4, 0]], [NASTY, "ours"], strict=True))
    table = ds.dfm.table(by="yaw", labels=labels, headings={35: NASTY, 5: "front"})
    headings, first, second = csv.reader(io.StringIO(table.csv()))
    assert (first[0], second[0], headings[1]) == (f"'{NASTY}", "ours", f"'{NASTY}")
    assert headings.index("front") < headings.index("yaw -40")
    assert "<i>" not in table._repr_html_() and r"\<i\>\|" in table.markdown()
    text = table.latex(caption=NASTY, label="tab:a")
    assert text.count(r"=a\_b \& \$c\$ \textless{}i\textgreater{}\textbar{}-{}-50\%") == 3
    if shutil.which("pdflatex"):
        body = f"{text}\n{ds.dfm.record().latex()}"
        document = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
        line = ["pdflatex", "-halt-on-error", "-output-directory", tmp_path]
        (tmp_path / "a.tex").write_text(document)
        subprocess.run([*line, tmp_path / "a.tex"], check=True, capture_output=True)


def test_a_table_says_that_it_is_unfinished(ds):
    unfinished = ds.assign(status=ds.status.where(ds.probe_yaw != 5, 0))
    assert "UNFINISHED" in unfinished.dfm.table().latex() and "UNF" not in ds.dfm.table().latex()


PLOTS = {
    "cmc": (),
    "roc": (),
    "det": (),
    "metric": ({"yaw": 2}, "eer"),
    "rank1": ("kind",),
    "setting": ("delta",),
    "time": (),
    "distributions": ({"solver": "none"},),
    "matrix": ({"solver": "none"},),
    "heatmap": (["yaw", "kind"], "rank1", {"solver": "none"}),
}


@pytest.mark.parametrize("name", PLOTS)
def test_each_plot_draws_in_the_users_axes_and_style(ds, name):
    figure = Figure()
    _, own = figure.subplots(1, 2)
    with mpl.rc_context({"axes.prop_cycle": mpl.cycler(color=["red"], linestyle=[":"])}):
        own.set_prop_cycle(None)
        plot = getattr(ds.isel(config=[0, 2, 4]).dfm.plot, name)
        assert plot(*PLOTS[name], ax=own, alpha=0.25) is figure
    drawn = [*own.lines, *own.images, *own.patches]
    assert drawn and {artist.get_alpha() for artist in drawn} == {0.25}
    assert all(line.get_color() == "red" and line.get_linestyle() != "-" for line in own.lines)
    assert not figure.axes[0].has_data()


def test_lines_differ_in_grey_and_their_legend_fits_one_column(ds):
    figure = ds.dfm.plot.cmc()
    figure.draw_without_rendering()
    (axes,), (legend,) = figure.axes, figure.legends
    assert len({(line.get_marker(), line.get_linestyle()) for line in axes.lines}) == 5
    box = legend.get_window_extent()
    assert figure.get_figwidth() == 3.5 and 0 <= box.x0 < box.x1 <= figure.bbox.width
    assert legend.get_title().get_text() == "21 probes" and not box.overlaps(axes.bbox)


def test_a_heat_map_has_its_first_column_across(ds):
    one = ds.isel(config=4)
    axes = one.dfm.plot.heatmap(["yaw", "kind"], "eer").axes[0]
    np.testing.assert_array_equal(axes.images[0].get_array(), 100 * one.dfm.eer(["kind", "yaw"]))
    assert [label.get_text() for label in axes.get_xticklabels()] == ["-40", "5", "35"]
    uniform = one.dfm.plot.heatmap(["yaw", "kind"], "failure_rate")
    assert uniform.axes[0].images[0].get_clim() == (0, 100)


def test_several_stores_are_reported_together(ds, clean, call):
    stores = ds.attrs["store"], clean.attrs["store"]
    figures = json.loads(call("report", *stores, "--json")[1])
    assert figures[stores[1]] == json.loads(call("report", stores[1], "--json")[1])
    assert call("report", *stores)[1].count("21 of 21") == 6


@pytest.mark.slow
def test_a_report_saves_its_figures(ds, clean, call, tmp_path):
    options = "--figures", tmp_path / "figures", "--html", tmp_path / "a.html"
    assert call("report", ds.attrs["store"], clean.attrs["store"], *options)[0] == 0
    pdfs = list(tmp_path.glob("figures/*.pdf"))
    assert len(pdfs) == (tmp_path / "a.html").read_text().count("<img")
    assert all(b"/Type3" not in path.read_bytes() for path in pdfs)
    assert all(path.with_suffix(".svg").exists() for path in pdfs)


def test_the_records_command_repeats_the_run(ds, client, call, tmp_path):
    dfm.resume(ds.attrs["store"], client=client, quiet=True)
    one = ds.isel(config=[4], probe=slice(6))
    record = one.dfm.record().figures
    (own,) = record["configs"].values()
    assert record["images"]["probe"] == {"images": 6, "subjects": 2}
    assert own["pairs"]["scored"] == 42 and own["settings"]["rows"] == 24
    assert own["placed_by"] == {"box": 13}
    assert r"{lp{0.5\linewidth}}" in ds.isel(config=0).dfm.record().latex()
    assert [work[:10] for work in record["cite"]] == ["D. G. Lowe"]
    where = "--out", tmp_path / "again", "--cluster", client.scheduler.address
    assert call(*shlex.split(own["command"])[1:], *where)[0] == 0
    assert dfm.open(tmp_path / "again").score.equals(ds.score[4:])
    assert own["command"] in call("report", ds.attrs["store"], "--methods")[1]
