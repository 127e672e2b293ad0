import json
import math
import os
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from made_up_results import AWKWARD_LABELS, policy_of, solution_of, tuning_of, with_learning_curves
from nearsight.report.evidence import gather
from small_models import random_model

import nearsight as ns
from nearsight.api.learners import search_discount
from nearsight.api.reporting import write_report
from nearsight.core.errors import InputError
from nearsight.core.policy import FunctionPolicy
from nearsight.core.results import Coverage
from nearsight.core.statistics import exact_score
from nearsight.report.decisions import opening
from nearsight.report.html import POLICY_STATES
from nearsight.report.verdicts import verdict_sentence

SCRIPT = AWKWARD_LABELS[0]
COMMAND = f"nearsight tune '{SCRIPT}.csv' --seed 7"
ALWAYS_SHOWN = {"returns", "candidates", "trials", "reproduce"}


class Page(HTMLParser):
    """The tags of some HTML, its pieces of text, and the table rows of each section."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.rows, self.section = [], [], {}, None
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "section":
            self.section = dict(attrs)["id"]
            self.rows[self.section] = []
        elif tag == "tr":
            self.rows.setdefault(self.section, []).append([])

    def handle_data(self, data):
        if text := " ".join(data.split()):
            self.texts.append(text)
            if self.lasttag in ("td", "th"):
                self.rows[self.section][-1].append(text)

    def has(self, name):
        return any(tag == name for tag, _ in self.tags)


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


def page_of(tuning, folder, title="a problem"):
    write_report(tuning, folder / "report.html", title=title)
    return Page((folder / "report.html").read_text(encoding="utf-8"))


def test_the_report_holds_the_verdict_its_evidence_and_the_command(tuning, page):
    optional = {"ridge-1", "learning", "bounds", "coverage", "policy"}
    assert set(page.rows) == ALWAYS_SHOWN | optional
    assert {verdict_sentence(tuning), COMMAND} <= set(page.texts)
    assert ["State-action pairs seen", "17 of 20"] in page.rows["coverage"]
    assert ["0.8", "1.5"] in page.rows["bounds"]


def test_the_report_needs_no_other_file(page):
    links = [tag[key] for _, tag in page.tags for key in ("src", "srcset", "href") if key in tag]
    assert links
    assert all(link.startswith("data:") for link in links)
    assert not any("url(" in text or "@import" in text for text in page.texts)


def test_every_candidate_and_trial_is_listed_with_failures(tuning, page):
    roles = [row[-1] for row in page.rows["candidates"][1:]]
    assert roles[:3] == ["failed (1 with no score)", "diverged", "winner"]
    assert roles[3:] == ["contender", "baseline, contender"]
    assert len(page.rows["trials"]) == 1 + len(tuning.trials)
    assert page.rows["trials"][1] == ["search", "0.5", "n/a", "failed", "0", "0.00", SCRIPT]


def test_labels_stay_text(page):
    assert page.rows["policy"][1:7] == [[label, label] for label in AWKWARD_LABELS]
    assert not page.has("script")


def test_a_long_policy_is_cut_and_says_so(page):
    assert len(page.rows["policy"]) == 1 + POLICY_STATES
    assert f"The first {POLICY_STATES} of 1,000 states." in page.texts


@pytest.mark.parametrize(
    "runs", [{1: [3]}, {0.5: -math.inf, 1: -math.inf}, {0.5: [1, None], 0.9: None}, {0: 0}]
)
def test_a_search_with_little_to_show_still_gets_a_clean_report(runs, tmp_path):
    page = page_of(tuning_of(runs), tmp_path)
    assert set(page.rows) == ALWAYS_SHOWN
    assert not {"nan", "None", "inf", "-inf"} & set(" ".join(page.texts).split())


def test_held_out_scores_carry_a_warning(tmp_path):
    tuning = tuning_of({0.5: [3, 4], 1: [1, 3]})
    page = page_of(replace(tuning, score=replace(tuning.score, kind="held_out")), tmp_path)
    assert "Held-out estimate" in page.rows["candidates"][0]
    assert any("The true return may be higher or lower" in text for text in page.texts)


@pytest.mark.parametrize("max_trials", [2, 30])
def test_a_real_search_is_reported_in_full(max_trials, tmp_path):
    def run(planning_discount, seed):
        noise = np.random.default_rng(seed).normal()
        return math.nan if planning_discount > 0.95 else 10 * planning_discount + noise

    tuning = search_discount(run, discount=0.99, max_trials=max_trials, rng=0)
    page = page_of(tuning, tmp_path)
    assert any(text.endswith("the baseline at 0.99 diverged.") for text in page.texts)
    assert page.rows["candidates"][-1][-2:] == ["diverged", "baseline"]
    assert len(page.rows["trials"]) == 1 + len(tuning.trials)
    assert any("luck may flatter" in text for text in page.texts) == (max_trials == 2)


def test_a_file_name_that_is_not_unicode_can_be_the_title(tmp_path):
    assert r"caf\udce9.csv" in page_of(tuning_of({1: 1}), tmp_path, "caf\udce9.csv").texts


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
    for result, headline in ((solution, opening(solution)[1]), (tuning, verdict_sentence(tuning))):
        cell = Page(result._repr_html_())
        assert {headline, *AWKWARD_LABELS} <= set(cell.texts)
        assert not any(map(cell.has, ("style", "script", "link", "body")))
        assert "mathjax_ignore" in cell.tags[0][1]["class"]


def test_a_diverged_solution_displays():
    assert ["Status", "diverged"] in Page(solution_of()._repr_html_()).rows[None]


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
def test_a_solution_opens_with_its_decision_and_shows_spread_and_reasons(
    objective, words, tmp_path
):
    model = replace(random_model(4, can_end=False), actions=np.array(AWKWARD_LABELS[:3], object))
    solution = ns.solve(model, minimize=True, **objective)
    write_report(solution, tmp_path / "report.html", problem=model)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert list(page.rows) == ["policy", "spread", "margins", "ranges", "method", "reproduce"]
    assert page.texts[3].startswith("Choose")
    assert any(f"The policy's {words} is" in text for text in page.texts)
    assert not page.has("script")


@pytest.mark.parametrize("objective", [{"horizon": 4}, {"average": True}])
def test_a_simulators_policy_and_spread_come_from_playing_it(objective, monkeypatch):
    monkeypatch.setattr("nearsight.report.evidence._PLAYING_SECONDS", math.inf)

    def step(state, action, rng):
        return {"side": int(rng.random() < 0.5)}, float(state["side"] == action == 1), False

    coin = ns.Simulator(reset=lambda rng: step({"side": 0}, 0, rng)[0], step=step, actions=2)
    policy = FunctionPolicy(lambda state: state["side"])
    found = replace(solution_of(policy=policy, score=exact_score(0), **objective), discount=1)
    evidence = gather(found, coin)
    assert (evidence.grid.components[0].codes == evidence.grid.action.codes).all()
    assert evidence.spread.returns.std() == pytest.approx(0.05 if found.average else 1, rel=0.25)
