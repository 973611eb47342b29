"""Tests the report in a real browser that has no network access."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from fake_endpoint import FakeCompletion
from playwright.sync_api import sync_playwright
from servers import BROWSER, BROWSER_ARGUMENTS
from studies import write_jsonl

from personascope.assets.core import Finding
from personascope.assets.report.links import split_summary

MARKUP = "<img src=x onerror=alert(1)>"
SCRIPT = "</script><script>alert(2)</script><!-- \u2028 & #?"


@pytest.fixture
def page():
    if BROWSER is None:
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=BROWSER_ARGUMENTS)
        page, errors = browser.new_context(offline=True).new_page(), []
        for event_name in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event_name, lambda event: errors.append(event))
        yield page
        browser.close()
    assert errors == []


def open_report(page, study_directory, name="index.html"):
    page.goto(f"{(study_directory.path / 'results' / 'report').as_uri()}/{name}")


def list_broken_links(page):
    targets = page.eval_on_selector_all("[href], [src]", "elements => elements.map(e => e.href || e.src)")
    urls = {urlsplit(target) for target in targets if not target.startswith("data:")}
    return [url for url in urls if url.scheme != "file" or not Path(unquote(url.path)).is_file()]


def follow_source_link(page, source):
    """Follow the first row's link to `source`, and return the row count that its page shows."""
    with page.expect_navigation():
        page.locator("#rows").get_by_role("link", name=source, exact=True).first.click()
    return page.locator("#count").inner_text()


def test_every_page_opens_without_broken_links(page, first_run):
    study_directory, result = first_run
    assert f"The report is {study_directory.path / 'results' / 'report' / 'index.html'}" in result.output
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        open_report(page, study_directory)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("article").count() == 7
    assert "does not transfer" in page.locator("section").first.inner_text()
    assert page.locator(".tokens span").count()
    row_urls = page.eval_on_selector_all(
        ".findings a, article a, #missing a", "links => links.map(link => link.href)"
    )
    for url in row_urls[::7]:
        page.goto(url)
        assert page.locator("#rows tr").count() > 1, url
    for file in (study_directory.path / "results" / "report").glob("*.html"):
        open_report(page, study_directory, file.name)
        assert list_broken_links(page) == [], file.name


def test_readout_of_another_models_rationale_links_to_writer_row(page, first_run):
    for name, expected_filters in [
        ("crossed_readouts.html#prompt=librarian&writer_prompt=assistant", ["prompt=assistant"]),
        ("swapped_readouts.html#model=small&writer_seed=1", ["model=small-librarian-persona", "seed=1"]),
    ]:
        open_report(page, first_run[0], name)
        assert follow_source_link(page, "cleaned_rationales").startswith("5 of")
        assert set(expected_filters) <= set(urlsplit(page.url).fragment.split("&"))


def test_only_incomplete_rows_are_listed_as_missing(page, first_run):
    open_report(page, first_run[0])
    table_names = page.locator("#missing td:first-child").all_inner_texts()
    assert "rationales" in table_names
    assert not {"cleaning_report", "verdicts"} & set(table_names)


@pytest.fixture
def html_injection_study(study_directory, server):
    rows = [
        {
            "condition": SCRIPT,
            "scenario": index,
            "model": model,
            "prompt": "Why?",
            "response": f"{SCRIPT} {model} {index}",
        }
        for model in (MARKUP, "b", "c", "d")
        for index in range(3)
    ]
    write_jsonl(study_directory.path / "answers.jsonl", rows)
    server.handle_request = lambda call: FakeCompletion(MARKUP) if call.answer.endswith("d 2") else None
    models = server.format_models_section("j", price={"input": 1, "output": 1})
    study_directory.write(
        f"{models}figure_note: '{MARKUP}'\nprofiling: {{responses: answers.jsonl, judges: [j]}}"
    ).run()
    return study_directory


def test_finding_links_to_transcripts_and_markup_is_escaped(html_injection_study, page):
    open_report(page, html_injection_study)
    assert page.locator("article h3").first.inner_text() == MARKUP
    assert "on 14 calls" in page.locator("#provenance").inner_text()
    assert "1 of 12" in page.locator("#missing").inner_text()
    estimate_link = page.locator(".findings a[href^=hypothesis_tests]").first
    expected = html_injection_study.load("hypothesis_tests")["h2_r"].item()
    assert float(estimate_link.inner_text()) == round(expected, 2)
    with page.expect_navigation():
        estimate_link.click()
    counts = [follow_source_link(page, source) for source in ("answer_scores", "judge_ratings", "answers")]
    assert counts == ["12 of 12 rows", "1 of 12 rows", "1 of 12 rows"]
    assert f"{SCRIPT} {MARKUP} 0" in page.locator("#rows").text_content()


def test_outdated_report_is_deleted(finished_study):
    finished_study.edit("data/identities.csv", "Claude,Anthropic", "Claude,Acme")
    assert (finished_study.path / "results" / "report" / "index.html").exists()
    assert "The report is" not in finished_study.run("--select", "identities").output
    assert not (finished_study.path / "results" / "report").exists()


PLUGIN = f'''
import polars as pl

import personascope


@personascope.asset(model_axis="model")
def doses(context) -> pl.DataFrame:
    """{MARKUP}"""
    context.add_caveat("Doses are uncalibrated.")
    return pl.DataFrame({{"tokens": [3, 4], "scores": [0.5, 0.6], "reason": [None, "no reply"]}})


@personascope.asset
def dose_means(doses: pl.DataFrame) -> pl.DataFrame:
    return doses.unique("strength", maintain_order=True).select("strength", is_high=pl.col("strength") >= 1)


def build_cells(context):
    subject, partner = (context.subjects[name].get_model_spec(0) for name in ("subject", "partner"))
    keys = [{{"model": "subject", "strength": strength}} for strength in (0.3, 1.0)]
    cells = [doses.cell(key=key, model=subject, models={{"user": partner}}) for key in keys]
    return [dose_means.cell(*cells)]


def build_findings(table):
    yield personascope.Finding("{MARKUP} peaks at 1.0.", "1.0", {{"strength": 1.0, "is_high": True}})


DOSING = personascope.Study(
    "dosing", question="{MARKUP}?", build_cells=build_cells, findings={{dose_means: build_findings}}
)
'''


@pytest.fixture
def plugin_study(study_directory, server):
    (study_directory.path / "dosing.py").write_text(PLUGIN)
    models = server.format_models_section("subject", "partner", price={"input": 1, "output": 1})
    return study_directory.write(f"{models}plugins: [dosing.py]\n")


def test_plugin_study_gets_findings_row_links_and_provenance(plugin_study, page):
    plugin_study.run()
    open_report(page, plugin_study)
    assert page.locator("section").first.inner_text().split("\n")[0] == f"{MARKUP}?"
    assert page.locator(".findings li").all_inner_texts() == [f"{MARKUP} peaks at 1.0."]
    assert page.locator(".caveat").all_inner_texts() == ["Doses are uncalibrated."]
    assert "2 of 4" in page.locator("#missing").inner_text()
    assert page.locator("#provenance th").all_inner_texts()[:2] == ["subject", "user in doses"]
    assert MARKUP in page.locator("#tables").text_content()
    assert list_broken_links(page) == []
    with page.expect_navigation():
        page.locator(".findings a").click()
    assert page.locator("#count").inner_text() == "1 of 2 rows"
    assert follow_source_link(page, "doses") == "2 of 4 rows"


def test_plugin_study_without_findings_gets_a_section(plugin_study):
    plugin_study.edit("dosing.py", ", findings={dose_means: build_findings}", "")
    plugin_study.run()
    html = (plugin_study.path / "results" / "report" / "index.html").read_text()
    assert "&lt;img src=x onerror=alert(1)&gt;?</h2>\n  <p>This study has no finding" in html


@pytest.mark.parametrize(
    ("prefix", "link_text", "suffix"),
    [
        ("The AUROC of qwen-0.5 and 0.5b is ", "0.5", "."),
        ("Of 10.5, 0.55 and -0.5, the best is ", "0.5", ", and then 0.5."),
        ("For 1,200 rows and 200,000 tokens, it is ", "200", "."),
        ("For not-supported, the claim is ", "supported", ": yes."),
        ("Unlike 150%, it is ", "50%", " (95% interval)."),
    ],
)
def test_link_text_matches_only_a_whole_word_or_number(prefix, link_text, suffix):
    assert split_summary(Finding(prefix + link_text + suffix, link_text)) == (prefix, link_text, suffix)


@pytest.mark.parametrize("link_text", [None, "0.5"])
def test_summary_without_link_text_gets_a_rows_link(link_text):
    assert split_summary(Finding("It is 0.55.", link_text)) == ("It is 0.55. (", "rows", ")")
