"""Trees with the licensed databases' names, nesting, compression and decoys, of rendered heads.

A layout maps paths to text, or to a `Shot`. It has every file when `few` is None, and otherwise
those of the first `few` people.
"""

import bz2
import io
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

from dfm.data.protocols import read_protocol, shipped
from dfm.synthetic.heads import Head, Pose

EYES = (81, 70), (46, 70)  # of a frontal rendered head; NIST puts the larger x first


class Shot(NamedTuple):
    person: int
    yaw: float = 0
    take: int = 0
    pitch: float = 0


DECOY = Shot(9999)
head = cache(Head)


def encode(path, shot):
    image = Image.fromarray(head(shot.person).render(Pose(shot.yaw, shot.pitch), shot.take).pixels)
    if path.startswith("lfw/"):  # a face amid its surroundings
        image = image.crop((-43, -24, 171, 190)).resize((250, 250))
    suffix = path.removesuffix(".bz2").rpartition(".")[2].lower()
    if suffix == "raw":
        content = np.array([image.resize((461, 576)).crop((-150, 0, 618, 576))] * 3).tobytes()
    else:
        file, mode = io.BytesIO(), {"tif": "P", "pgm": "L"}.get(suffix, "RGB")
        image.convert(mode).save(file, Image.registered_extensions()[f".{suffix}"])
        content = file.getvalue()
    return bz2.compress(content, 1) if path.endswith(".bz2") else content


def write(root, layout, pictures=True):
    for path, content in layout.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / path).write_text(content)
        else:
            (root / path).write_bytes(encode(path, content) if pictures else b"")
    return root


def feret(few):
    """Both sets in NIST's archive. The lists are whole even where the images are not."""
    top, layout = "colorferet/colorferet", {}

    def grey(person, pose, date, yaw=0):
        name = f"{person:05}{pose}010_{date}"
        if few is None or person <= few:
            data = f"{top}/dvd2/gray_feret_cd{1 + (person >= 700)}/data"
            layout[f"{data}/images/{name}.tif.bz2"] = Shot(person, yaw, ord(pose[1]) + date)
            eyes = "left_eye_coords= {} {}\nright_eye_coords= {} {}\n".format(*EYES[0], *EYES[1])
            placed = pose[1] != "b" and not yaw
            layout[f"{data}/ground_truths/name_value/{name}.gnd"] = f"id= {name}\n" + eyes * placed
        return name

    def colour(person, pose, date):
        name = f"{person:05}_{date}_{pose}{'_a' * (person == 2)}"
        if few is None or person <= few:
            data = f"{top}/dvd{1 + (person > 739)}/data"
            layout[f"{data}/images/{person:05}/{name}.ppm.bz2"] = Shot(
                person, 0, date + ord(pose[1])
            )
            for size in ("smaller", "thumbnails"):
                layout[f"{data}/{size}/{person:05}/{name}.ppm"] = DECOY
            eyes = "left_eye_coordinates={} {}\nright_eye_coordinates={} {}\n"
            truth = f"{data}/ground_truths/name_value/{person:05}"
            layout[f"{truth}/{name}.txt"] = eyes.format(*EYES[0], *EYES[1])
            layout[f"{truth}/{person:05}.txt"] = "gender=Male\n"
        return f"{person:05} {name}.ppm"

    for name, count, pose, date in [
        ("gallery", 1196, "fa", 930831),
        ("probe_fafb_expression", 1195, "fb", 930831),
        ("probe_fafc_diffcamera_diffillum", 194, "bk", 960521),
        ("probe_dup1_temporal_zero_to_34_months", 722, "fa", 960530),
        ("probe_dup2_at_least_18_months", 234, "fa", 960530),
    ]:
        folder = f"{top}/dvd2/gray_feret_cd2/partitions/by_previously_reported/feret"
        layout[f"{folder}/{name}.names"] = "\n".join(grey(n + 1, pose, date) for n in range(count))
    layout[f"{top}/dvd2/gray_feret_cd1/test/gallery.names"] = "00001fb010_930831\n"
    for n, (letter, yaw) in product(
        range(200), zip("abcdefghi", (0, 60, 40, 25, 15, -15, -25, -40, -60), strict=True)
    ):
        grey(n + 1, f"b{letter}", 960521, yaw)
    for name, count, pose, date in [
        ("fa", 994, "fa", 930831),
        ("fb", 992, "fb", 930831),
        ("dup1", 736, "fa", 960530),
        ("dup2", 228, "fa", 960530),
    ]:
        lines = (colour(n + 1, pose, date) for n in range(count))
        layout[f"{top}/dvd1/doc/partitions/{name}.txt"] = "\n".join(lines)
    return layout


def pie(few):
    yaws = {22: -62, 2: -44, 25: -44, 37: -31, 5: -16, 9: 0, 27: 0, 7: 0, 29: 17, 11: 32}
    yaws |= {14: 46, 31: 47, 34: 66}
    layout = {}
    for n in [n for n in range(70) if n not in (33, 38)][:few]:
        top = f"pie_jpg/{'oct_2000-nov_2000' if n < 55 else 'nov_2000-dec_2000'}/04{n:03}"
        for camera, yaw in yaws.items():
            layout[f"{top}/expression/N_{'G' if n == 1 else 'W'}_{camera:02}.jpg"] = Shot(
                n, yaw, camera
            )
        layout[f"{top}/expression/S_W_27.jpg"] = layout[f"{top}/expression/N_G_05.jpg"] = DECOY
        for camera, flash in product((5, 22, 27), range(24 if few is None else 3)):
            name = f"{camera:02}_{flash:02}.jpg"
            layout[f"{top}/{'ILLUM' if n % 2 else 'illum'}/{name}"] = Shot(n, yaws[camera], flash)
            layout[f"{top}/lights/{name}"] = layout[f"{top}/talking/{name}"] = DECOY
    layout["pie_jpg/oct_2000-nov_2000/04001/expression/N_G_05.jpg"] = Shot(1, -16)
    return layout


def multipie(few):
    cameras, layout = [110, 120, 90, 80, 130, 140, 51, 50, 41, 190, 200, 10, 240], {}
    for n, (place, camera) in product(range(1, 250)[:few], enumerate(cameras)):
        folder = f"data/session01/multiview/{n:03}/01/{camera // 10:02}_{camera % 10}"
        layout[f"{folder}/{n:03}_01_01_{camera:03}_00.png"] = Shot(n, 15 * (place - 6))
        layout[f"{folder}/{n:03}_01_01_{camera:03}_06.png"] = DECOY
        layout[f"data/session01/highres/{n:03}/{n:03}_01.jpg"] = DECOY
    return layout


def xm2vts(few):
    layout, groups = {}, read_protocol(shipped()["xm2vts"]).groups
    for group, members in groups.items():
        for name in members.split()[: few if group == "clients" or few is None else 1]:
            for session, shot in product((1, 2, 3, 4), (1, 2)):
                take = Shot(int(name), 0, 2 * session + shot)
                layout[f"frontal/{name}/{name}_{session}_{shot}.ppm"] = take
            layout[f"darkened/{name}/{name}_4_l1.ppm"] = DECOY
            for pose, yaw in {"frontal": 0, "left": -35, "right": 35}.items():
                layout[f"rotation/{name}-{pose}.ppm"] = Shot(int(name), yaw)
            for pose, pitch in {"up": 15, "down": -15}.items():
                layout[f"rotation/{name}-{pose}.ppm"] = Shot(int(name), pitch=pitch)
    return layout


def ar(few):
    people = [*(f"m-{n:03}" for n in range(1, 77)), *(f"w-{n:03}" for n in range(1, 61))]
    chosen = people if few is None else [*people[: few - 1], "w-001"]
    conditions = range(1, 27) if few is None else (1, 8, 14, 15, 17)
    return {
        f"dbf{n % 3 + 1}/{name}-{condition}.raw": Shot(n, 0, condition)
        for (n, name), condition in product(enumerate(chosen), conditions)
    }


def soil(few):
    views = range(21) if few is None else (8, 10, 13)
    return {f"A/obj{n}-{v}.png": Shot(n, 9 * (v - 10)) for n, v in product(range(47)[:few], views)}


def orl(few):
    shots = product(range(1, 41)[:few], range(1, 11))
    return {f"att_faces/s{n}/{k}.pgm": Shot(n, 0, k) for n, k in shots} | {"att_faces/README": ""}


def pointing(few):
    tilts = (-60, -30, -15, 0, 15, 30, 60) if few is None else (0,)
    poses, layout = [(-90, 0), *product(tilts, range(-90, 91, 15)), (90, 0)], {}
    for n, (k, (tilt, pan)), series in product(range(1, 16)[:few], enumerate(poses), (1, 2)):
        name = f"Person{n:02}/person{n:02}{series}{k:02}{tilt:+}{pan:+}"
        layout[f"{name}.jpg"] = Shot(n, -pan / 2, k) if series == 1 else DECOY
        layout[f"{name}.txt"] = f"{name}.jpg\n\nFace\n{64 - pan // 8}\n80\n72\n96\n"
    return layout


def _folds_of(people, folds, each, draw):
    """Genuine and other pairs for each fold, of its own people. `draw` gives one pair."""
    rng = np.random.default_rng(0)
    for fold in range(folds):
        own = people[fold::folds] if len(people) > 2 * folds else people
        same = [draw(rng, own, 1) for _ in range(each)]
        yield same, [draw(rng, own, 2) for _ in range(each)]


def lfw(few):
    """5,749 people with 13,233 images, most of whom have one."""
    counts = [3] * few if few else [530, *[6] * 239, *[5] * 1440, *[1] * 4069]
    names = [f"Name_{chr(65 + n % 26)}{n}" for n in range(len(counts))]
    layout = {
        f"lfw/{name}/{name}_{shot + 1:04}.jpg": Shot(n, (0, -15, 15, 30, -30)[shot % 5], shot)
        for n, name in enumerate(names)
        for shot in range(counts[n])
    }

    def draw(rng, own, people):
        if people == 1:
            n = rng.choice([n for n in own if counts[n] > 1])
            return names[n], *(1 + rng.choice(counts[n], 2, replace=False))
        ends = rng.choice(own, 2, replace=False)
        return [word for n in ends for word in (names[n], 1 + rng.integers(counts[n]))]

    folds, each = (3, 4) if few else (10, 300)
    lines = [(folds, each)]
    for same, different in _folds_of(range(len(counts)), folds, each, draw):
        lines += same + different
    return layout | {"pairs.txt": "".join("\t".join(map(str, line)) + "\n" for line in lines)}


def cfp(few):
    """500 people, each with ten frontal images and four profiles."""
    people, shots = range(few or 500), {"F": 3, "P": 2} if few else {"F": 10, "P": 4}
    layout = {}
    for view, folder in (("F", "frontal"), ("P", "profile")):
        paths = []
        for n, shot in product(people, range(shots[view])):
            paths.append(f"Data/Images/{n + 1:03}/{folder}/{shot + 1:02}.jpg")
            yaw = (0, -10, 10)[shot % 3] if view == "F" else (-70, 70)[shot % 2]
            layout[f"cfp-dataset/{paths[-1]}"] = Shot(n, yaw, shot)
        listing = "".join(f"{n} ../{path}\r\n" for n, path in enumerate(paths, 1))
        layout[f"cfp-dataset/Protocol/Pair_list_{view}.txt"] = listing

    for split in ("FF", "FP"):

        def draw(rng, own, count, split=split):
            ends = np.resize(rng.choice(own, count, replace=False), 2)
            takes = rng.choice(shots["F"], 2, replace=False) % [shots[view] for view in split]
            return [n * shots[v] + t + 1 for n, v, t in zip(ends, split, takes, strict=True)]

        for fold, kinds in enumerate(_folds_of(people, 10, 2 if few else 350, draw), 1):
            for kind, pairs in zip(("same", "diff"), kinds, strict=True):
                path = f"cfp-dataset/Protocol/Split/{split}/{fold:02}/{kind}.txt"
                layout[path] = "".join(f"{first},{second}\n" for first, second in pairs)
    return layout
