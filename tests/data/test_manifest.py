import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dfm.data.columns import TEXT
from dfm.data.edits import Edits
from dfm.data.manifest import Manifest
from dfm.data.manifest_reading import read_manifest
from dfm.data.source import open_source
from dfm.errors import InputError

CLEAN = """\
path,subject,role,camera,pan,x,y,w,h
a/é.png,007,gallery,05,0,1.5,2,30,40
b.png,8,probe,27,-15,,,,
c.png,NA,dev,27,30,4,5,60,70.25
"""


def is_same(manifest, clean):
    edits = Edits.between(clean, manifest)
    return not (edits.corrections() or edits.additions()) and (np.diff(edits.origin) == 1).all()


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "faces.csv").write_bytes(text.encode(encoding))
        return read_manifest(tmp_path / "faces.csv")

    return read


def test_a_data_frame_reads_like_its_file(read, tmp_path):
    clean = read(CLEAN)
    texts = dict.fromkeys(("subject", "camera"), str)
    frame = pd.read_csv(tmp_path / "faces.csv", dtype=texts, keep_default_na=False, na_values="")
    for named in (frame, frame.set_index("path"), frame.rename(columns=str.upper)):
        assert is_same(open_source(named, tmp_path).manifest, clean)
    numbered = open_source(frame.assign(subject=[7.0, 8.0, 9.0]), tmp_path).manifest
    assert numbered.columns["subject"].tolist() == ["7", "8", "9"]
    with pytest.raises(InputError, match="the data frame has no column 'role'"):
        open_source(frame.drop(columns="role"))
    with pytest.raises(InputError, match="the data frame, row 1"):
        open_source(frame.assign(role=["gallery", "other", "probe"]))
    with pytest.raises(InputError, match="not a list"):
        open_source(["a.png"])


def test_ids_stay_text_and_measures_become_numbers(read, tmp_path):
    manifest = read(CLEAN)
    assert manifest.columns["subject"].tolist() == ["007", "8", "NA"]
    assert manifest.columns["camera"].tolist() == ["05", "27", "27"]
    assert manifest.columns["pan"].tolist() == [0, -15, 30]
    assert manifest.rows("probe").tolist() == [1, 2]
    assert manifest.entry(0).path == tmp_path / "a/é.png"
    assert [manifest.entry(n).box for n in (0, 1)] == [(1.5, 2, 30, 40), None]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("70.25", "70,25"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,subject,role", '"Path",SUBJECT,Role').replace("probe", "Probe"),
        "Faces, 2026\n\n" + CLEAN.replace("\nb", "\n,,,\n\nb"),
        CLEAN.replace(",,,,", ",NA,NA,NA,NA").replace("-15", "\N{MINUS SIGN}15"),
        CLEAN.replace("a/", "a\\"),
        "".join(f"{line},{n or '#'}\n" for n, line in enumerate(CLEAN.splitlines())),
        CLEAN.replace("\n", ",,\n"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_saved_forms_read_like_the_clean_one(read, text):
    assert is_same(read(text), read(CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("subject", "person", "no column 'subject'"),
        ("camera", "Pan", "'pan' appears 2 times"),
        (",w,", ",wide,", "no column 'w'"),
        (",8,", ",7,", "row 3: subject '7' .* '007' .* only by leading zeros"),
        (",8,", ",,", "row 3: column 'subject' is empty"),
        (",8,", ",#N/A,", "row 3: column 'subject' holds the spreadsheet's error #N/A"),
        ("dev", "test", "row 4: column 'role'"),
        ("gallery", "train", "no row has 'gallery'"),
        ("c.png", "./b.png", "row 4: ./b.png is also in row 3"),
        ("c.png,NA,dev", "b.png,8,train", "both a probe and a train image"),
        ("1.5", "left", "row 2: column 'x' holds 'left'"),
        ("1.5", "inf", "row 2: column 'x' holds 'inf'"),
        ("1.5", '"1,500"', "decimals or thousands"),
        ("1.5", "1,5", "row 2: more cells"),
        ("2,30", "2,", "row 2: column 'w' is empty"),
        ("2,30", "2,0.4", "row 2: the box's w must be a size in pixels"),
        (",27,-15", ',"27,-15', "row 3: a cell runs on"),
    ],
)
def test_faults_name_the_row_and_column(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


def test_other_encodings_are_refused(read):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(CLEAN, "cp1252")


@pytest.mark.parametrize(
    ("enrolled", "probe"),
    [("S1", "s1"), ("1", "1.0"), ("s01", "s1"), ("José", "Jose"), ("a b", "a_b"), ("x", "x\u200b")],
)
def test_a_subject_that_is_nearly_an_enrolled_one_is_refused(read, enrolled, probe):
    with pytest.raises(InputError, match=r"row 3: subject .* is not in the gallery, but"):
        read(f"path,subject,role\na,{enrolled},gallery\nb,{probe},probe\n")


@pytest.mark.parametrize(("enrolled", "probe"), [("1", "-1"), ("1-11", "11-1"), ("か", "が")])
def test_other_strangers_are_let_in(read, enrolled, probe):
    assert len(read(f"path,subject,role\na,{enrolled},gallery\nb,{probe},probe\n")) == 2


def test_unicode_forms_are_one_name(read):
    apart = unicodedata.normalize("NFD", "Zoë")
    manifest = read(f"path,subject,role,{apart}\na,Zoë,gallery,Zoë\nb,{apart},probe,{apart}\n")
    assert manifest.columns["subject"].tolist() == manifest.columns["zoë"].tolist() == ["Zoë"] * 2
    assert manifest.select({apart: [apart]})[0].all()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (("1.1", "1.10"), ["1.1", "1.10"]),
        (("1e3", "1000"), ["1e3", "1000"]),
        (("+15", "15.0"), [15, 15]),
        (("1.10", "2.50"), [1.1, 2.5]),
    ],
)
def test_two_names_never_become_one_number(read, cells, values):
    text = "path,subject,role,session\na,1,gallery,{}\nb,1,probe,{}\n".format(*cells)
    assert read(text).columns["session"].tolist() == values


def placed(read, header, cells):
    entry = read(f"path,subject,role,{header}\na,1,gallery,{cells}\nb,1,probe,{cells}\n").entry(0)
    return entry.box or entry.points


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("x1,y1,x2,y2", "10,20,40,60"),
        ("FACE_X,FACE_Y,FACE_WIDTH,FACE_HEIGHT", "10,20,30,40"),
        ("x_1,y_1,width,height", "10,20,30,40"),
        ("width,height,xmin,ymin,xmax,ymax", "640,480,10,20,40,60"),
        ("top,right,bottom,left", "20,40,60,10"),
        ("bbox x,bbox y,bbox w,bbox h", "10,20,30,40"),
        ("x0,y0,x1,y1", "10,20,40,60"),
        ("xtl,ytl,xbr,ybr", "10,20,40,60"),
        ("x (px),y (px),w (px),h (px)", "10,20,30,40"),
        ("cx,cy,w,h", "25,40,30,40"),
        ("x,y,w,h,x1,y1,x2,y2", "10,20,30,40,1,2,3,4"),
        ("lefteye_x,lefteye_y,righteye_x,righteye_y", "10,20,30,40"),
        ("Left eye X,Left eye Y,Right eye X,Right eye Y,nose_x,nose_y", "10,20,30,40,5,5"),
    ],
)
def test_other_tools_headings_place_the_face(read, header, cells):
    assert placed(read, header, cells) == (10, 20, 30, 40)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("x1,y1,x2,y2", "47,70,81,71"),  # two eyes
        ("x1,y1,x2,y2,x3,y3", "10,20,40,60,5,5"),
        ("mtcnn_x,mtcnn_y,mtcnn_w,mtcnn_h", "10,20,30,40"),
        ("face_x,face_y,face_w,face_h,box_x,box_y,box_w,box_h", "1,2,3,4,5,6,7,8"),
        ("bbox", '"[10, 20, 30, 40]"'),
        ("bbox_0,bbox_1,bbox_2,bbox_3", "10,20,30,40"),
        ("x,y,width,height,face_width,face_height", "10,20,540,540,30,40"),
        ("region", "\"{'x': 10, 'y': 20, 'w': 30, 'h': 40}\""),
        ("pupil_l_x,pupil_l_y,pupil_r_x,pupil_r_y", "10,20,30,40"),
        ("l,t,r,b", "10,20,30,40"),
        ("LX,LY,RX,RY", "10,20,30,40"),
    ],
)
def test_unclear_headings_are_refused_with_the_ones_to_use(read, header, cells):
    with pytest.raises(InputError, match="Use the headings x, y, w, h"):
        placed(read, header, cells)


def test_columns_that_place_nothing_are_coordinates(read):
    assert placed(read, "width,height,gaze_x,gaze_y,eye_colour,box", "640,480,1,2,blue,A12") is None


def test_a_workbook_reads_like_its_csv(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Faces")
    for row in (
        ["Faces, 2026"],
        ["path", "Subject", "role", "camera", "pan", "x", "y", "w", "h"],
        ["a/é.png", 7, "gallery", "05", 0, 1.5, 2, 30.0, 40],
        [],
        ["b.png", 8, "probe", 27, -15],
        ["c.png", "NA", "dev", 27, 30, 4, 5, 60, 70.25],
    ):
        sheet.append(row)
    sheet["B3"].number_format = "000"
    book.save(tmp_path / "faces.xlsx")
    assert is_same(read_manifest(tmp_path / "faces.xlsx"), read(CLEAN))

    sheet["F3"] = "=1+0.5"
    book.save(tmp_path / "faces.xlsx")
    with pytest.raises(InputError, match="formula in F3 has no saved value"):
        read_manifest(tmp_path / "faces.xlsx")

    sheet["F3"] = 1.5
    book.copy_worksheet(sheet)
    book.save(tmp_path / "faces.xlsx")
    with pytest.raises(InputError, match="'Faces' and 'Faces Copy'"):
        read_manifest(tmp_path / "faces.xlsx")
    (tmp_path / "faces.xlsx").write_text(CLEAN)
    with pytest.raises(InputError, match=r"cannot read .*faces\.xlsx as an Excel workbook"):
        read_manifest(tmp_path / "faces.xlsx")


@given(st.lists(st.sampled_from("abcdefgh"), min_size=1))
def test_subjects_are_numbered_as_they_first_appear(subjects):
    cells = np.array(subjects, TEXT)
    manifest = Manifest({"path": cells, "subject": cells}, Path())
    in_order = list(dict.fromkeys(subjects))
    assert manifest.subject_codes.tolist() == list(map(in_order.index, subjects))
