"""Every block of Python and every `dfm` command in the manual, in the page's order."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import mock_databases as mocks
import numpy as np
import pandas as pd
import pytest
import typer
from examples import DOCS, blocks, command_lines
from mock_network import write_network
from PIL import Image
from support import ROOT

import dfm
from dfm.cli.main import app
from dfm.synthetic.heads import Head, Pose

PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
# These start in an empty folder. The others use the files of `study`.
GUIDES = [DOCS / "tutorial.md", *sorted(DOCS.glob("how-to/*.md"))]
ON_A_CLUSTER = DOCS / "how-to/disc-on-a-cluster.md"  # which `make test-slurm` runs
# Commands that need a cluster, S3 or a GPU are only parsed.
NEEDS_A_SERVICE = re.compile(r"--cluster|s3://|--device cuda")
SETS_UP_THE_MACHINE = re.compile(r"(pip|make|source|export|python3\S* -m|python benchmarks/)")
DISCS = {
    "colorferet": (mocks.feret, ""),
    "lfw": (mocks.lfw, "lfw"),
    "cfp-dataset": (mocks.cfp, "cfp-dataset"),
    "pie": (mocks.pie, ""),
    "xm2vts": (mocks.xm2vts, ""),
    "soil": (mocks.soil, ""),
}
PEOPLE, SCALE, CORNER = 6, 2.5, (110, 68)  # which put a face in the box that the pages give


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def with_examples(pages):
    return [page for page in sorted(pages) if {"sh", "python"} & {b.language for b in blocks(page)}]


def write_photographs(folder):
    rows = []
    for person in range(PEOPLE):
        for view, yaw in (("front", 0), ("left", -25), ("right", 25)):
            seen, path = Head(person).render(Pose(yaw), yaw % 7), f"{view}/{person + 1:03}.jpg"
            head = Image.fromarray(seen.pixels)
            photograph = Image.new("L", (540, 540), 180)
            photograph.paste(head.resize([round(SCALE * side) for side in head.size]), CORNER)
            (folder / view).mkdir(exist_ok=True)
            photograph.save(folder / path)
            box = dict(zip("xywh", SCALE * np.array(seen.box) + [*CORNER, 0, 0], strict=True))
            labels = {"view": view, "yaw": yaw, "glasses": bool(person % 2)}
            role = "probe" if yaw else "gallery"
            rows.append({"path": path, "subject": f"{person + 1:03}", "role": role} | labels | box)
    return pd.DataFrame(rows[:-2])  # the last person has no probe, and so is a distractor


@pytest.fixture(scope="module")
def study(shared_workers, tmp_path_factory):
    """The files that the reference pages speak of."""
    folder = tmp_path_factory.mktemp("study")
    faces = write_photographs(folder)
    with chdir(folder):
        faces.to_csv("faces.csv", index=False)
        faces.query("view != 'right'").to_csv("second.csv", index=False)
        ds = dfm.run("faces.csv", "run.zarr", solver=["p2dw-fose", "rgt"], quiet=True)
        shutil.copytree("run.zarr", "other.zarr")
        ds.dfm.export("bob", "bob.csv", config="rgt")
        scores = (-ds.score.sel(config="rgt")).to_series().reset_index()
        scores.to_csv("arcface.csv", index=False)
        scores[["gallery", "probe"]].assign(fold=scores.index // 30).to_csv(
            "pairs.csv", index=False
        )
    for seed, name in enumerate(("arcface", "glintr100", "sface")):
        write_network(folder / f"{name}.onnx", seed=seed)
    classes = [b.code for b in blocks(DOCS / "stages.md") if re.search("^class ", b.code, re.M)]
    (folder / "mine.py").write_text("\n".join(classes))
    return folder


def write_discs(text, home):
    for name in set(re.findall(r"~/([\w-]+)", text)) & DISCS.keys():
        layout, inner = DISCS[name]
        mocks.write(home if inner else home / name, layout(PEOPLE))
    for name, path in (("faces", "p{}/{}.png"), ("study", "p{}/{}/a.png")):
        if f"~/{name}" in text:
            shots = np.ndindex(PEOPLE, 2)
            layout = {path.format(n, take + 1): mocks.Shot(n, take=take) for n, take in shots}
            mocks.write(home / name, layout)


def run_shell(code, call):
    for line, words in command_lines(code):
        if NEEDS_A_SERVICE.search(line) or SETS_UP_THE_MACHINE.match(line):
            continue
        if words[0] != "dfm" or ">" in words:
            subprocess.run(["bash", "-c", line], check=True)
            continue
        status, out, errors = call(*map(os.path.expanduser, words[1:]))
        lacks_people = words[1] == "check" and "~/" in line  # a mock disc has few, as it then says
        assert status == (3 if lacks_people else 0), f"{line}\n{out}\n{errors}"


@pytest.mark.slow
@pytest.mark.parametrize("page", with_examples(set(PAGES) - {ON_A_CLUSTER}), ids=page_name)
def test_a_pages_examples_run(page, request, shared_workers, readers_folder, call, monkeypatch):
    if page not in GUIDES:
        shutil.copytree(request.getfixturevalue("study"), readers_folder, dirs_exist_ok=True)
    if re.search("~/(?!dfm-env)|--detect", "".join(block.code for block in blocks(page))):
        request.getfixturevalue("yunet")
        write_discs(page.read_text(), readers_folder)
        monkeypatch.setenv("HOME", str(readers_folder))
    if page.stem == "api":
        shutil.rmtree("run.zarr")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "__main__"} | ({} if page in GUIDES else {"dfm": dfm})
    for block in blocks(page):
        if block.file:
            Path(block.file).write_text(block.code)
        elif block.language == "python":
            exec(block.code, names)
        elif block.language == "sh":
            run_shell(block.code, call)


def test_every_command_in_the_manual_has_only_options_that_exist():
    commands = typer.main.get_command(app).commands
    shell = [b.code for page in PAGES for b in blocks(page) if b.language == "sh"]
    lines = [words for code in shell for _, words in command_lines(code) if words[0] == "dfm"]
    assert lines
    for _, name, *arguments in lines:
        before_redirection = arguments[: arguments.index(">")] if ">" in arguments else arguments
        commands[name].make_context(name, before_redirection)
