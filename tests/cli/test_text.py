"""CSV and TSV as users save them."""

import gzip
import pathlib

import numpy as np
import pytest

from tft_ext.cli.errors import InputError

CLEAN = "name,height,mass\nAnna Lee,170.5,60\nBob,180.25,80\nCy,165,-3.5\n"
NUMBERS = [[170.5, 60], [180.25, 80], [165, -3.5]]
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
SEMICOLONS = CLEAN.replace(",", ";")
LONG = "a,b\n" + "1.5,2.5\n" * 300_000  # More than two blocks.


def write(content, name="rows.csv"):
    pathlib.Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


SAME = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n"),
    "rows of separators or spaces": f",,\n{HEADER},,\n,\n  \n{BODY},,,,\n" + ",,\n" * 200,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "title": "Survey\n" + CLEAN,
    "title with commas": "Survey, wave 2, 2024\n\n" + CLEAN,
    "title above semicolons": "Survey, 2024\n" + SEMICOLONS,
    "padded title": "\ufeffSurvey,,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "comments": "# Exported today\n# by a tool\n" + CLEAN,
    "spaces around names": " name , height,mass \n" + BODY,
    "spaces around numbers": CLEAN.replace(",60", ", 60 "),
    "separator after each row": CLEAN.replace("\n", ",\n"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", SAME)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    names, x, carried = read(write(SAME[form]))
    assert names == ["height", "mass"]
    assert x.tolist() == NUMBERS
    assert carried == {"name": ["Anna Lee", "Bob", "Cy"]}


@pytest.mark.parametrize("name", ["ROWS.CSV", "données d'été [1].tsv", "rows.CSV.GZ"])
def test_the_file_name_does_not_matter(read, name):
    content = gzip.compress(CLEAN.encode()) if name.endswith("GZ") else CLEAN
    assert read(write(content, name))[1].tolist() == NUMBERS


@pytest.mark.parametrize("delimiter", ";\t")
def test_commas_in_text_are_not_the_delimiter(read, delimiter):
    content = "x|note\n1|red, green, blue\n2|one, two, three\n".replace("|", delimiter)
    assert read(write(content))[2] == {"note": ["red, green, blue", "one, two, three"]}


def test_text_is_carried_as_written_and_numbers_are_float64(read):
    content = 'id,note,t\n007,"two\nlines",1700000000000.5\n008,N/A,1700000000001\n'
    _, x, carried = read(write(content), "--exclude", "id")
    assert x.tolist() == [[1700000000000.5], [1700000000001]]
    assert carried == {"id": ["007", "008"], "note": ["two\nlines", "N/A"]}


def test_an_unnamed_index_is_not_a_feature(read):
    names, _, carried = read(write(",a,b\n0,1,2\n1,3,4\n"))
    assert (names, carried) == (["a", "b"], {"column1": ["0", "1"]})


@pytest.mark.parametrize(
    "content",
    [
        SEMICOLONS.replace(".", ","),
        "Survey\na;b\n1,5;2,5\n3,5;4,5\n",
        'a,b\n"1,5","2,5"\n"3,5","4,5"\n',
        "a,b\n1,5,2,5\n3,5,4,5\n",
        "a\n1,5\n2,5\n",
        "a;b\n1.234,5;1\n2.234,5;2\n",
        "length, cm;width, cm\n1,5;2,5\n3,5;4,5\n",
    ],
)
def test_decimal_commas_are_refused_by_name(read, content):
    with pytest.raises(InputError, match=r"rows\.csv, row \d.*decimal"):
        read(write(content))


def test_decimal_commas_are_read_when_asked_but_points_then_are_not(read):
    assert read(write(SEMICOLONS.replace(".", ",")), "--decimal", "comma")[1].tolist() == NUMBERS
    with pytest.raises(InputError, match=r"'1\.234' is not a number"):
        read(write("a;b\n1,5;1.234\n"), "--decimal", "comma")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("N/A", "the value is missing"),
        ("", "the value is missing"),
        ("inf", "the value is infinite"),
        ('"1,234.5"', "'1,234.5' is not a number"),
        ("#DIV/0!", "'#DIV/0!' is not a number"),
    ],
)
@pytest.mark.parametrize("before", ["a,b\n", LONG], ids=["first", "last"])
def test_an_odd_cell_is_named_and_never_loses_its_column(read, before, cell, cause):
    content = f"Title\n{before}\n \n,\n1,{cell}\n2,3\n"
    with pytest.raises(InputError) as error:
        read(write(content))
    assert f"rows.csv, row {content.count(chr(10)) - 1}, column 'b': {cause}" in str(error.value)


def test_a_column_whose_numbers_begin_late_is_not_lost(read):
    write("a,b\n" + "1.5,\n" * 300_000 + "1,2\n")
    with pytest.raises(InputError, match="row 300002, column 'b': holds a number"):
        read("rows.csv")
    x = read("rows.csv", "--columns", "a,b", "--nan-policy", "omit")[1]
    assert np.nansum(x[:, 1]) == 2


FAULTS = {
    "": "rows.csv: the file is empty",
    "\n,,\n": "rows.csv: the file is empty",
    HEADER: "rows.csv: the file has no rows",
    HEADER.rstrip(): "rows.csv: the file has no rows",
    CLEAN + "Di,17": "row 5: .* truncated",
    CLEAN + "Di,1,2,3\n": "row 5: the header has 3 cells, but this row 4",
    LONG + "1\n": "row 300002: .* truncated",
    'a,b\n1,x\n2,"y\n3,z\n': "row 3, column 'b': a quote is never closed",
    'a,b\n1,x\n2,"y\n' + "3,z\n" * 900_000: "quote",
    CLEAN + "Total,515.75,136.5\n": "row 5: is a row of totals",
    "a,b,a\n1,2,3\n": "two columns are named 'a'",
    BODY: "row 1: holds numbers where column names should be",
    "a,b\nx,y\n": "no column of numbers",
    "a,b\n1,$5\n2,$6\n": r"row 2, column 'b': '\$5' is not a number",
    CLEAN.replace("Bob", "Zoë").encode("cp1252"): "row 3: the text is not UTF-8",
    LONG.encode() + b"1,\xe9\n": "rows.csv.*UTF-?8",
}


@pytest.mark.parametrize(("content", "message"), FAULTS.items(), ids=FAULTS.values())
def test_a_faulty_file_is_refused_with_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(write(content))


def test_a_cut_off_gzip_is_refused(read):
    with pytest.raises(InputError, match=r"rows\.csv\.gz: cannot be read"):
        read(write(gzip.compress(LONG.encode())[:-20], "rows.csv.gz"))


def test_header_row_settles_what_is_ambiguous(read):
    write("2020,2021\n1,2\n")
    assert read("rows.csv", "--header-row", "1")[0] == ["2020", "2021"]
    assert read("rows.csv", "--header-row", "0")[1].tolist() == [[2020, 2021], [1, 2]]
