"""The table reader that models and logs share."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearsight import InputError, read_log, read_model
from nearsight.io.tables import sources

HEADER = "state,action,next_state,probability,reward\n"
ROWS = "0,go,0,0.5,-2.5\n0,go,1,0.5,1250\n1,go,1,1,0\n"
CLEAN = HEADER + ROWS
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and thousands": EUROPEAN.replace("1250", "1.250"),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("-2.5", '"-2,5"'),
    "thousands": CLEAN.replace("1250", '"1,250"'),
    "percentages and a true minus": CLEAN.replace("0.5", "50%").replace("-", "−"),
    "spaces between columns": "The pump\n" + CLEAN.replace(",", "   ").replace("go", '"go"'),
    "a typographic prime": "s,a,s\u2019,p,r\n" + ROWS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": ("Title\n" + CLEAN).replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "other case": HEADER.title().replace("_", " ") + ROWS,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": '\ufeffThe 5" pump; state, by day\nsep=,\n\n' + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",go,", ', "go", '),
    "extra columns": "note,p," + HEADER + "".join(f'"a\nb",,{row}\n' for row in ROWS.split()),
    "index column": "," + HEADER + "".join(f"7,{row}\n" for row in ROWS.split()),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "unsorted and repeated": HEADER
    + "1,go,1,1,0\n0,go,1,.25,1250\n0,go,0,.5,-2.5\n0,go,1,.25,1250",
    "Petrik": "idstatefrom,idaction,idstateto,probability,reward\n" + ROWS,
    "short names": "s,a,s',p,r\n" + ROWS,
}


def assert_is_clean_model(model):
    assert repr(model.states.tolist()) == "[0, 1]"
    assert model.actions.tolist() == ["go"]
    assert model.transitions.toarray().tolist() == [[0.5, 0.5], [0, 1]]
    assert model.rewards.tolist() == [623.75, 0]


def loops(labels):
    text = io.StringIO()
    csv.writer(text).writerows([label, "go", label, 1, 0] for label in labels)
    return HEADER + text.getvalue()


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_the_way_a_table_was_saved_does_not_matter(write, form):
    assert_is_clean_model(read_model(write(SAVED_FORMS[form])))


def test_every_kind_of_source_gives_the_same_model(write, tmp_path):
    frame = pl.read_csv(CLEAN.encode())
    frame.write_parquet(tmp_path / "[a].parquet")
    pandas = pd.read_csv(io.StringIO(CLEAN))
    for source in [
        str(write(CLEAN, "copy [2]*.CSV")),
        write(gzip.compress(EUROPEAN.encode()), "table.csv.gz"),
        tmp_path / "[a].parquet",
        frame,
        frame.lazy(),
        frame.to_dict(as_series=False),
        pandas,
        pandas.convert_dtypes(),
        pandas.astype({"state": "category", "next_state": float, "reward": object}),
    ]:
        assert_is_clean_model(read_model(source))


def test_any_column_can_be_named(write):
    path = write("Week 3\nWas,Did,Became,Odds,Profit ($),reward\n" + ROWS)
    names = ["was", "Did", "Became", "Odds", "Profit ($)"]
    columns = dict(zip(HEADER.strip().split(","), names, strict=True))
    assert_is_clean_model(read_model(path, columns=columns))


@pytest.mark.parametrize(
    "labels",
    [
        [-3, 2, 10, 10**12],
        [2**63, 2**63 + 1, 10**40],
        [0.25, 1.5, 10.0],
        [1, 1.5, 10],
        ["2", "007", "10"],
        ["1.10", "1.2"],
        ["2", "10", "NA", "end", "nan", "null"],
        ["=1+1", 'a "b", c', "two\nlines", "état"],
    ],
)
def test_labels_come_back_as_given_and_in_order(write, labels):
    assert repr(read_model(write(loops(labels[::-1]))).states.tolist()) == repr(labels)


@pytest.mark.parametrize("labels", [["1", "2"], [1, "end"], [False, True], [(0, 1), (1, 0)]])
def test_a_frames_labels_keep_their_types(labels):
    frame = pd.DataFrame({"s": labels, "a": 0, "sp": labels, "p": 1, "r": 0})
    assert repr(read_model(frame).states.tolist()) == repr(labels)


@given(st.lists(st.text('ab1, ;"\n\té=', min_size=1).map("<{}>".format), min_size=1, unique=True))
def test_any_text_survives_a_file(tmp_path_factory, labels):
    path = tmp_path_factory.mktemp("labels") / "table.csv"
    path.write_bytes(loops(labels).encode())
    assert read_model(path).states.tolist() == sorted(labels)


@pytest.mark.parametrize(
    ("rows", "states"),
    [
        ("1,go,2.0,1,0\n2,go,3.0,1,0", [1, 2, 3]),
        ("1.0,go,2,1,0\n2.0,go,1,1,0", [1.0, 2.0]),
        ("1,go,1,0.5,0\n1.0,go,end,0.5,0", ["1", "end"]),
        ("007,go,7,1,0", ["007"]),
        ("caf\u00e9,go,cafe\u0301,1,0", ["caf\u00e9"]),
    ],
)
def test_one_state_in_two_spellings_is_one_state(write, rows, states):
    assert repr(read_model(write(HEADER + rows)).states.tolist()) == repr(states)


@pytest.mark.parametrize("labels", [["007", "7"], ["1.1", "1.10"], ["Worn", "worn"]])
def test_lookalikes_that_both_have_rows_stay_apart_with_a_note(write, labels, caplog):
    assert read_model(write(loops(labels))).states.tolist() == labels
    assert "look alike" in caplog.text


def test_labels_follow_the_files_decimal_comma(write):
    path = write("s;a;sp;p;r\n10,5;0;2,5;1;0,5\n2,5;0;2,5;1;0")
    assert read_model(path).states.tolist() == [2.5, 10.5]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,go,2,1,", "line 9, column 'reward'.* empty"),
        ("2,go,2,1,n/a", "line 9, column 'reward'.* got 'n/a'"),
        ("2,go,2,NaN,0", "line 9, column 'probability'"),
        ("2,go,2,1,inf", "line 9: .* the reward inf"),
        ('2,go,2,1,"0,5"', "line 9, column 'reward'"),
        ("2,go,2,-1,0", "line 9, column 'probability'.* state '2', action 'go'"),
        ("2,go,2,0.9,0", "line 9: state '2', action 'go' .* sum to 0.9"),
        (",go,2,1,0", "line 9, column 'state'.* empty"),
        ("2,go", "line 9, column 'next_state'.* empty"),
        ("2,go,2,1,1,250", "line 9 has more cells"),
        ('2,5" go,2,1,0\n3,go,3,1,0', "line 9, has a stray quotation mark"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_errors_give_the_real_line_and_the_column(write, row, message, line_end):
    text = f'Title\n{HEADER}\n"two\nlines",go,0,1,0\n{ROWS}{row}\n'
    with pytest.raises(InputError, match=message):
        read_model(write(text.replace("\n", line_end)))


@pytest.mark.parametrize("missing", [None, np.nan])
@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_frames_errors_give_the_row(kind, missing):
    frame = kind({"s": [0.0, missing], "a": [0, 0], "sp": [0, 0], "r": [1, 1]})
    with pytest.raises(InputError, match=r"row 1 .*column 's'"):
        read_log(frame)


@pytest.mark.parametrize("reward", ["1,250", "1.250"])
def test_a_number_with_two_readings_is_refused(write, reward):
    with pytest.raises(InputError, match=r"line 2, column 'r'.* thousands or decimals"):
        read_log(write(f"s;a;sp;r\n0;0;0;{reward}\n"))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        (HEADER, "a.csv", "no rows"),
        (ROWS, "a.csv", "no state column"),
        ("s,from,a,sp,p,r\n", "a.csv", "several columns that could be the state"),
        (CLEAN.encode("utf-16"), "a.csv", "not UTF-8"),
        ((CLEAN + ROWS * 999 + "é,go,0,1,0").encode("latin-1"), "a.csv", "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-20], "a.csv.gz", "cannot read"),
        (CLEAN, "a.parquet", "cannot read"),
    ],
    ids=range(8),
)
def test_an_unusable_file_is_refused_in_one_line(write, content, name, message):
    with pytest.raises(InputError, match=message) as refusal:
        read_model(write(content, name))
    assert "\n" not in str(refusal.value)


def test_what_is_no_table_is_refused(tmp_path):
    for source, message in [
        (tmp_path / "absent.csv", "no such file"),
        (tmp_path, "not a regular file"),
        (np.eye(2), "Model.from_arrays"),
        ({"state": 1}, "columns must hold"),
        ({"state": [1], "action": [1, 2]}, "cannot read"),
    ]:
        with pytest.raises(InputError, match=message):
            read_model(source)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"prize": "reward"}, "no column has the role 'prize'"),
        ({"reward": "profit"}, "no single column 'profit'"),
        ({"state": "state", "next_state": "state"}, "two roles"),
        ({"reward": ["reward", "probability"], "probability": []}, "no probability column"),
    ],
)
def test_wrong_column_names_are_refused(write, columns, message):
    with pytest.raises(InputError, match=message):
        read_model(write(CLEAN), columns=columns)


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_ROWS", 100), ("MAX_COLUMNS", 4), ("MAX_TEXT_BYTES", 1000)]
)
def test_limits_apply_to_the_unpacked_table(write, monkeypatch, limit, value):
    monkeypatch.setattr(sources, "MAX_ROWS", 10_000)
    monkeypatch.setattr(sources, limit, value)
    path = write(gzip.compress((CLEAN + ROWS * 100).encode()), "table.csv.gz")
    with pytest.raises(InputError, match=f"more than {value:,} .* the limit"):
        sources.open_table(path)
