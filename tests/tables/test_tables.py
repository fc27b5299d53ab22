"""A user's table gives the clean file's numbers, or a message with the cause and the row."""

import re
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.tables import files, read_table

X, Y = [0.5, 1.25, 2.0], [-3.0, 1234.5, 7.0]
CLEAN = "x,y\n0.5,-3\n1.25,1234.5\n2,7\n"


@pytest.fixture
def read(tmp_path):
    """Save text or workbook sheets, and read the named columns back."""

    def read(content, *headers, **options):
        path = tmp_path / ("data.csv" if isinstance(content, str | bytes) else "data.XLSX")
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            workbook = openpyxl.Workbook()
            for rows in content:
                sheet = workbook.create_sheet()
                for row in rows:
                    sheet.append(row)
            workbook.save(path)
        table = read_table(path, headers, **options)
        positions = [table.find(header) for header in headers] or range(len(table.headers))
        return [table.numbers(position).tolist() for position in positions]

    return read


SAME = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "declared separator": "sep=|\n" + CLEAN.replace(",", "|"),
    "decimal commas": "x;y\n0,5;-3\n1,25;1.234,5\n2;7\n",
    "quoted decimal commas": 'x,y\n"0,5",-3\n"1,25","1\u00a0234,5"\n2,7\n',
    "thousands commas": 'x,y\n0.5,−3\n1.25,"1,234.5"\n2,7e0\n',
    "header case and spaces": CLEAN.replace("x,y", " X , Y "),
    "commented header": "# " + CLEAN,
    "title": "Run 7, second try\n\nExported,2024\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("2,7", ",\n  \n2,7") + ",\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "text column": 'y,note,x\n-3,"a; b, c",0.5\n1234.5,"two\nlines",1.25\n7,,2\n',
    "workbook": [[["Title"], [], ["x", "y"], [0.5, -3], [], [1.25, "1234.5"], [2, 7]]],
    "workbook with notes": [[["Notes"]], [["x", "y"], *zip(X, Y, strict=True)]],
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_saved_forms_give_the_clean_numbers(read, content):
    assert read(content, "x", "y") == [X, Y]


@pytest.mark.parametrize(
    "content",
    ["0.5\n1.25\n2\n", "wait\n0,5\n1,25\n2\n", "My waits\n\nminutes\n0.5\n\n1.25\n2"],
    ids=["no header", "decimal commas", "title"],
)
def test_single_column_keeps_every_row(read, content):
    assert read(content) == [X]


def test_columns_without_a_header_go_by_position(read):
    assert read(CLEAN.removeprefix("x,y\n"), "2", "1") == [Y, X]


REFUSED = {
    "missing value": ("x,y\n1,2\n\n3,\n", "row 4, column 'y': the cell is empty"),
    "text": ("x,y\nn/a,n/a\n3,4\n", "row 2, column 'x': 'n/a' is not a number"),
    "missing first value": ("wait\n\nn/a\n3\n", "row 3, column 'wait'"),
    "missing lone value": ('wait\n1\n""\n3\n', "row 3: the cell is empty"),
    "bare decimal commas": ("x,y\n1,2\n1,5,2,5\n", "row 3: 4 cell.*commas"),
    "short row": ("x,note,y\n1,a,2\n3,4\n", "row 3: 2 cell"),
    "open quote": ('x,y\n1,2\n3,"4\n5,6\n', "row 3: check the quotes"),
    "mixed marks": ("x;y\n1;1,5\n2;2.5\n", "row 3, column 'y'.*same decimal mark"),
    "thousands or decimals": ("x;y\n1;12\n2;1.234\n", "row 3.*'1.234' could"),
    "spaces between numbers": ("wait\n1 234\n5\n", "row 2.*not a number"),
    "labelled total": ("name,y\na,1\nb,2\nTotal,3\n", "row 4: 'Total'"),
    "numbered header": ("0\n1.5\n2.5\n", "row 1: 0 could be a header"),
    "header only": ("x,y\n", "no rows of data"),
    "nothing": ("\n", "is empty"),
    "other encoding": (CLEAN.encode("utf-16"), "not UTF-8"),
    "error cell": ([[["y"], [1], ["#DIV/0!"], [2]]], "row 3.*#DIV/0!"),
    "error cell with no header": ([[["#N/A"], [1], [2]]], "row 1.*#N/A"),
    "missing value with no header": ("NaN\n1\n2\n", "row 1.*NaN"),
    "formula with no value": ([[["y"], [1], [2], ["=A2+A3"], [4]]], "row 4.*no saved value"),
    "formula in the last row": ([[["x", "y"], [1, 2], ["=1", "=2"]]], "row 3.*no saved value"),
    "formula with no header": ([[["=1+1"], [2], [3]]], "row 1.*no saved value"),
    "two sheets": ([[["y"], [1]], [["y"], [2]]], "2 sheets"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_doubtful_files_are_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_unlabelled_total_is_refused_but_a_coincidence_is_not(read):
    with pytest.raises(InputError, match=r"row 5.*total of the rows above"):
        read("year,y\n2001,1\n2002,2\n2003,3\n,6\n", "y")
    assert read("year,y\n2001,1\n2002,2\n2003,3\n2004,6\n", "y") == [[1, 2, 3, 6]]


def test_decimal_mark_is_settled_by_an_option_or_another_column(read):
    assert read("x;y\n1;1.234\n", "y", decimal=".") == [[1.234]]
    assert read("x;y\n1;1.234\n", "y", decimal=",") == [[1234]]
    assert read("x;y\n0,5;1.234\n", "y") == [[1234]]
    assert read("x,y\n1,1.234\n", "y") == [[1.234]]


def test_repeated_header_is_refused(read):
    with pytest.raises(InputError, match="2 columns named 'y'"):
        read("y,y\n1,2\n", "y")


def test_every_digit_survives(read):
    values = np.random.default_rng(0).lognormal(0, 30, 1000).tolist()
    assert read("\n".join(map(repr, values))) == [values]


def test_truth_values_are_outcomes(read):
    assert read("x,y\n1,TRUE\n2,false\n", "y") == [[1, 0]]


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_BYTES"])
def test_size_limits(read, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 2)
    with pytest.raises(InputError, match="limit"):
        read(CLEAN)


def test_unreadable_paths(tmp_path):
    (tmp_path / "broken.xlsx").write_text(CLEAN)
    for name, cause in [
        ("absent.csv", "cannot read"),
        (".", "cannot read"),
        ("broken.xlsx", "damaged"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_table(tmp_path / name)


def test_dataframe_errors_use_its_own_index():
    table = read_table(pd.DataFrame({"x": [1, 2], "y": ["1.5", "?"]}, index=["a", "b"]))
    assert table.numbers(0).tolist() == [1, 2]
    with pytest.raises(InputError, match="row b, column 'y'"):
        table.numbers(1)


def with_stored_value(folder, kind, value, calculated):
    """The column 1, a formula, 4, as a spreadsheet or as a library would store it."""
    workbook = openpyxl.Workbook()
    workbook.calculation.fullCalcOnLoad = None if calculated else True
    for cell in ("y", 1, "=A2-1", 4):
        workbook.active.append([cell])
    workbook.save(folder / "plain.xlsx")
    cell = f'<c r="A3" t="{kind}"><f>A2-1</f>{value}</c>'.encode()
    with ZipFile(folder / "plain.xlsx") as plain, ZipFile(folder / "data.xlsx", "w") as changed:
        for name in plain.namelist():
            changed.writestr(name, re.sub(rb'<c r="A3".*?</c>', cell, plain.read(name)))
    return read_table(folder / "data.xlsx").numbers(0).tolist()


def test_a_formula_counts_only_if_a_spreadsheet_calculated_it(tmp_path):
    assert with_stored_value(tmp_path, "n", "<v>0</v>", True) == [1, 0, 4]
    assert with_stored_value(tmp_path, "str", "<v></v>", True) == [1, 4]
    for stored in [("n", "<v>0</v>", False), ("str", "", True), ("e", "", True)]:
        with pytest.raises(InputError, match=r"row 3.*'=A2-1' has no saved value"):
            with_stored_value(tmp_path, *stored)
    with pytest.raises(InputError, match=r"row 3.*#REF!"):
        with_stored_value(tmp_path, "e", "<v>#REF!</v>", True)


def test_headings_that_look_like_missing_values_stay_headings(read):
    assert read("NA\n1\n2\n", "NA") == read("Na\n1\n2\n") == [[1, 2]]
    assert read("EU,NA\n1,2\n") == [[1], [2]]
