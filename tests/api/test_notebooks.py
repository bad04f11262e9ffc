import os
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT, slow_but_for

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize(
    "path", slow_but_for(NOTEBOOKS, *NOTEBOOKS[1:3]), ids=lambda path: path.stem
)
def test_notebook_runs_and_draws(path, tmp_path, heads, clean, monkeypatch):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    if path.stem != "1-first-sweep":  # as a user would, with a store or faces of their own
        for name, value in (("STORE", clean.attrs["store"]), ("SOURCE", str(heads))):
            cell = notebook.cells[1]
            cell.source = cell.source.replace(f"{name} = None", f"{name} = {value!r}")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
