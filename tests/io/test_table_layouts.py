"""Row names, Booleans, mixed whitespace, and the rows that must not be skipped or included."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.tables import check_samples, column_names, read_inputs, read_table

NAMES = ["dose", "age", "response"]
VALUES = [[0.5, 35, 2.25], [1.5, 54, 3.5], [0.75, 41, 2.75], [2.5, 29, 5.25]]
ROW_NAMES = [["1", "2", "3", "4"], ["1", "2", "4", "7"], ["9", "3", "12", "5"], list("abcd")]


def write_text(text):
    path = Path("table.txt")
    path.write_text(text, encoding="utf-8")
    return path


def write_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save("table.xlsx")
    return "table.xlsx"


def read_frame(path, **columns):
    """Return the column names and the rows."""
    samples = read_table(path, **columns)
    return [*samples.x_names, samples.y_name], np.column_stack([samples.x, samples.y]).tolist()


def format_like_r(row_names, delimiter, quote, decimal_mark=".", names=NAMES):
    """Return the text that R's write.table writes."""
    lines = [delimiter.join(quote + name + quote for name in names)]
    for row_name, row in zip(row_names, VALUES, strict=True):
        cells = [str(value).replace(".", decimal_mark) for value in row]
        lines.append(delimiter.join([quote + row_name + quote, *cells]))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("row_names", ROW_NAMES)
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize(
    ("delimiter", "decimal_mark"),
    [(" ", "."), (" ", ","), ("\t", "."), (",", "."), (";", ","), ("|", ".")],
)
def test_write_table_keeps_the_header_and_omits_row_names(
    row_names, quote, delimiter, decimal_mark
):
    path = write_text(format_like_r(row_names, delimiter, quote, decimal_mark))
    assert read_frame(path) == (NAMES, VALUES)
    assert column_names(path) == tuple(NAMES)
    assert read_inputs(path, ["age", "dose"]).tolist() == [[row[1], row[0]] for row in VALUES]


@pytest.mark.parametrize("row_names", ROW_NAMES)
def test_an_unnamed_index_is_omitted(row_names):
    for delimiter, decimal_mark in [(",", "."), (";", ",")]:  # write.csv and write.csv2
        text = format_like_r(row_names, delimiter, '"', decimal_mark, ["", *NAMES])
        assert read_frame(write_text(text)) == (NAMES, VALUES)
    frame = pd.DataFrame(VALUES, row_names, NAMES)
    for text in [frame.to_string(), *(frame.to_csv(sep=sep) for sep in ", \t")]:
        assert read_frame(write_text(text)) == (NAMES, VALUES)


def test_quotes_identify_unusual_row_names_and_headers():
    for row_names in [["3", "3.1", "5", "3.2"], ["Mazda RX4", "Fiat 128", "a", "a"]]:
        assert read_frame(write_text(format_like_r(row_names, " ", '"'))) == (NAMES, VALUES)
    years = ["1990", "2005", "2001"]
    assert read_frame(write_text(format_like_r("1247", ",", '"', names=years))) == (years, VALUES)
    without_header = format_like_r("1247", " ", '"').partition("\n")[2]
    assert read_frame(write_text(without_header))[1] == VALUES


@pytest.mark.parametrize(
    "text", ['"x"\n"1" 0.5\n"4" 250\n', "x\n1\t0.5\n4\t250\n", "x\n1,0.5\n4,2.5e2", '"x"\n0,5\n250']
)
def test_a_single_input_with_or_without_row_names(text):
    assert read_inputs(write_text(text), ["x"]).tolist() == [[0.5], [250]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("My data\n1 0.5 3\n2 1.5 4\n5 2.5 6\n", "it could be a title"),
        ("a b\n0.5 1 2\n1.5 3 4\n", "does not hold distinct integers"),
        ("a\tb\n1\t0.5\t2\n1\t1.5\t4\n", "does not hold distinct integers"),
        ("a b\tc\n1\t0.5\t2\n4\t1.5\t7\n", "the space in the header could be a delimiter"),
        ("id,mass\n1,72,5\n2,80,25\n", "a comma could be part of a number"),
        ("id,cost\n1,1,234.5\n2,2,500.0\n", "a comma could be part of a number"),
        ("a,b,\n1,0.5,2\n4,1.5,7\n", "the last column could lack its name"),
        ('"a","b","c"\n"1",0.5,2,\n"4",1.5,7,\n', "one more cell, which is empty"),
        ("a b\n# note\n1 0.5 2\n4 1.5 7\n", "row 2"),
    ],
)
def test_an_ambiguous_short_header_is_rejected(text, cause):
    with pytest.raises(PerceptraError, match=cause):
        read_table(write_text(text))


@pytest.mark.parametrize("title", ["My data\n", "My data\n\n", "# my data\n"])
def test_a_title_with_one_word_fewer_than_the_columns(title):
    path = write_text(title + "0.5 1 2\n1.5 3 4\n")
    assert read_frame(path)[1] == [[0.5, 1, 2], [1.5, 3, 4]]


@pytest.mark.parametrize("labels", [False, True])
def test_booleans_are_read_as_check_samples_converts_them(labels):
    frame = pd.get_dummies(pd.DataFrame({"area": [1.5, 2.25, 3.5], "site": list("aba")}))
    frame["sold"] = [False, True, True]
    expected_x, expected_y = check_samples(frame.iloc[:, :-1], frame["sold"], labels)
    assert expected_y.tolist() == [0, 1, 1]
    frame.to_csv("pandas.csv", index=False)
    frame.to_csv("no_header.csv", index=False, header=False)
    Path("r.csv").write_text(frame.to_csv(sep=" ").upper())
    frame.to_excel("table.xlsx", index=False)
    np.savez("table.npz", **{name: frame[name].to_numpy() for name in frame})
    for path in ["pandas.csv", "no_header.csv", "r.csv", "table.xlsx", "table.npz"]:
        samples = read_table(path, labels=labels)
        np.testing.assert_array_equal(samples.x, expected_x, strict=True)
        np.testing.assert_array_equal(samples.y, expected_y, strict=True)
    assert read_inputs("pandas.csv", ["site_b"]).tolist() == [[0], [1], [0]]


def test_boolean_words_as_names_and_labels():
    path = write_text("False,True\n1,2\n3,4\n")
    assert read_frame(path) == (["False", "True"], [[1, 2], [3, 4]])
    path = write_text("x,y\n1,True\n2,Unsure\n")
    assert read_table(path, labels=True).y.tolist() == ["True", "Unsure"]
    assert check_samples([1, 2], ["True", "False"], labels=True)[1].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\nTrue,1\nNA,2\n", "row 3, column 'x' holds 'NA'"),
        ("x,y\nTrue,1\n0.5,2\n", "row 3, column 'x' holds '0.5'"),
        ("x,y\n0.5,1\nTrue,2\n", "row 3, column 'x' holds 'True'"),
        ("x,y\n1,True\n2,NA\n", "row 3, column 'y' holds 'NA'"),
    ],
)
def test_an_invalid_cell_among_booleans_is_reported(text, cause):
    with pytest.raises(PerceptraError, match=cause):
        read_table(write_text(text), labels=True)


@pytest.mark.parametrize("header", ["", "a b c\n", "a\tb\tc\n", "a \tb\t c\n"])
@pytest.mark.parametrize(
    "body",
    [
        "1.5   6\t2\n3.5  4\t7\n",
        "1.5\t6 2\n3.5 4\t7\n",
        "1.5\t\t6\t2\n3.5\t4\t7\n",
        "1.5 \t6\t 2\n3.5\t4\t7\t\n",
    ],
)
def test_spaces_mixed_with_tabs(header, body):
    names, rows = read_frame(write_text(header + body))
    assert rows == [[1.5, 6, 2], [3.5, 4, 7]]
    assert names == (list("abc") if header else ["column 1", "column 2", "column 3"])


@pytest.mark.parametrize("title", ["Results of run\n", "Run number 3\n", "# made last week\n"])
def test_a_title_above_tabs_is_not_split_at_its_spaces(title):
    names, rows = read_frame(write_text(title + "1.5\t6\t2\n3.5\t4\t7\n"))
    assert (names[0], rows) == ("column 1", [[1.5, 6, 2], [3.5, 4, 7]])


def test_spaces_within_tab_delimited_cells():
    path = write_text('21.5   6   3100.\t"model one"\n30.0   4   2150.\t"model two"\n')
    assert read_frame(path, x=[2, 3], y=1)[1] == [[6, 3100, 21.5], [4, 2150, 30]]
    assert read_frame(write_text("1 234\t5\n2 345\t6\n"))[1] == [[1234, 5], [2345, 6]]
    path = write_text("grid\tx\ty\n10 20\t1\t2\n30 40\t3\t4\n")
    assert read_frame(path, x=2, y=3) == (["x", "y"], [[1, 2], [3, 4]])
    with pytest.raises(PerceptraError, match="row 2, column 1 is empty"):
        read_table(write_text("1\t\t3\n\t5\t6\n7\t8\t\n"))


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("n.d.,<0.1\n1,2\n3,4\n", {}, "row 1, column 1 holds 'n.d.'"),
        ("failed,failed\n1,2\n3,4\n", {}, "row 1 reads .* header or a sample"),
        ("failed,yes\n1,no\n3,yes\n", {"labels": True}, "row 1 reads .* header or a sample"),
        (",yes\n1,no\n3,yes\n", {"labels": True}, "row 1, column 1 is empty"),
        ("ann,,\nbob,1,2\ncy,3,4\n", {"x": 2}, "row 1, column 2 is empty"),
        ("ann NA NA\nbob 1 2\ncy 3 4\n", {"x": 2}, "row 1, column 2 holds 'NA'"),
        ("#1,NA,5\n#2,1,2\n#3,3,4\n", {"x": 2}, "row 1, column 2 holds 'NA'"),
        ("#1,NA,5\nb2,1,2\nb3,3,4\n", {"x": 2}, "row 1, column 2 holds 'NA'"),
        ("1,NA\nfoo,bar\n1,2\n3,4\n", {}, "row 1 reads 1, NA like a sample"),
        ("x,y\n1,\n\nfoo,bar\n1,2\n3,4\n", {}, "row 2 reads .* like a sample"),
        ("1,2,oops\n3,4,5\n7,9,8\n", {}, "row 1"),
        ("1,2\n1.5,3.0\n0.7,2.2\n2.0,4.1\n0.3,1.5\n1.1,2.0\n", {}, "header or a sample"),
        ("1,2,3\n" + "1.5,2.5,3.5\n0.5,1.25,2.75\n" * 3, {}, "header or a sample"),
        ('id,x,y\n"a,1,2\nb,3,4\n"c,5,6\nd,7,8\n', {"x": 2}, "row 2 opens a quotation mark"),
        ('x,note,y\n1,",2\n3,",4\n5,a,6\n', {"x": 1}, "row 2 opens a quotation mark"),
    ],
)
def test_a_damaged_sample_is_not_a_title_comment_or_header(text, columns, cause):
    with pytest.raises(PerceptraError, match=cause):
        read_table(write_text(text), **columns)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("# seed,42,7\na,1,2\nb,3,4\nc,5,6\n", {"x": 2}),
        ("#1,1,2\n#2,3,4\n#3,5,6\n", {"x": 2}),
        ('note,x,y\n"two\nlines, 5",1,2\nb,3,4\nc,5,6\n', {"x": 2}),
        ("0,1,2\n1,2,a\n3,4,b\n5,6,c\n", {"x": "0", "y": "1"}),
    ],
)
def test_only_the_samples_are_read(text, columns):
    assert read_frame(write_text(text), **columns)[1] == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n2,0.37\n3,0.81\n4,0.2\n",
        ",10,25\na,1,2\nb,3,4\n",
        "1,2\n2,7\n3,1\n",
        "2019,2020\n1990,0.5\n1991,0.7\n",
    ],
)
def test_a_possible_header_of_numbers_is_not_a_sample(text):
    with pytest.raises(PerceptraError, match=r"row 1 reads .* header or a sample"):
        read_table(write_text(text))


@pytest.mark.parametrize(
    "rows",
    [
        "a,1,2\nb,4,7\nTotal,5,9\n",
        "a,1,2\nb,4,7\nTOTAL:,5,3\n",
        "Sum,5,9\na,1,2\nb,4,7\n",
        "a,1,2\nb,4,7\nc,5,7\nMean,3.33,5.33\n",
    ],
)
def test_a_summary_row_is_rejected(rows):
    path = write_text("id,x,y\n" + rows)
    with pytest.raises(PerceptraError, match="appears to summarize"):
        read_inputs(path, ["x", "y"])
    with pytest.raises(PerceptraError, match="appears to summarize"):
        read_table(path, x="x")


@pytest.mark.parametrize("labels", ["Shell Total BP", "good poor average", "total male total"])
def test_a_sample_may_have_a_summary_word_as_its_label(labels):
    rows = [f"{label},{x}" for label, x in zip(labels.split(), [1, 2, 8], strict=True)]
    assert read_inputs(write_text("\n".join(["id,x", *rows])), ["x"]).tolist() == [[1], [2], [8]]


def test_a_row_of_uncalculated_formulas_is_not_a_blank_row():
    path = write_workbook([["x", "y"], [1, 2], ["=A2+1", "=B2*2"], [5, 6]])
    with pytest.raises(PerceptraError, match="row 3 has formulas without saved values"):
        read_table(path)
    workbook = openpyxl.load_workbook(path)
    for cell in workbook.active[3]:
        cell.value, cell.number_format = None, "0.00"
    workbook.save(path)
    assert read_frame(path)[1] == [[1, 2], [5, 6]]
