import json
import math
import os
import re
import shutil
import subprocess
from dataclasses import replace
from urllib.request import urlopen
from xml.etree import ElementTree

import numpy as np
import pytest
from made_up_results import AWKWARD_LABELS, policy_of, solution_of, tuning_of, with_learning_curves
from pages import Page, cell_of, page_of
from small_models import random_model

import nearsight as ns
from nearsight import InputError, search_discount, write_report
from nearsight.core.policy import FunctionPolicy
from nearsight.core.results import Coverage
from nearsight.core.statistics import exact_score
from nearsight.report.verdicts import verdict_sentence

SCRIPT = AWKWARD_LABELS[0]
COMMAND = f"nearsight tune '{SCRIPT}.csv' --seed 7"
ALWAYS_SHOWN = {"verdict", "returns", "candidates", "trials", "method", "reproduce"}


@pytest.fixture(scope="module")
def tuning():
    runs = {0.5: [SCRIPT, 1], 0.7: [None], (0.8, 1.3): [8, 9], (0.9, 1.1): [5, 7], 1: [2, 3]}
    coverage = Coverage(
        transitions=1200,
        states=10,
        pairs=17,
        possible_pairs=20,
        usable_pairs=12,
        fallback_states=1,
        min_count=5,
    )
    policy = policy_of([*AWKWARD_LABELS, "long" * 80, *range(993)], AWKWARD_LABELS)
    tuning = tuning_of(runs, policy=policy, coverage=coverage, loss_bounds={0.8: 1.5, 1: 9})
    return with_learning_curves(tuning, lambda trial: [0, trial.score])


@pytest.fixture(scope="module")
def report(tuning, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(tuning, path, title=SCRIPT, command=COMMAND)
    return path


@pytest.fixture(scope="module")
def page(report):
    return Page(report.read_text(encoding="utf-8"))


def test_the_report_holds_the_verdict_its_evidence_and_the_command(tuning, page):
    optional = {"ridge-1", "learning", "bounds", "coverage", "policy", "decision", "hint"}
    assert set(page.rows) - {"figures"} == ALWAYS_SHOWN | optional
    assert {verdict_sentence(tuning), COMMAND} <= set(page.texts)
    assert ["State-action pairs seen", "17 of 20"] in page.rows["coverage"]
    assert ["0.8", "1.5"] in page.rows["bounds"]


def test_the_report_needs_no_other_file(page):
    links = [tag[key] for _, tag in page.tags for key in ("src", "srcset", "href") if key in tag]
    assert links
    assert all(link.startswith("data:") for link in links)
    assert not any("url(" in text or "@import" in text for text in page.texts)


def test_every_candidate_and_trial_is_listed_with_failures(tuning, page):
    columns = page.columns("candidates")
    assert columns["Status"][:2] == ["failed (1 with no score)", "diverged"]
    assert columns["Role"] == ["", "", "winner", "contender", "baseline, contender"]
    assert len(page.rows["trials"]) == 1 + len(tuning.trials)
    assert page.rows["trials"][1] == ["search", "0.5", "", "n/a", "failed", "0", "0.00", SCRIPT]


def test_labels_stay_text(page):
    assert page.rows["policy"][1:7] == [[label, label] for label in AWKWARD_LABELS]
    assert not page.has("script")


def test_a_long_policy_is_cut_and_says_so(page):
    assert len(page.rows["policy"]) == 1 + 300
    assert "The first 300 of 1,000 states." in page.texts


@pytest.mark.parametrize(
    "runs", [{1: [3]}, {0.5: -math.inf, 1: -math.inf}, {0.5: [1, None], 0.9: None}, {0: 0}]
)
def test_a_search_with_little_to_show_still_gets_a_clean_report(runs):
    page = page_of(tuning_of(runs))
    assert set(page.rows) - {"figures"} == ALWAYS_SHOWN
    assert not {"nan", "None", "inf", "-inf"} & set(" ".join(page.texts).split())


def test_held_out_scores_carry_a_warning():
    tuning = tuning_of({0.5: [3, 4], 1: [1, 3]})
    page = page_of(replace(tuning, score=replace(tuning.score, kind="held_out")))
    assert "Held-out estimate" in page.rows["candidates"][0]
    assert any("The true return may be higher or lower" in text for text in page.texts)


@pytest.mark.parametrize("max_trials", [2, 30])
def test_a_real_search_is_reported_in_full(max_trials):
    def run(planning_discount, seed):
        noise = np.random.default_rng(seed).normal()
        return math.nan if planning_discount > 0.95 else 10 * planning_discount + noise

    tuning = search_discount(run, discount=0.99, max_trials=max_trials, rng=0)
    page = page_of(tuning)
    assert any(text.endswith("the baseline at 0.99 diverged.") for text in page.texts)
    assert page.rows["candidates"][-1][-2:] == ["diverged", "baseline"]
    assert len(page.rows["trials"]) == 1 + len(tuning.trials)
    assert any("luck may flatter" in text for text in page.texts) == (max_trials == 2)


def test_a_file_name_that_is_not_unicode_can_be_the_title():
    assert r"caf\udce9.csv" in page_of(tuning_of({1: 1}), title="caf\udce9.csv").texts


def test_a_report_needs_no_title(tmp_path):
    write_report(tuning_of({1: 1}), tmp_path / "report.html")
    assert "<h1>Search results</h1>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_only_a_result_has_a_report(tmp_path):
    with pytest.raises(InputError, match="result of solve, tune or search_discount, not a Score"):
        write_report(exact_score(1), tmp_path / "report.html")


def test_a_path_that_cannot_be_written_is_named(report):
    with pytest.raises(InputError, match=r"cannot write .*inside\.html"):
        write_report(tuning_of({1: 1}), report / "inside.html", title="a problem")


def test_notebook_cells_keep_labels_as_text_and_bring_no_style_sheet(tuning):
    solution = solution_of(policy=tuning.policy, status="converged", score=exact_score(2.5))
    for result, headline in (
        (solution, "The policy's return at discount 0.99 is 2.5 (exact)."),
        (tuning, verdict_sentence(tuning)),
    ):
        cell = cell_of(result)
        assert {headline, *AWKWARD_LABELS} <= set(cell.texts)
        assert not any(map(cell.has, ("style", "script", "link", "body")))
        assert "mathjax_ignore" in cell.tags[0][1]["class"]


def test_a_diverged_solution_displays():
    assert ["Status", "diverged"] in cell_of(solution_of()).rows["method"]


# The report runs no script, so a second page frames it at two widths and writes down what it sees.
MEASURING_PAGE = """
<iframe src="report.html" width="360"></iframe><iframe src="report.html" width="1100"></iframe>
<script>
onload = () => {
  const seen = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => {
    page.querySelectorAll("details").forEach(details => details.open = true);
    const root = page.documentElement;
    return {
      title: page.querySelector("h1").innerText,
      states: [...page.querySelectorAll("#policy td:first-child")].map(cell => cell.innerText),
      scripts: page.scripts.length,
      imageWidths: [...page.images].map(image => image.naturalWidth),
      overflow: root.scrollWidth - root.clientWidth,
    };
  });
  document.body.textContent = JSON.stringify(seen);
};
</script>
"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_draws_every_plot_and_fits_the_page_to_the_screen(report, tmp_path):
    measuring = report.with_name("measuring.html")
    measuring.write_text(MEASURING_PAGE)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--allow-file-access-from-files", f"--user-data-dir={tmp_path}", "--dump-dom"),
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    browser = subprocess.run(
        ["chromium", *flags, measuring.as_uri()], capture_output=True, check=True, timeout=180
    )
    phone, desktop = json.loads(Page(browser.stdout.decode()).texts[0])
    for seen in (phone, desktop):
        assert (seen["title"], seen["scripts"], seen["overflow"]) == (SCRIPT, 0, 0)
        assert seen["states"][: len(AWKWARD_LABELS)] == AWKWARD_LABELS
        assert len(seen["imageWidths"]) == 5
    assert 0 < min(phone["imageWidths"]) <= max(phone["imageWidths"]) < min(desktop["imageWidths"])


@pytest.mark.parametrize(
    ("objective", "words"),
    [({"horizon": 6}, "cost over 6 steps"), ({"average": True}, "long-run cost per step")],
)
def test_a_solution_opens_with_its_decision_and_shows_its_reasons(objective, words):
    model = replace(random_model(4, can_end=False), actions=np.array(AWKWARD_LABELS[:3], object))
    page = page_of(ns.solve(model, minimize=True, **objective), problem=model)
    assert list(page.rows) == ["decision", "policy", "margins", "ranges", "method", "reproduce"]
    assert page.texts[1].startswith("Choose")
    assert f"The policy's {words} is" in page.text
    assert not page.has("script")


def test_a_control_character_in_a_label_is_spelled_out_in_the_page_and_its_plots():
    policy = policy_of(["a\x1b[31m", "b\x00"], ["go\x1b", "stop"])
    page = page_of(solution_of(policy=policy, score=exact_score(1)))
    assert page.rows["policy"][1] == [r"a\x1b[31m", r"go\x1b"]
    (source,) = (attributes["src"] for tag, attributes in page.tags if tag == "img")
    with urlopen(source) as picture:
        assert ElementTree.parse(picture).getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("objective", "deviation"), [({"horizon": 4}, 1), ({"average": True}, 0.05)]
)
def test_a_simulators_policy_and_spread_come_from_playing_it(objective, deviation, monkeypatch):
    monkeypatch.setattr("nearsight.api.reporting._PLAYING_SECONDS", math.inf)

    def step(state, action, rng):
        return {"side": int(rng.random() < 0.5)}, float(state["side"] == action == 1), False

    coin = ns.Simulator(reset=lambda rng: step({"side": 0}, 0, rng)[0], step=step, actions=2)
    policy = FunctionPolicy(lambda state: state["side"])
    found = replace(solution_of(policy=policy, score=exact_score(0), **objective), discount=1)
    page = page_of(found, problem=coin)
    assert "policy" in page.rows
    shown = re.search(r"standard deviation is (\d+\.?\d*)", page.text)[1]
    assert float(shown) == pytest.approx(deviation, rel=0.25)
