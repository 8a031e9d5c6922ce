"""Tables as people save them give the clean file's samples, or a message that names the cell."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.files import read_csv, write_csv
from lightning_perceptra.io.scaling import standardize
from lightning_perceptra.io.tables import (
    check_samples,
    column_names,
    read_inputs,
    read_table,
)

VALUES = [[1234.5, -3], [0.25, 2.125], [7, 0.001]]
BODY = "1234.5,-3\n0.25,2.125\n7,1e-3\n"
CLEAN = "x,y\n" + BODY
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8", **columns):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return read_table(path, **columns)

    return write_and_read


def values(samples):
    return np.column_stack([samples.x, samples.y]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.strip(),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        SEMICOLONS.replace(";", " "),
        SEMICOLONS.replace("1234,5", "1.234,5"),
        SEMICOLONS.replace("1234,5", "1\xa0234,5").replace("-3", "−3"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        *(CLEAN.replace(",", mark) for mark in [";", "\t", "|", "   ", " , ", ",\t"]),
        *(CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\n\n", ",,\n", "\n,\n", " \n "]),
        "Run 3\n" + CLEAN,
        "Run 3,\n,\n" + CLEAN,
        "Trial,2024\nOperator,AB\n\n" + CLEAN,
        "Size, weight, and more\n" + CLEAN,
        "# made by a script, twice\n# " + CLEAN,
        "Results of run 3\n# " + CLEAN.replace(",", " "),
        '"","x","y"\n"1",1234.5,-3\n"2",0.25,2.125\n"3",7,1e-3\n',
        '"x" "y"\n"1" 1234.5 -3\n"2" 0.25 2.125\n"3" 7 1e-3\n',
        ",Unnamed: 0,x,y\na,9,1234.5,-3\nb,4,0.25,2.125\nc,5,7,1e-3\n",
        "x,y,\n1234.5,-3,0\n0.25,2.125,1\n7,1e-3,2\n",
        "Title\n,x,y\n,1234.5,-3\n,0.25,2.125\n,7,1e-3\n",
    ],
)
def test_every_form_gives_the_clean_result(read, text):
    samples = read(text)
    assert (values(samples), samples.x_names, samples.y_name) == (VALUES, ("x",), "y")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("names", [("Größe", "t (°C)"), ("é", "µ"), ("año", "€")])
def test_encodings_keep_the_names(read, encoding, names):
    samples = read(",".join(names) + "\n" + BODY, encoding, y=names[1].upper())
    assert (*samples.x_names, samples.y_name) == names


@pytest.mark.parametrize("above", ["", "My data\n", "# n = 3\n"])
@pytest.mark.parametrize("delimiter", [",", "\t", "  "])
def test_columns_without_a_header_go_by_number(read, above, delimiter):
    text = above + BODY.replace(",", delimiter)
    assert values(read(text)) == VALUES
    assert values(read(text, x="2", y=1)) == [row[::-1] for row in VALUES]


def test_choosing_columns(read):
    text = 'Name,Na,"b, c",D\nrun 1,1,2,3\n,4,5,6\n'
    assert values(read(text, x="d, NA", y="B, C")) == [[3, 1, 2], [6, 4, 5]]
    assert values(read(text, x=["d", 2])) == [[3, 1, 2], [6, 4, 5]]
    assert read(text, x="b, c").x_names == ("b, c",)
    assert read("a,A,b\n1,2,3\n", y="A").x_names == ("a", "b")
    for columns, cause in [
        ({"y": "Nam"}, "Did you mean 'Name'"),
        ({"y": 5}, "from 1 to 4"),
        ({"x": "d", "y": "d"}, "each used once"),
        ({}, "row 2, column 'Name'"),
    ]:
        with pytest.raises(PerceptraError, match=cause):
            read(text, **columns)


@pytest.mark.parametrize("cell", ["", "NA", "nan", "inf", "1e999", "#N/A", "about 5", "1_0", "5%"])
@pytest.mark.parametrize("header", ["", "x,y\n", "Title\n\nx,y\n"])
@pytest.mark.parametrize("row", [0, 1, 700])
def test_a_bad_cell_is_named_and_never_dropped(read, cell, header, row):
    for column, line in enumerate([f"{cell},2\n", f"1,{cell}\n"]):
        name = repr("xy"[column]) if header else column + 1
        place = f"row {header.count(chr(10)) + row + 1}, column {name}"
        with pytest.raises(PerceptraError, match=place):
            read(header + "3,4\n" * row + line + BODY)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\nfoo,bar\n" + BODY, "row 2, column 'x' holds 'foo'"),
        ("NA,NA\n" + BODY, "row 1, column 1"),
        ("NA,\n" + BODY, "row 1, column 1"),
        ("x,y\n1,\n2,\n", "row 2, column 'y' is empty"),
        ("x,y\n\n1,2\n\n3\n", "row 5, column 'y' is empty"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "row 2 has 4 cells"),
        ("about 5 6\n1 2\n3 4\n", "row 1 has 3 cells"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n", "row 3 has 2 cells"),
        ("x\ty\n1\t2\n\t4\n", "row 3, column 'x' is empty"),
        (",x,y\n0,1,2\n1,3,4\n2,5,6\nTotal,9,12\n", "row 5, column 1 holds 'Total'"),
        ('x,y\n1,2\n3,"4\n5,6\n', "row 3 opens a quotation mark"),
        ('x,y\n1,2\n"1,234",5\n', "row 3, column 'x' holds '1,234', which could be 1234 or"),
        ('x,y\n1,2.5\n"1,234",5\n', "row 3, column 'x' holds '1,234'"),
        ("x;y\n987;2\n1.234;5\n", "row 3, column 'x' holds '1.234'"),
        ("x\ty\n1.234\t2\n" + "1\t2\n" * 900 + "1\t0,5\n", "row 2, column 'x' holds '1.234'"),
        ("0,1\n" + "0.5,1.5\n" * 5, "header or a sample"),
        ("x\n1\n2\n", "at least one as x"),
        ("x,y\n", "no numbers"),
        ("", "no numbers"),
        ("x\0,\0y\0", "not text"),
        ("\0\1\2", "not text"),
    ],
)
def test_doubtful_tables_are_refused(read, text, cause):
    with pytest.raises(PerceptraError, match=cause):
        read(text)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ","), ("\t", "."), (",", ",")])
def test_what_pandas_saves_comes_back_to_the_last_digit(read, named, sep, decimal):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(1200, 3)) * 10.0 ** rng.integers(-9, 9, (1200, 3))
    frame = pd.DataFrame(data, columns=list("abc") if named else None)
    assert values(read(frame.to_csv(sep=sep, decimal=decimal))) == data.tolist()


FRACTIONS = np.random.default_rng(0).normal(size=(20, 3))
WHOLE = np.c_[np.arange(20) + 5, np.arange(20) ** 2, np.arange(20) % 3]


def saved(frame, form, **options):
    path = "table.xlsx" if form == "xlsx" else "table.csv"
    frame.to_excel(path, **options) if form == "xlsx" else frame.to_csv(path, sep=form, **options)
    return path


@pytest.mark.parametrize("form", [",", ";", " ", "xlsx"])
@pytest.mark.parametrize(
    ("data", "names", "index"),
    [
        (WHOLE, [0, 1, 2], True),
        (WHOLE[:, :2], [0, 1], True),
        (WHOLE, [1, 2, 3], True),
        (WHOLE, [2019, 2020, 2021], True),
        (WHOLE, [0, 1, "target"], False),
        (FRACTIONS, [0, 1, 2], False),
        (FRACTIONS, [1, 2, 3], False),
        (FRACTIONS, [2020, 2010, 2005], False),
        (FRACTIONS, ["age", 2019, 2020], False),
        (WHOLE[:, ::2], [2019, 2020], False),
    ],
)
def test_numbers_are_a_header_where_the_rest_shows_it(form, data, names, index):
    samples = read_table(saved(pd.DataFrame(data, columns=names), form, index=index))
    np.testing.assert_allclose(values(samples), data, rtol=1e-15)
    assert [*samples.x_names, samples.y_name] == list(map(str, names))


def test_other_signs_of_a_header_of_numbers(read):
    shuffled = pd.DataFrame(WHOLE).sample(frac=1, random_state=0)
    assert values(read(shuffled.to_csv())) == shuffled.to_numpy().tolist()
    x = np.linspace(-2, 2, 20)  # its 2 is written 2.0, which a sample's 0 would be too
    for names in ([0, 1], [0, 0]):
        frame = pd.DataFrame(np.c_[x, x**2], columns=names)
        assert values(read(frame.to_csv(index=False))) == frame.to_numpy().tolist()
    lands = pd.DataFrame(FRACTIONS[:, :2], list("abcdefghijklmnopqrst"), [2019, 2020])
    text = lands.to_csv(index_label="land")
    assert values(read(text, x=2019, y=3)) == lands.to_numpy().tolist()


@pytest.mark.parametrize("form", [",", " ", "xlsx"])
@pytest.mark.parametrize(
    ("data", "names"),
    [
        (WHOLE[:, :2], [0, 1]),
        (WHOLE[:, :2] - 4, [0, 1]),
        (WHOLE, [0, 1, 2]),
        (WHOLE, [1, 2, 3]),
        (WHOLE - [3, 0, 0], [1, 2, 3]),
        (WHOLE[:, :2], [1, 2]),
        (WHOLE[:, :2] * 100, [2019, 2020]),
        (FRACTIONS[:, :2], [0, 1]),
        (FRACTIONS[:2], [0, 1, 2]),
        (FRACTIONS, [0, 1, 0]),
        (FRACTIONS, [400, 410, 420]),
        (np.c_[np.arange(1, 9) / 9, FRACTIONS[:8, :2]], [0, 1, 2]),  # or a start at time 0
    ],
)
def test_numbers_that_could_be_a_header_are_refused_until_there_are_names(form, data, names):
    with pytest.raises(PerceptraError, match=r"row 1 reads .* header or a sample"):
        read_table(saved(pd.DataFrame(data, columns=names), form, index=False))
    rows = pd.DataFrame([names, *data.tolist()], columns=list("abc")[: len(names)], dtype=object)
    assert len(read_table(saved(rows, form, index=False)).y) == len(data) + 1


@pytest.mark.parametrize(
    "text",
    [
        "0,0\n1,1\n2,4\n",
        "0,0\n0.1,0.01\n0.3,0.09\n0.4,0.16\n0.8,0.64\n0.9,0.81\n",
        "1,2\n2,4\n3,6\n",
        "1,2,3\n4,5,6\n7,8,9\n",
        "3,4,5\n6,8,10\n5,12,13\n",
        "0.0,1\n5,0\n6,1\n",
        "3,7,20\n12.0,2.5,31.5\n1.5,9.0,4.5\n",
        "1990,1995\n1972,2001\n1985,1987\n",
        "2019,7\n2020,3\n2022,9\n",
    ],
)
def test_a_first_row_like_the_others_is_a_sample(read, text):
    assert values(read(text)) == np.loadtxt(text.splitlines(), delimiter=",").tolist()


@pytest.mark.parametrize("form", [",", ";", "\t", "xlsx"])
@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("names", [["a"], ["b", "a"], ["speed (m/s)"], ["0"], ["2", "0"]])
def test_inputs_are_found_by_name_among_anything(form, index, names):
    inputs = pd.DataFrame(FRACTIONS[:4, : len(names)], columns=names)
    others = {"note": ["lot 3 of 4 or 5", "", 'a "b"; c, 7', "1 2 3"], "y": [None, None, 1, "?"]}
    for frame in (inputs, inputs.iloc[:1], inputs.assign(**others).iloc[:, ::-1]):
        path = saved(frame, form, index=index)
        np.testing.assert_allclose(read_inputs(path, names), frame[names], rtol=1e-15)
        assert column_names(path, names) == tuple(frame)


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        (BODY, ["column 2", "column 1"], [row[::-1] for row in VALUES]),
        ("0\n0.5\n1\n", ["column 1"], [[0], [0.5], [1]]),
        ("1,NA\n2,3\n5,7\n", ["column 1"], [[1], [2], [5]]),
        ("New points\nX\n1,5\n2,25\n\n", ["x"], [[1.5], [2.25]]),
        ("x,2020\n1,2\n", ["x"], [[1]]),
        (CLEAN, ["z"], "Unknown column 'z'"),
        (CLEAN, ["2"], "Unknown column '2'"),
        (CLEAN, ["x", "X"], "give each a column"),
        (",x\n0,5\n1,6\n", ["column 1"], "give each a column"),
        ("x,x\n1,2\n", ["x"], "2 columns named"),
        ("x\n1\n\n3\n", ["x"], "row 3, column 'x' is empty"),
        ("x\nNA\n3\n", ["x"], "row 2, column 'x' holds 'NA'"),
        ("0\n5\n6\n", ["column 1"], "header or a sample"),
    ],
)
def test_inputs_from_text(tmp_path, text, names, expected):
    (path := tmp_path / "new.csv").write_text(text)
    if isinstance(expected, str):
        with pytest.raises(PerceptraError, match=expected):
            read_inputs(path, names)
    else:
        assert read_inputs(path, names).tolist() == expected


def test_inputs_from_an_archive():
    np.savez("new.npz", X=FRACTIONS, note=["a"])
    assert column_names("new.npz") == ("X1", "X2", "X3", "note")
    assert read_inputs("new.npz", ["x3", "X1"]).tolist() == FRACTIONS[:, [2, 0]].tolist()


@pytest.mark.filterwarnings("error")
def test_results_come_back_to_the_last_digit():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"loss": rng.normal(size=999) * 10.0 ** rng.integers(-30, 30, 999)})
    write_csv("results.csv", table)
    assert read_csv("results.csv")["loss"].tolist() == table["loss"].tolist()


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    book.active.append(["Notes on the data"])
    sheet = book.create_sheet()
    for row in [["Title"], [], [None, "x", "y"], *([None, *row] for row in VALUES)]:
        sheet.append(row)
    sheet["B5"] = "0,25"
    book.save(path)
    assert values(read_table(path)) == VALUES
    sheet["C4"] = None
    book.save(path)
    with pytest.raises(PerceptraError, match="row 4, column 'y' is empty"):
        read_table(path)


def test_archives(tmp_path):
    path, data = tmp_path / "table.npz", np.arange(12.0).reshape(4, 3)
    for arrays in [
        {"Y": data[:, 2:], "X": data[:, :2], "seed": 1, "x_test": data[:1, :2]},
        {"data": data},
        dict(zip("abc", data.T, strict=True)),
    ]:
        np.savez(path, **arrays)
        assert values(read_table(path)) == data.tolist()
    np.savez(path, target=data[:, 2], inputs=data[:, :2])
    assert values(read_table(path, x="Inputs", y="target")) == data.tolist()
    for arrays, cause in [
        ({"x": np.array([{}, {}]), "y": [1, 2]}, "plain numbers"),
        ({"x": [1, 2], "y": [1, np.nan]}, "'y', row 2"),
        ({"x": [1, 2], "y": [1, 2, 3]}, "different lengths"),
        ({"x": data, "y": data}, "several targets"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(PerceptraError, match=cause):
            read_table(path)


@pytest.mark.parametrize("name", ["missing.csv", ".", "broken.xlsx", "broken.npz"])
def test_unreadable_files(tmp_path, name):
    for broken in ["broken.xlsx", "broken.npz"]:
        (tmp_path / broken).write_text(CLEAN)
    with pytest.raises(PerceptraError, match="Cannot read"):
        read_table(tmp_path / name)


def test_arrays_of_every_kind():
    import torch

    tensor = torch.tensor([1.0, 2.0], dtype=torch.bfloat16, requires_grad=True)
    frame = pd.DataFrame({"a": [1, 2]}, dtype="Int64")
    for given in [[1, 2], [[1], [2]], range(1, 3), tensor, frame, frame["a"]]:
        x, y = check_samples(given, given)
        assert (x.tolist(), y.tolist(), x.dtype, y.dtype) == ([[1], [2]], [1, 2], float, float)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ([1, None], "row 2"),
        (np.ma.array([1, 2], mask=[0, 1]), "row 2"),
        (pd.DataFrame({"a": [1, 2], "b": [3, "four"]}), "row 2, column 'b' holds 'four'"),
        ([[1, 2], [3, np.inf]], "row 2, column 2"),
        ([1j, 2], "real numbers"),
        ([[1], [2, 3]], "one length"),
        ([1, 2, 3], "shape"),
        ([], "shape"),
    ],
)
def test_bad_arrays_are_refused(x, cause):
    with pytest.raises(PerceptraError, match=cause):
        check_samples(x, [1, 2])


def test_standardize():
    x = np.array([[1, 0.1, 1e200], [2, 0.1, -1e200], [6, 0.1, 0]])
    z, mean, scale = standardize(x)
    assert z * scale + mean == pytest.approx(x)
    assert z.mean(0) == pytest.approx([0, 0, 0]) and z.std(0) == pytest.approx([1, 0, 1])
    assert scale[1] == 1 and not z[:, 1].any()
