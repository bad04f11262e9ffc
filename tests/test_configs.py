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
    defaults = expand_configs(["p2dw-fose"], None, {})[0].method.settings
    found = names(["p2dw-fose"], None, {k: [v] for k, v in defaults} | {"whitening": [0, 1]})
    assert len(set(found)) == 2 and max(map(len, found)) < 255
