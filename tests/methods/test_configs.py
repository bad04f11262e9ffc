import numpy as np
import pytest

import dfm
from dfm.methods.configs import expand_configs


def names(*arguments):
    return [config.name for config in expand_configs(*arguments)]


def test_keys_apply_to_the_solvers_that_have_them():
    settings = {"p2dw.warp_range": ["2"], "warp_range": ["inf"], "delta": ["1", "2"]}
    assert names(["none", "p2dw", "p2dw-fose"], "paper", settings) == [
        "none@paper",
        "p2dw@paper,warp_range=2",
        "p2dw-fose@paper,delta=1,warp_range=unlimited",
        "p2dw-fose@paper,delta=2,warp_range=unlimited",
    ]


def test_spellings_of_one_value_are_one_config():
    settings = {"threshold": ["1", "1.0", 1], "align": ["no", False]}
    assert names(["none"], None, settings) == ["none@align=false,threshold=1"]


def test_names_with_every_setting_fit_a_folder_and_stay_distinct():
    defaults = expand_configs(["p2dw-fose"], None, {})[0].settings
    found = names(
        ["p2dw-fose"], None, {k: [v] for k, v in defaults.items()} | {"whitening": [0, 1]}
    )
    assert len(set(found)) == 2 and max(map(len, found)) < 255


@pytest.mark.parametrize(
    ("solver", "preset", "settings", "key"),
    [
        ("none", "paper", {"frontalise": [True, False]}, "frontalise"),
        ("rgt", None, {"window": [8, 16]}, "window"),
        ("rgt", None, {"truncation": [0.5]}, "truncation"),
        ("heuristic", None, {"weak_edge": [0, 0.1]}, "weak_edge"),
        ("block", "paper", {"weak_edge": [0.1]}, "weak_edge"),
        ("rgt", "paper", {"components": [10, 20]}, "components"),
        ("rgt", None, {"texture_weight": [1], "shape": ["pca"]}, "shape"),
        ("rgt", None, {"warp_range": [0], "iterations": [2]}, "iterations"),
        ("p2dw", None, {"step_penalty": [0.001, 0.1]}, "step_penalty"),
        ("p2dw-fose", None, {"delta": [0], "deviation_penalty": [0.1]}, "deviation_penalty"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(solver, preset, settings, key):
    with pytest.raises(dfm.InputError, match=f"setting {key}=.* of {solver} cannot act"):
        expand_configs([solver], preset, settings)


def test_a_grid_says_where_a_setting_cannot_act(call, heads, tmp_path):
    grid = "--set", "delta=0,1", "--set", "deviation_penalty=0.1"
    status, printed, _ = call("run", heads, "--out", tmp_path / "s", *grid, "--dry-run")
    assert status == 0 and printed.count("deviation_penalty cannot act with delta=0") == 1


@pytest.mark.parametrize(("key", "crop"), [("rows", False), ("shape_modes", True)])
def test_a_single_match_refuses_what_it_cannot_use(key, crop):
    with pytest.raises(dfm.InputError, match=f"{key}=20 of rgt cannot act"):
        dfm.match(np.eye(30), np.eye(30), "rgt", settings={key: 20}, crop=crop)
