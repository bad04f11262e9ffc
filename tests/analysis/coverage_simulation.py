"""How often the 95% intervals hold the truth, in seeded populations whose truth is known.

python tests/coverage_simulation.py [--repeats 400]
"""

import argparse
from itertools import product

import numpy as np
import xarray as xr
from scipy.stats import norm

import dfm.analysis.accessor  # noqa: F401

SUBJECTS = (15, 51, 200)
RATES = (0.5, 0.8, 0.95, 0.99, 1.0)
# How a subject's probes fare: each by itself, partly alike, or all alike; and alone or in numbers.
DESIGNS = ("one probe", "independent", "alike", "all or none", "uneven")
FMR = 0.01


def dataset(scores, probes, gallery):
    """From scores (config, probe, gallery), and the subjects of both axes."""
    axes = ("config", "probe", "gallery")
    return xr.Dataset(
        {"score": (axes, scores.astype(np.float32)), "status": (axes, np.ones(scores.shape, "u1"))},
        {
            "config": [f"c{n}" for n in range(len(scores))],
            "probe": [f"p{n}" for n in range(len(probes))],
            "probe_subject": ("probe", probes.astype(str).astype(object)),
            "probe_role": ("probe", ["probe"] * len(probes)),
            "gallery": [f"g{n}" for n in range(len(gallery))],
            "gallery_subject": ("gallery", gallery.astype(str).astype(object)),
        },
    )


def draw_probes(rng, subjects, design):
    """The subject of each probe."""
    counts = (
        rng.geometric(0.25, subjects) if design == "uneven" else 1 + 4 * (design != "one probe")
    )
    return np.repeat(np.arange(subjects), counts)


def draw_difficulty(rng, probes, design):
    """Standard normal for each probe, with a share of its variance that is its subject's."""
    share = {"alike": 0.5, "uneven": 0.5, "all or none": 1.0}.get(design, 0.0)
    of_subject = rng.normal(size=probes.max() + 1)[probes]
    return share**0.5 * of_subject + (1 - share) ** 0.5 * rng.normal(size=len(probes))


def identification(rng, subjects, rate, design):
    """Rank-1, and its difference from that of a config with nine tenths of the rate."""
    probes, gallery = draw_probes(rng, subjects, design), np.arange(subjects)
    difficulty = draw_difficulty(rng, probes, design)
    hits = np.array([difficulty < norm.ppf(share * rate) for share in (1, 0.9)])
    scores = np.where(probes[:, None] == gallery, np.where(hits, 0, 2)[..., None], 1)
    ds = dataset(scores, probes, gallery)
    rank1, gain = ds.isel(config=0).dfm.rank1(interval=True), ds.dfm.compare("c0", "c1")
    return {
        "rank-1": (rank1.low.item(), rate, rank1.high.item()),
        "difference": (gain["low"], 0.1 * rate, gain["high"]),
    }


def verification(rng, subjects, rate, design):
    """Both kinds of score are standard normal, so far apart that 1 - `rate` is the EER.

    Where a subject's probes are alike, so are the impostor scores of each person, on either side.
    """
    probes, gallery = draw_probes(rng, subjects, design), np.arange(subjects)
    gap = 2 * norm.ppf(min(rate, 1 - 1e-12))
    share = 0.0 if design == "independent" else 0.15
    person, pair = rng.normal(size=subjects), rng.normal(size=(subjects, subjects))
    of_people = person[:, None] + person + (pair + pair.T) / 2**0.5
    noise = rng.normal(size=(len(probes), subjects))
    impostor = share**0.5 * of_people[probes] + (1 - 3 * share) ** 0.5 * noise
    genuine = draw_difficulty(rng, probes, design)[:, None] - gap
    ds = dataset(np.where(probes[:, None] == gallery, genuine, impostor)[None], probes, gallery)
    eer, fnmr = ds.dfm.eer(interval=True), ds.dfm.fnmr(FMR, interval=True)
    return {
        "EER": (eer.low.item(), 1 - rate, eer.high.item()),
        "FNMR": (fnmr.low.item(), round(norm.sf(norm.ppf(FMR) + gap), 12), fnmr.high.item()),
    }


def coverage(experiment, subjects, rate, design, repeats):
    """By figure."""
    rng = np.random.default_rng([subjects, round(100 * rate), DESIGNS.index(design)])
    runs = [experiment(rng, subjects, rate, design) for _ in range(repeats)]
    return {
        name: np.mean([low <= truth <= high for low, truth, high in (run[name] for run in runs)])
        for name in runs[0]
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=400)
    repeats, lowest = parser.parse_args().repeats, {}
    for case in product(SUBJECTS, RATES, DESIGNS):
        found = coverage(identification, *case, repeats) | coverage(verification, *case, repeats)
        print(
            *case, *(f"{name} {share:.3f}" for name, share in found.items()), sep=", ", flush=True
        )
        lowest = {name: min(share, lowest.get(name, 1)) for name, share in found.items()}
    print("Lowest:", *(f"{name} {share:.3f}" for name, share in lowest.items()))


if __name__ == "__main__":
    main()
