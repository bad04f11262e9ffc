"""Writes peer_metrics.json. Run it in an environment with bob.measure and scikit-learn."""

import json
from pathlib import Path

import bob.measure as bob
import numpy as np
from matrices import random_matrix
from sklearn.metrics import roc_auc_score


def peer_metrics(seed):
    distances, probes, gallery = random_matrix(seed)
    scores, same = -distances.astype(float), probes[:, None] == gallery
    negatives, positives = scores[~same], scores[same]
    # Bob counts impostors by image, so it is given each subject's best.
    best = np.stack([scores[:, gallery == subject].max(axis=1) for subject in range(23)], axis=1)
    rows = [
        (np.delete(r, s), r[[s]]) if s < 23 else (r, None)
        for r, s in zip(best, probes, strict=True)
    ]
    strangers = np.array([others.max() for others, own in rows if own is None])
    alarm = bob.far_threshold(strangers, np.array([0.0]), 0.2)
    development = bob.eer_threshold(scores[:40][~same[:40]], scores[:40][same[:40]])
    return {
        "eer": float(bob.eer(negatives, positives)),
        "fnmr": [
            bob.farfrr(negatives, positives, bob.far_threshold(negatives, positives, rate))[1]
            for rate in (0.0, 0.01, 0.1)
        ],
        "cmc": bob.cmc([row for row in rows if row[1] is not None])[:4].tolist(),
        "dir": bob.detection_identification_rate(rows, alarm),
        "far_frr": bob.farfrr(scores[40:][~same[40:]], scores[40:][same[40:]], development),
        "auc": roc_auc_score(same.ravel(), scores.ravel()),
    }


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(peer_metrics(seed)) for seed in range(24))
    Path(__file__).with_name("peer_metrics.json").write_text(f"[\n{lines}\n]\n")
