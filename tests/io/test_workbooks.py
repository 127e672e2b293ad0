import datetime
from pathlib import Path

import pytest
import xlsxwriter
from small_models import dense_optimal_values
from workbook_files import Merged, write_workbook

import nearsight as ns
from nearsight.io.problem_files import read_problem
from nearsight.io.tables import workbook_parts

KEEP = [[None, "ok", "down"], ["ok", 0.9, 0.1], ["down", None, 1]]
FIX = [["from \\ to", "down", "ok"], ["down", 0, 1], ["ok", 0, 1]]
REWARDS = [["State", "keep", "fix"], ["ok", 10, 0], ["down", None, -5]]
PLANT = {"keep": KEEP, "fix": FIX, "Rewards": REWARDS}
LONG = [
    ["state", "action", "next state", "probability", "reward"],
    ["ok", "keep", "ok", 0.9, 10],
    ["ok", "keep", "down", "10%", 10],
    ["down", "fix", "ok", 1, -5],
]
BEST = pytest.approx([73.853211, 87.614679])


def dressed(rows):
    titles = [["Plant 3"], ["Updated", datetime.date(2024, 1, 5)], [], [None, None, "To"]]
    return titles + [[None, *row] for row in rows] + [[], [None, "Source: the shift book"]]


@pytest.fixture(params=[".xlsx", ".ods"])
def book(request, tmp_path):
    return lambda sheets: write_workbook(tmp_path / f"plant{request.param}", sheets)


def values(path, **settings):
    return dense_optimal_values(read_problem(path, **settings), 0.9)


@pytest.mark.parametrize(
    "sheets",
    [
        PLANT,
        dict(reversed(PLANT.items())),
        {name: dressed(rows) for name, rows in PLANT.items()},
        {"Read me": [["About", "this"], ["a", 1]], **PLANT, "Empty": []},
        PLANT | {"Rewards": list(zip(*REWARDS, strict=True))},
        PLANT | {"Rewards": [["State", "KEEP", "Fix", "Why"], ["ok", 10, 0, "x"], REWARDS[2]]},
        PLANT | {"Rewards": [["s", "a", "r"], ["ok", "keep", 10], ["down", "fix", -5]]},
        PLANT | {"keep": [[*KEEP[0], "Total"], [*KEEP[1], 1], [*KEEP[2], 1], ["Sum", 0.9, 1.1]]},
        PLANT | {"fix": [FIX[0], ["down", None, "1/1"]]},
        PLANT
        | {"Rewards": [[*REWARDS[0], "Sum"], [*REWARDS[1], 10], REWARDS[2], ["Total", 10, -5]]},
        {"Data": LONG},
        {"Notes": [["by", "me"]], "Data": dressed(LONG)[:-1]},
        {"Moves": [row[:4] for row in LONG], "Rewards": REWARDS},
        {
            "Wide": [
                ["state", "action", "reward", "ok", "down"],
                ["ok", "keep", 10, 0.9, 0.1],
                ["down", "fix", -5, 1],
            ]
        },
    ],
)
def test_the_layout_of_a_workbook_does_not_matter(book, sheets):
    assert values(book(sheets)) == BEST


def test_states_are_sorted_but_shown_as_the_sheet_of_rewards_has_them(book):
    model = ns.read_model(book({"fix": FIX, "Rewards": REWARDS, "keep": KEEP, "Old": [["x"]]}))
    assert model.states.tolist() == ["down", "ok"]
    assert model.states[model.state_order].tolist() == ["ok", "down"]
    assert model.actions[model.action_order].tolist() == ["keep", "fix"]
    assert "are not used: 'Old'" in model.notes[0]


@pytest.mark.parametrize(
    ("sheets", "name"), [(PLANT, "keep"), (PLANT, "Rewards"), ({"A": LONG}, "A")]
)
def test_a_number_above_a_table_is_named(book, sheets, name):
    said = ns.read_model(book(sheets | {name: [["Discount", 0.95], [], *sheets[name]]})).notes[0]
    assert f"outside any table, and are not used: '{name}!B1'" in said


def test_a_note_about_every_matrix_is_made_once(book):
    sheets = {name: [[*row, "Remark"] for row in PLANT[name]] for name in ("keep", "fix")}
    assert sum("Remark" in text for text in ns.read_model(book(PLANT | sheets)).notes) == 1


def test_a_corner_that_suggests_the_other_way_round_matters_only_if_both_ways_fit(book):
    assert values(book(PLANT | {"keep": [["To / From", *KEEP[0][1:]], *KEEP[1:]]})) == BEST
    cycle = [["To / From", "a", "b", "c"], ["a", 0, 1, 0], ["b", 0, 0, 1], ["c", 1, 0, 0]]
    with pytest.raises(ns.InputError, match="each row is the state that is left"):
        read_problem(book({"go": cycle, "Rewards": [["state", "reward"], ["a", 1]]}))


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([["ok", Merged(4, across=2)], ["down", -1, -5]], pytest.approx([31, 40])),
        ([["ok", 10, Merged(-5, down=2)], ["down", None]], BEST),
    ],
)
def test_a_merged_reward_counts_in_each_of_its_cells(book, rewards, expected):
    title = [Merged("Rewards a month", across=3)]
    assert values(book(PLANT | {"Rewards": [title, REWARDS[0], *rewards]})) == expected


def test_merged_labels_count_in_each_of_their_rows(book):
    first = [Merged("ok", down=2), Merged("keep", down=2), "ok", 0.9, Merged(10, down=2)]
    assert values(book({"Data": [LONG[0], first, [None, None, "down", 0.1], LONG[3]]})) == BEST


def test_an_old_workbook_shows_its_merged_cells_and_failed_formulas():
    folder = Path(__file__).parents[1] / "fixtures"
    assert read_problem(folder / "merged.xls", sheet="Merged").rewards.tolist() == [4, 4]
    with pytest.raises(ns.InputError, match=r"cell E2: .*#REF!"):
        read_problem(folder / "merged.xls", sheet="Failed")


def test_numbers_typed_as_text_are_read_as_in_a_text_file(book, write):
    rows = [LONG[0], ["a", "go", "a", "0,5", "1.250"], ["a", "go", "b", "0,5", "900,5"]]
    text = write("\n".join(map(";".join, rows)))
    for path in (text, book({"Data": rows})):
        assert read_problem(path).rewards.tolist() == [1075.25]
    rows[1][4] = 1.251
    assert read_problem(book({"Data": rows})).rewards == pytest.approx([450.8755])


def test_a_matrix_may_have_a_rare_absorbing_state_and_marks_for_blanks(book):
    hold = [["grade", "A", "B", "D", "Weight"], ["A", 0.999, "-", 0.001, 0.3], ["B", "NA", 1, 0, 1]]
    path = book({"hold": hold, "Rewards": [["state", "reward"], ["A", 1]]})
    assert values(path) == pytest.approx([1 / (1 - 0.9 * 0.999), 0, 0])


STACKED = [["keep"], *KEEP, [], ["fix"], KEEP[0], ["ok", 1, 0], ["down", 1, 0]]
SIDE_BY_SIDE = [[*row, None, *row] for row in KEEP]
RECORDS = [["Year", "Plant", "in", "out"], [2023, "A", 0, 7], [2024, "A", 7, 0], [2025, "A", 0, 0]]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"Both": STACKED, "Rewards": REWARDS}, "'Both' holds several matrices"),
        ({"Both": SIDE_BY_SIDE, "Rewards": REWARDS}, "'Both' holds several matrices"),
        ({"Flows": RECORDS}, "neither a table of transitions nor a labelled matrix"),
        (PLANT | {"keep": [[*KEEP[0], "lost"], ["ok", 90, 8, 2]], "fix": FIX}, "percentages"),
        (PLANT | {"Durations": REWARDS}, "'Durations' .* would not be used"),
        ({"Data": LONG, "Costs": REWARDS}, "'Costs' .* give --sheet Data"),
        ({"Data": [*LONG, ["#REF!", "fix", "ok", 1, 0]]}, "cell A5: .*#REF!"),
    ],
)
def test_a_sheet_that_does_not_fit_is_named_for_what_it_is(book, sheets, message):
    with pytest.raises(ns.InputError, match=message):
        read_problem(book(sheets))


def test_numbered_states_and_tiny_probabilities_survive(book):
    matrix = [[None, 0, 1], [0, 1 - 1e-12, 1e-12], [1, 1 / 3, 2 / 3]]
    model = ns.read_model(book({"7": matrix, "Rewards": [[None, 7], [0, 1], [1, 0]]}))
    assert (model.states.tolist(), model.actions.tolist()) == ([0, 1], [7])
    assert model.transitions.data == pytest.approx([1, 1e-12, 1 / 3, 2 / 3], rel=1e-11, abs=0)


def test_costs_must_be_minimised(book):
    costs = [REWARDS[0], ["ok", -10, 0], ["down", None, 5]]
    model = ns.read_model(book({"keep": KEEP, "fix": FIX, "Costs": costs}))
    assert -ns.solve(model, discount=0.9, minimize=True).values == BEST
    with pytest.raises(ns.InputError, match=r"'Costs'.* holds costs; give --minimize"):
        ns.solve(model, discount=0.9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keep": dressed([*KEEP[:2], ["down", 0, "n/a"]])}, "sheet 'keep', cell D7: .*'n/a'"),
        (
            {"keep": [*KEEP[:2], ["down", 0, 0.5]], "Rewards": [*REWARDS[:2], ["down", 0, 0]]},
            "'keep', row 3: .*sum to 0.5",
        ),
        ({"keep": list(zip(*KEEP, strict=True))}, "transposed"),
        ({"keep": [*KEEP, KEEP[1]]}, "cell A4: .*repeats"),
        ({"keep": [KEEP[0], KEEP[1], ["ok ", 1]]}, "cell A3: .*repeats"),
        ({"keep": [[None, "ok", "dwon"], *KEEP[1:]]}, "must be square"),
        ({"keep": [KEEP[0], ["ok", 0.9, datetime.date(2024, 1, 10)]]}, "cell C2: .*not a date"),
        ({"keep": [row[1:] for row in KEEP[1:]]}, "'keep', has no matrix"),
        ({"Rewards": [*REWARDS[:2], ["down", "#DIV/0!", -5]]}, "cell B3: .*#DIV/0!"),
        ({"Rewards": REWARDS[:2]}, "leaves out the state 'down'"),
        ({"Rewards": [row[:2] for row in REWARDS]}, "leaves out the action 'fix'"),
        ({"Rewards": [["State", "keep", "fixx"], *REWARDS[1:]]}, "cell C1 .*did you mean 'fix'"),
        ({"Rewards": []}, "add a sheet called Rewards or Costs"),
        ({"keep": [], "fix": [], "P_keep": KEEP}, "action is the name of its sheet"),
        ({"Costs": REWARDS}, "both the sheets"),
    ],
)
def test_a_refusal_names_the_cause_the_sheet_and_the_cell(book, change, message):
    with pytest.raises(ns.InputError, match=message):
        read_problem(book(PLANT | change))


def test_one_of_several_tables_is_chosen_by_name(book):
    path = book({"2023": LONG[:1] + LONG[3:], "2024": LONG})
    assert values(path, sheet="2024") == BEST
    with pytest.raises(ns.InputError, match="'2023', '2024'; give --sheet"):
        read_problem(path)
    with pytest.raises(ns.InputError, match="no sheet '2025'; it has '2023'"):
        read_problem(path, sheet="2025")


def test_a_panel_on_a_sheet_is_ordered_by_its_dates(book):
    rows = [["a", datetime.date(2024, month, 1), month, "go", month] for month in (3, 1, 2)]
    log = read_problem(book({"Data": [["id", "date", "state", "action", "reward"], *rows]}))
    assert log.rewards.tolist() == [1, 2]


def with_formulas(path, results):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in PLANT.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                sheet.write_row(row, 0, cells)
        for cell, result in results.items():
            sheet.write_formula(cell, "=1+1", None, result)
    return path


@pytest.mark.parametrize("placeholder", ["", 0])
def test_a_formula_that_was_never_calculated_is_refused(tmp_path, placeholder):
    with pytest.raises(ns.InputError, match=r"cell C3: .*no saved result"):
        read_problem(with_formulas(tmp_path / "a.xlsx", {"C3": placeholder}))


def test_a_formula_may_be_worth_0_beside_others_that_were_calculated(tmp_path):
    assert values(with_formulas(tmp_path / "a.xlsx", {"C2": 0, "C3": -5})) == BEST


def test_a_workbook_past_a_limit_is_refused_before_it_is_loaded(tmp_path, monkeypatch):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet("far").write_column("A1", [1])
        book.worksheets()[0].write("XFD1048576", 1)
    with pytest.raises(ns.InputError, match=r"10,000,000 cells.*'far' reaches cell XFD1048576"):
        read_problem(path)
    monkeypatch.setattr(workbook_parts, "MAX_WORKBOOK_BYTES", path.stat().st_size)
    with pytest.raises(ns.InputError, match="bytes when unpacked"):
        read_problem(path)


def test_cells_are_counted_to_the_last_that_holds_something(book, monkeypatch):
    monkeypatch.setattr(workbook_parts, "MAX_WORKBOOK_CELLS", 30)
    assert values(book({"Data": [*LONG, [None] * 40]})) == BEST
    with pytest.raises(ns.InputError, match=r"30 cells.*'Data' reaches cell G5"):
        read_problem(book({"Data": [*LONG, [*[None] * 6, "x"]]}))


def test_cells_that_are_only_formatted_do_not_count(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate(LONG):
            sheet.write_row(row, 0, cells)
        sheet.write_blank("XFD1048576", None, book.add_format({"bold": True}))
    assert values(path) == BEST


@pytest.mark.parametrize("name", ["plant.xlsx", "plant.XLS", "plant.ods"])
def test_a_file_that_is_no_workbook_is_refused(write, name):
    with pytest.raises(ns.InputError, match="as a workbook; it may be damaged"):
        read_problem(write(b"PK", name))


def test_a_blank_that_removes_an_action_with_probabilities_is_noted(book):
    (said,) = read_problem(book(PLANT)).notes
    assert "state 'down', action 'keep': taken as unavailable" in said
    assert not read_problem(book(PLANT | {"keep": KEEP[:2]})).notes
