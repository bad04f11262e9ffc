"""What a run will leave out or has had to guess, in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dfm.data.manifest import FOLD, Manifest, PairList
from dfm.data.names import counted, loose_key, repeated, some_of
from dfm.data.selection import PEOPLE
from dfm.data.source import Source
from dfm.sweep.inputs import Inputs

MOST_FILES_NAMED = 3  # for each reason
FRAMINGS = {
    "points": "by five points",
    "box": "by box",
    "eyes": "by eyes",
    "search": "to be searched for",
    "image": "filling the image, with no box or eyes",
}
VERDICTS = {"genuine", "is_genuine", "same", "is_same", "issame", "match", "label"}  # of a list


def source_lines(source: Source, *, fits: bool = True) -> Iterator[str]:
    """Counts of the images, of how their faces are placed, and of the files that are not used.

    `fits` says whether a model is to be fitted on them.
    """
    manifest = source.manifest
    subjects, codes = manifest.columns["subject"], manifest.subject_codes
    gallery, probes, train = (manifest.rows(role) for role in ("gallery", "probe", "train"))
    enrolled = np.count_nonzero(np.bincount(codes[gallery]))
    unknown = manifest.strangers()
    strangers = subjects[unknown[manifest.columns["role"][unknown] != "dev"]].tolist()
    if manifest.pairs is not None:
        yield from _pair_lines(manifest, manifest.pairs)
    else:
        yield (
            f"{counted(len(gallery), 'gallery image')} of {counted(int(enrolled), 'subject')}, "
            f"{counted(len(probes), 'probe')}, {len(train):,} to train"
        )
    if strangers and manifest.pairs is None:
        yield (
            f"Probes whose subject is not in the gallery, left out of rank-1: {len(strangers):,} "
            f"(of {some_of(list(dict.fromkeys(strangers)))})"
        )
    if alike := _alike_subjects(subjects[np.unique(codes, return_index=True)[1]].tolist()):
        yield f"Subjects that differ only in spelling, taken as different people: {some_of(alike)}"
    protocol = source.protocol
    if (
        protocol
        and protocol.reader == PEOPLE
        and not protocol.pattern
        and (nested := _nested(manifest))
    ):
        yield f"Folders that hold further folders, each taken as one person: {some_of(nested)}"
    yield "Faces: " + ", ".join(f"{count:,} {how}" for how, count in _framings(manifest).items())
    if source.unused_faces:
        yield f"Rows of the table of faces that are of other images: {source.unused_faces:,}"
    fitted, offered = len(manifest.training_rows()), len(train) or len(gallery)
    if fits and fitted < offered:
        yield f"Models are fitted on {fitted:,} evenly spaced images of {offered:,}"
    for reason, paths in source.passed_over.items():
        yield f"Left out, {reason}: {len(paths):,} ({some_of(paths, MOST_FILES_NAMED)})"


def _pair_lines(manifest: Manifest, pairs: PairList) -> Iterator[str]:
    gallery, probes = (manifest.rows(axis)[pairs.places(axis)] for axis in ("gallery", "probe"))
    subjects, paths = manifest.columns["subject"], manifest.columns["path"]
    is_genuine = subjects[gallery] == subjects[probes]
    genuine = np.count_nonzero(is_genuine)
    named = set(paths[np.union1d(gallery, probes)].tolist())
    folds = f" in {len(np.unique(pairs.columns[FOLD])):,} folds" if FOLD in pairs.columns else ""
    yield (
        f"{len(pairs):,} pairs{folds}, {genuine:,} of them genuine, of {len(named):,} images; "
        f"{len(manifest.rows('train')):,} to train"
    )
    for name in sorted(pairs.columns.keys() & VERDICTS):
        cells = pairs.columns[name]
        if cells.dtype.kind != "T" and (others := np.count_nonzero((cells > 0) != is_genuine)):
            yield f"Pairs whose '{name}' contradicts their subjects, which decide: {others:,}"
    if unnamed := set(paths[manifest.columns["role"] != "train"].tolist()) - named:
        yield f"Images of the manifest that are in no pair: {len(unnamed):,}"
    if repeats := len(pairs) - len(np.unique(gallery * len(manifest) + probes)):
        yield f"Pairs that repeat an earlier one, and count again: {repeats:,}"


def copy_lines(manifest: Manifest, digests: Sequence[str]) -> Iterator[str]:
    """Files of the same bytes that count twice, or that are said to show two people."""
    labels, subjects, roles = (manifest.columns[n] for n in ("path", "subject", "role"))
    first: dict[str, int] = {}
    first_in_role: dict[tuple[str, str], int] = {}
    doubled, disputed = [], []
    for row in (row for row in repeated(digests) if digests[row]):
        twin = first.setdefault(digests[row], row)
        rival = first_in_role.setdefault((digests[row], roles[row]), row)
        if subjects[twin] != subjects[row]:
            disputed.append(f"{labels[twin]} = {labels[row]}")
        elif rival != row:
            doubled.append(f"{labels[rival]} = {labels[row]}")
    for what, pairs in (("under two subjects", disputed), ("twice in one role", doubled)):
        if pairs:
            yield f"The same file {what}: {len(pairs):,} ({some_of(pairs, MOST_FILES_NAMED)})"


def unread_lines(inputs: Inputs) -> Iterator[str]:
    """For a dry run."""
    if absent := inputs.current.count(""):
        first = inputs.label(inputs.current.index(""))
        yield f"Files that cannot be read: {absent:,}, the first being {first}"
    if inputs.unread:
        yield f"Only the run will read all {inputs.unread:,} new gallery files, and look for copies"


def _nested(manifest: Manifest) -> list[str]:
    folders = defaultdict(set)
    for path, subject in zip(
        *(manifest.columns[n].tolist() for n in ("path", "subject")), strict=True
    ):
        folders[subject].add(path.rpartition("/")[0])
    return [subject for subject, own in folders.items() if len(own) > 1]


def _framings(manifest: Manifest) -> dict[str, int]:
    cues = manifest.placed_by()
    counts = {words: int(np.count_nonzero(cues == cue)) for cue, words in FRAMINGS.items()}
    return {words: count for words, count in counts.items() if count}


def _alike_subjects(subjects: list[str]) -> list[str]:
    """Of distinct ones."""
    spellings = defaultdict(list)
    for subject in (subjects[n] for n in repeated(map(loose_key, subjects))):
        spellings[loose_key(subject)].append(subject)
    return [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]
