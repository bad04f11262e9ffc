import doctest
import inspect
import re
import shutil
from contextlib import chdir
from pkgutil import resolve_name

import pytest
from examples import DOCS, blocks
from support import slow_but_for

import dfm

PAGE = DOCS / "api.md"
ENTRY = re.compile(r"^\.\. auto\w+:: ([\w.]+).*\n((?: +:.*\n)*)", re.MULTILINE)


def public_functions():
    """Those that the API's page shows, by name."""
    for name, options in ENTRY.findall(PAGE.read_text()):
        found, listed = resolve_name(name), dict(re.findall(r":([\w-]+):(.*)", options))
        if inspect.isfunction(found):
            yield name, found
        elif "members" in listed:
            chosen = listed["members"].replace(",", " ").split() or dir(found)
            for member, function in inspect.getmembers(found, inspect.isfunction):
                is_hidden = member[0] == "_" or member in listed.get("exclude-members", "").split()
                if member in chosen and not is_hidden:
                    yield f"{found.__name__}.{member}", function


FUNCTIONS = dict(public_functions())


def test_the_page_shows_all_that_dfm_offers():
    shown = {name for name, _ in ENTRY.findall(PAGE.read_text())}
    assert shown >= {f"dfm.{name}" for name in dfm.__all__}


def test_every_public_function_explains_its_parameters_and_has_an_example():
    for name, function in FUNCTIONS.items():
        text = inspect.getdoc(function)
        section = text.partition("Parameters\n----------\n")[2].partition("\n\n")[0]
        explained = re.findall(r"\w+", " ".join(re.findall(r"^\S.*", section, re.MULTILINE)))
        assert set(explained) == set(inspect.signature(function).parameters) - {"self"}, name
        assert ">>> " in text, name


@pytest.fixture(scope="module")
def start(shared_workers, tmp_path_factory):
    """The folder and the names that the page's first block makes."""
    folder, names = tmp_path_factory.mktemp("api"), {}
    with chdir(folder):
        exec(next(blocks(PAGE)).code, names)
    return folder, names


@pytest.mark.parametrize("name", slow_but_for(FUNCTIONS))
def test_example(name, start, readers_folder):
    folder, names = start
    shutil.copytree(folder, readers_folder, dirs_exist_ok=True)
    own = names | {"ds": dfm.open("run.zarr"), "faces": readers_folder / "heads/faces.csv"}
    text = inspect.getdoc(FUNCTIONS[name])
    example = doctest.DocTestParser().get_doctest(text, own, name, None, None)
    results = doctest.DocTestRunner(verbose=False).run(example)
    assert results.attempted and not results.failed
