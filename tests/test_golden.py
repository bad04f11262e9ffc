"""A change to a method's results must come with a new results version.

Per-image features are floats, which differ a little between machines, so whole matches are compared
within a tolerance. Matching on given integers is compared exactly. After raising a version,
`python tests/test_golden.py` records it; it never replaces the record of an existing version.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from support import face_of

from dfm.methods.configs import METHODS, expand_configs

RECORD = Path(__file__).with_name("golden.json")
FEATURE_RANGES = {"descriptors": (-4, 5), "edges": (-40, 41), "grey": (-40, 41), "lbp": (0, 59)}
CONFIGS = [c for preset in (None, "paper") for c in expand_configs(list(METHODS), preset, {})]


def results(method):
    frontal = [face_of(person) for person in range(4)]
    model = method.fit(frontal)
    gallery = method.prepare(frontal, "gallery", model)
    probes = method.prepare(
        [face_of(n, yaw, 1) for n, yaw in enumerate((5, 5, 40, 40))], "probe", model
    )
    pairs = np.divmod(np.arange(16), 4)
    scores = method.match(gallery, probes, pairs, model, fields=False).values["score"]

    rng = np.random.default_rng(0)
    for images in (gallery, probes):
        for name in sorted(images.keys() & FEATURE_RANGES.keys()):
            images[name] = rng.integers(*FEATURE_RANGES[name], images[name].shape, np.int8)
    exact = method.match(gallery, probes, pairs, {}, fields=True)
    digest = hashlib.sha256(exact.values["energy"].tobytes() + exact.field.tobytes()).hexdigest()
    version = method.results_version
    return {
        "version": version,
        "scores": [round(float(s), 5) for s in scores],
        "exact": digest[:16],
    }


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.name)
def test_results_change_only_with_the_version(config):
    recorded, found = json.loads(RECORD.read_text())[config.name], results(config.method)
    assert found["version"] == recorded["version"], "record the new version"
    assert found["exact"] == recorded["exact"], "raise results_version"
    change = np.abs(np.divide(found["scores"], recorded["scores"]) - 1)
    assert np.median(change) < 2e-3, "raise results_version"


if __name__ == "__main__":
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    for config in CONFIGS:
        if record.get(config.name, {}).get("version") != config.method.results_version:
            record[config.name] = results(config.method)
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in record.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
