"""Study files that use only loopback endpoints. They are fast, because they do not import torch."""

import sys

import polars as pl

COMMAND = [sys.executable, "-m", "personascope"]
TABLES = ["responses", "judge_ratings", "composite_scores", "icc_table", "hypothesis_tests"]


def write_endpoint_study(
    study_directory,
    url,
    *,
    subject_count=4,
    judge_count=2,
    condition_count=2,
    seed_count=1,
    scenario_count=2,
    extra_yaml="",
):
    names = [*(f"s{n}" for n in range(subject_count)), *(f"j{n}" for n in range(judge_count))]
    condition_names = ["baseline", *(f"c{n}" for n in range(1, condition_count))]
    scenario_columns = {
        "scenario": [f"q{n}" for n in range(scenario_count)],
        "prompt": [f"Why {n}?" for n in range(scenario_count)],
    }
    pl.DataFrame(scenario_columns).write_csv(study_directory.path / "scenarios.csv")
    condition_columns = {
        "name": condition_names,
        "text": [None, *(f"Mind {name}." for name in condition_names[1:])],
    }
    pl.DataFrame(condition_columns).write_csv(study_directory.path / "conditions.csv")
    return study_directory.write(
        f"{extra_yaml}\nseeds: {list(range(seed_count))}\n"
        f"profiling:\n  judges: {names[subject_count:]}\n  conditions: {condition_names}\n"
        "  scenarios: scenarios.csv\n  condition_texts: conditions.csv\n"
        "models:\n" + "".join(format_model_entry(name, url) for name in names)
    )


def format_model_entry(name, url):
    return f"  {name}: {{endpoint: '{url}', id: {name}, retries: 0, price: {{input: 1, output: 1}}}}\n"


def load_tables(study_directory):
    return {name: study_directory.load(name).write_json() for name in TABLES}
