"""CSV as people keep it is read right, or refused with the cause."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recntk.data.csv import csv_items
from recntk.spec import Port

PAIR, STEP = Port("x", (2,)), Port("x", (1,), dynamic_axes=("batch", "sequence"))
ROWS = [[1200.5, 2], [3, -4.25]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def items(text, port=PAIR, columns="", header=None):
        path.write_text(text, "utf-8")
        return [item.tolist() for item in csv_items(path, port, columns.split(), header)]

    return items


@pytest.mark.parametrize(
    "text",
    [
        ",a,b\n0,1200.5,2\n1,3,-4.25\n",
        ",0,1\n0,1200.5,2\n1,3,-4.25\n",
        "Unnamed: 0,a,b\n0,1200.5,2\n1,3,-4.25\n",
        '"","a","b"\n"one",1200.5,2\n"two",3,-4.25\n',
        'Sales 2024,\n,\nprice,"weight,\nin kg"\n"1,200.5",2\n3,-4.25\n,\n',
        "Exported on;01.02.2024;by;me\nPreis;Gewicht\n€;kg\n1.200,5;2\n3;-4,25\n",
        "sep=;\na;b\n1 200,5;2\n3;-4,25\n",
        "a;b\n1'200.5;2\n3;-4.25\n",
        "a|b\n1200.5|2\n3|-4.25\n",
        ",,\n,1200.5,2\n,3,-4.25\n",
        "Results\n1200.5,2\n3,-4.25\n",
        "net price  gross weight\n 1200.5  2\n 3  -4.25\n\x1a",
    ],
)
def test_forms(read, text):
    assert read(text) == ROWS


def test_other_rows_tell_what_a_mark_means(read):
    assert read("a;b\n950;2,5\n1.200;0,75\n") == [[950, 2.5], [1200, 0.75]]
    assert read("a;b\n950;2.5\n1.200;1\n") == [[950, 2.5], [1.2, 1]]
    assert read("a\tb\n1,200\t2.5\n") == [[1200, 2.5]]


def test_headings_that_pandas_counts(read):
    assert read("0,1,2\n1.0,2.5,3.0\n", Port("x", (3,))) == [[1, 2.5, 3]]
    assert read("0,1\n1,0\n") == [[0, 1], [1, 0]]
    assert read(",sales\n0,10.5\n1,20.5\n", STEP) == [[[10.5], [20.5]]]


@pytest.mark.parametrize(
    ("text", "port", "columns", "cause"),
    [
        ("0,1\n1.5,2.5\n", PAIR, "", "--header"),
        ("name,2019,2020\nx,1,2\n", PAIR, "2-3", "--header"),
        ("a,b\nNA,NA\n1,2\n", PAIR, "", "line 2: 'NA' is not"),
        ("a,b\n$1,$2\n1,2\n", PAIR, "", "line 2: '\\$1' is not"),
        ("a,b\n1,2\n,\n3,4\n", PAIR, "", "line 3: all cells are empty"),
        ("a,b,c\n1,2,\n", PAIR, "", "line 2: a cell is empty"),
        ("a\tb\tc\n1\t2\t9\n\t4\t9\n", PAIR, "1-2", "line 3: a cell is empty"),
        ("a;b\n950;2\n1.200;1\n", PAIR, "", "line 3: .* decimals or thousands"),
        ("a,b,c\n1,5,2,5,7\n", PAIR, "1-2", "5 cells under 3 headings"),
        ("Umsatz\n10,5\n20,5\n", STEP, "", "2 cells under 1 headings"),
        ("day,sales\n1,5.5\n2,7\n3,6\n", STEP, "", "may count the rows"),
        ('1,"2\n3,4\n', PAIR, "", "not CSV"),
        ("", PAIR, "", "no rows"),
    ],
)
def test_refusals(read, text, port, columns, cause):
    with pytest.raises(ValueError, match=cause):
        read(text, port, columns)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text('012,,;.\t\n\n "a#', max_size=20), st.sampled_from([PAIR, STEP]), st.none() | st.booleans())
def test_any_text_gives_items_or_a_message(read, text, port, header):
    with contextlib.suppress(ValueError):
        assert all(np.shape(item)[-1:] == port.shape for item in read(text, port, header=header))
