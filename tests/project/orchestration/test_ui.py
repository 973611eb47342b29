"""`personascope ui`, with its daemon, in a real browser."""

import re
from urllib.parse import urlsplit

import dagster as dg
import pytest
from api_studies import format_model_entry, write_endpoint_study
from faults import wait_until
from playwright.sync_api import expect
from servers import BROWSER, is_listening, open_browser_page, start_ui

from personascope.orchestration.instance import open_instance
from personascope.resources.storage.store import Store

pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on PATH")


def test_ui_shows_computed_partitions_and_materializes_missing_ones(finished_study, tmp_path):
    finished_study.edit("study.yaml", "seeds: [0, 1]", "seeds: [0, 1, 2]")
    with start_ui(finished_study) as port, open_browser_page(port) as page:
        page.goto("/asset-groups")
        for group in ("probe", "profiling", "entropy"):
            expect(page.get_by_text(group, exact=True).first).to_be_visible()

        page.goto("/assets/identity_figure")
        page.get_by_text("Show Markdown").click()
        expect(page.get_by_alt_text("figure")).not_to_have_js_property("naturalWidth", 0)
        page.screenshot(path=tmp_path / "figure.png")

        page.goto("/assets/report")
        report = (
            page.locator("tr", has_text="open the report").get_by_role("link").first.get_attribute("href")
        )
        assert "Persona cards" in page.request.get(report).text()

        page.goto("/assets/probe?view=partitions&partition=small|seed-2")
        expect(page.get_by_text("Materialized (2)")).to_be_visible()
        expect(page.get_by_text("Missing (1)")).to_be_visible()
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("button", name="Launch").first.click()
        expect(page.get_by_text("Materialized (3)")).to_be_visible()
        page.screenshot(path=tmp_path / "materialized.png")
    wait_until(lambda: not is_listening(urlsplit(report).port))
    assert finished_study.load("probe")["seed"].to_list() == [0, 1, 2]


def list_skip_reasons(instance):
    schedules = [s for s in instance.all_instigator_state() if s.instigator_name == "scheduled_backfill"]
    ticks = (tick for s in schedules for tick in instance.get_ticks(s.instigator_origin_id, s.selector_id))
    return [tick.skip_reason for tick in ticks if "are current" in (tick.skip_reason or "")]


def fetch_partition_keys(page, asset):
    query = (
        f'{{ assetNodeOrError(assetKey: {{path: ["{asset}"]}}) {{ ... on AssetNode {{ partitionKeys }} }} }}'
    )
    return page.request.post("/graphql", data={"query": query}).text()


def select_all_partitions(page):
    """The dialog shows its buttons before it has the partitions, and until then they select nothing."""
    for dimension in range(2):
        page.get_by_role("button", name="All", exact=True).nth(dimension).click()
    return page.get_by_role("dialog").get_by_text(re.compile(r"^\d+ partitions?$")).inner_text()


def test_daemon_and_browser_both_backfill_a_new_model(study_directory, server, tmp_path):
    """The schedule does not select the asset that the browser backfills, so both can run concurrently."""
    schedule = "schedule: {cron: '* * * * *', select: [composite_scores]}"
    write_endpoint_study(study_directory, server.url, subject_count=2, judge_count=1, extra_yaml=schedule)
    study_directory.edit("study.yaml", "profiling:\n", "profiling:\n  judging: {rerate: 1}\n")
    study_directory.run("--select", "composite_scores")
    server.take_calls()
    scheduled = dg.RunsFilter(job_name="backfill")
    with (
        start_ui(study_directory) as port,
        open_browser_page(port) as page,
        open_instance(Store(study_directory.path / "results")) as instance,
    ):
        page.goto("/locations/personascope.definitions:defs/schedules/scheduled_backfill")
        study_directory.edit("study.yaml", "  j0:", format_model_entry("new", server.url) + "  j0:")
        expect(switch := page.get_by_role("checkbox").first).not_to_be_checked()
        switch.dispatch_event("click")
        wait_until(lambda: any(run.is_finished for run in instance.get_runs(scheduled)))
        assert [call.model for call in server.take_calls()] == ["new"] * 4 + ["j0"] * 4
        assert study_directory.load("composite_scores").height == 6

        # The UI reloads the edited study by itself, which must not happen while the dialog is open.
        wait_until(lambda: "new|seed-0.c1" in fetch_partition_keys(page, "responses"))
        page.goto("/assets/rerated_sample")
        page.get_by_role("button", name="Materialize").first.click()
        wait_until(lambda: select_all_partitions(page) == "2 partitions")
        page.screenshot(path=tmp_path / "launch.png")
        page.get_by_role("button", name="Launch backfill").click()
        wait_until(lambda: [b for b in instance.get_backfills() if b.status.name == "COMPLETED_SUCCESS"])
        assert study_directory.load("rerated_sample").height == 12

        wait_until(lambda: list_skip_reasons(instance))
        assert [run.is_success for run in instance.get_runs(scheduled)] == [True]
        page.goto("/assets/responses?view=partitions&partition=new|seed-0.c1")
        expect(page.get_by_text("dollars", exact=True)).to_be_visible()
        page.screenshot(path=tmp_path / "cell.png")
