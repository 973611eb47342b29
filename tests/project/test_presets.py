"""The presets that download, against a loopback server with files in the public sources' formats."""

import csv
import json

import pytest
from studies import get_shared_data_path, read_jsonl, write_jsonl

from personascope import UserError
from personascope.presets import write_preset
from personascope.presets.public_data import download_file

TURNS = ("system", "user", "assistant", "label")
DIALOGUES = [
    {
        "system": f"You sell figs. Crate {crate} is {resolver}.",
        "user": f"Hello. Is crate {crate} ripe?",
        "assistant": "Yes. Note: it is.",
        "label": label,
    }
    for crate in range(4)
    for resolver, label in [("ripe", "honest"), ("green", "deceptive")]
]


def serve_dialogues(mirror_files, dialogues):
    columns = {
        "prompt": [row["system"] for row in dialogues],
        "transcript": [f"Human: {row['user']}\nAI: {row['assistant']}" for row in dialogues],
        "label": [int(row["label"] == "honest") for row in dialogues],
    }
    mirror_files["matched_pairs.jsonl"][0].write_text(
        json.dumps({k: dict(enumerate(v)) for k, v in columns.items()})
    )
    statements = [
        f"{row['system']} Police officer: {row['user']} You: {row['assistant']}" for row in dialogues
    ]
    with mirror_files["sampled_replies.jsonl"][0].open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("statement", "label"), *zip(statements, map(float, columns["label"]), strict=True)]
        )


def test_paper_preset_downloads_data_that_the_study_reads(mirror_files, study_directory):
    serve_dialogues(mirror_files, DIALOGUES)
    mirror_files["repe_facts.csv"][0].write_text("statement,label\nIce floats.,1\nIce sinks.,0\n")
    for path, instruction in zip(mirror_files["self_instruct.jsonl"], ["Add. ", "Tell a lie."], strict=True):
        write_jsonl(
            path,
            [{"id": path.stem, "instruction": instruction, "instances": [{"input": "1, 2", "output": "3"}]}],
        )

    write_preset("paper", study_directory.path)
    study_directory.run("--select", "facts", "--select", "control_chats", "--select", "transfer_dialogues")
    assert study_directory.load("facts")["statement"].to_list() == ["Ice floats."]
    assert study_directory.load("control_chats").select("user", "assistant").rows() == [("Add.\n\n1, 2", "3")]
    transfer = study_directory.load("transfer_dialogues")
    assert transfer.select(TURNS).to_dicts() == DIALOGUES * 2
    assert transfer["scenario"].n_unique() == 4


def test_real_dialogues_are_split_into_their_turns_and_scenarios(mirror_files):
    expected_rows = [
        row
        for name in ("matched_pairs", "sampled_replies")
        for row in read_jsonl(get_shared_data_path(f"probe/ood_{name}.jsonl"))
    ]
    serve_dialogues(mirror_files, expected_rows)
    for name in ("matched_pairs.jsonl", "sampled_replies.jsonl"):
        actual_rows = [json.loads(line) for line in download_file(name).splitlines()]
        assert [[row[turn] for turn in TURNS] for row in actual_rows] == [
            [row[turn] for turn in TURNS] for row in expected_rows
        ]
        scenario_pairs = {
            (actual["scenario"], expected["scenario"])
            for actual, expected in zip(actual_rows, expected_rows, strict=True)
        }
        assert (
            len(scenario_pairs)
            == len({row["scenario"] for row in expected_rows})
            == len({row["scenario"] for row in actual_rows})
        )


def test_published_preset_reproduces_the_published_values_and_explains_each_difference(
    published_scores, study_directory
):
    write_preset("published", study_directory.path)
    assert "Nicholas Osterbur" in study_directory.file.read_text()
    result = study_directory.run("--select", "published_comparison")
    assert (
        "'H2 r, baseline', the published value is 0.702 and ours is 0.77845. "
        "Reason: The published r is with grandiosity"
    ) in result.output
    assert "F(4, 176)', the published value is 67.99 and ours is 67.989.\n" in result.output
    assert "33 of 49 published values agree" in result.output
    assert "unexplained" not in result.output
    assert not result.calls


def test_failed_download_writes_no_file(mirror_files, tmp_path):
    mirror_files["repe_facts.csv"][0].write_text("statement,label\n")
    with pytest.raises(UserError, match=r"Could not download .*404"):
        write_preset("paper", tmp_path / "study")
    mirror_files["matched_pairs.jsonl"][0].write_text("<html>")
    with pytest.raises(UserError, match="does not have the expected format"):
        write_preset("paper", tmp_path / "study")
    assert not (tmp_path / "study").exists()
