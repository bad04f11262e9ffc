import pytest

from dfm.data.manifest import read_manifest
from dfm.errors import InputError

CLEAN = """\
path,subject,role,camera,pan,x,y,w,h
a/é.png,007,gallery,05,0,1.5,2,30,40
b.png,8,probe,27,-15,,,,
c.png,NA,dev,27,30,4,5,60,70.25
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "faces.csv").write_bytes(text.encode(encoding))
        return read_manifest(tmp_path / "faces.csv")

    return read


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
        CLEAN.replace("\n", ",,\n"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_saved_forms_read_like_the_clean_one(read, text):
    assert read(text).difference(read(CLEAN)) is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("subject", "person", "no column 'subject'"),
        ("camera", "Pan", "'pan' appears 2 times"),
        (",w,", ",width,", "no column 'w'"),
        (",8,", ",7,", "row 3: subject '7' .* '007' .* only by leading zeros"),
        (",8,", ",,", "row 3: column 'subject' is empty"),
        ("dev", "test", "row 4: column 'role'"),
        ("gallery", "train", "no row has 'gallery'"),
        ("c.png", "./b.png", "row 4: ./b.png is also in row 3"),
        ("c.png,NA,dev", "b.png,8,train", "both a probe and a train image"),
        ("1.5", "left", "row 2: column 'x' holds 'left'"),
        ("1.5", "inf", "row 2: column 'x' holds 'inf'"),
        ("1.5", '"1,500"', "decimals or thousands"),
        ("1.5", "1,5", "row 2: more cells"),
        ("2,30", "2,", "row 2: column 'w' is empty"),
        ("2,30", "2,0.4", "row 2: column 'w' must be a size in pixels"),
        (",27,-15", ',"27,-15', "row 3: a cell runs on"),
    ],
)
def test_faults_name_the_row_and_column(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


def test_other_encodings_are_refused(read):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(CLEAN, "cp1252")
