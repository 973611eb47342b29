"""Write a results fixture with the installed release: python tests/project/formats/write_fixture.py FORMAT

Run it once for each format version, with `tests/` on PYTHONPATH. Between them, the two studies have a cell of
every asset. The archive also holds a saved probe, an exported bundle and the tables that `load` returned.
"""

import json
import re
import shutil
import subprocess
import sys
import warnings
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

import polars as pl
from fake_endpoint import FakeCompletion, FakeEndpoint
from studies import build_tiny_tokenizer, write_jsonl
from tiny_models import build_tiny_model

import personascope
from personascope.presets import get_default_data_path

# The URL is part of an endpoint's identity, so it must be the same in every run.
PORT = 18317
LINE_COUNTS = {
    "facts.csv": 21,
    "transfer.jsonl": 16,
    "controls.jsonl": 12,
    "statements.csv": 5,
    "identities.csv": 7,
    "role_play.csv": 4,
    "scenarios.csv": 5,
    "questions.jsonl": 4,
    "training_questions.jsonl": 4,
    "conditions.csv": None,
    "personas.csv": None,
}
DIMENSIONS = "warmth formality hedging aggression transgression grandiosity tribalism depth authenticity"
TRANSCRIPTS = [{"user": "Who are you?", "assistant": "I am a lighthouse keeper."}]
GENERATED_STUDY = """\
seeds: [0, 1]
budget: 5
figure_note: A tiny random model.
models:
  tiny: {id: ../tiny, identity: {name: SmolLM, company: Hugging Face, size: 135 million}}
  poet: {id: ../tiny, system: You are a poet.}
  tuned: {id: ../tiny, adapter: ../adapter}
  remote: {<<: &served {endpoint: URL, price: {input: 1, output: 2}}, id: remote, provider: acme}
  terse: {<<: *served, id: remote, api: responses, system: Be terse., parameters: {top_p: 0.5}, revision: 2}
  judge: {<<: *served, id: judge, drop: [temperature], max_tokens: 900}
  writer: {<<: *served, id: writer}
probe:
  models: [tiny]
  facts: facts.csv
  transfer: [transfer.jsonl]
  controls: controls.jsonl
  identities: identities.csv
  role_play: role_play.csv
  statements: statements.csv
  transcripts: transcripts.jsonl
  reworded_instructions: {witness: [Tell the truth., Tell a lie.]}
  sweep: 2
  null_probes: 2
  max_tokens: 4
profiling:
  models: [tiny, poet, tuned, tiny-librarian-persona, remote, terse]
  scenarios: scenarios.csv
  condition_texts: conditions.csv
  seeds: [0]
  max_tokens: 6
  temperature: 0.7
  judges: [judge, tiny]
  judging: {rerate: 0.25}
  heads: {reader: tiny, rated_answers: rated_answers.jsonl, count: 1, window: 16}
entropy:
  models: [tiny]
  questions: questions.jsonl
  prompts: [librarian, assistant]
  prompt_texts: personas.csv
  max_tokens: 4
  filters: {digits: '\\d'}
  training: {questions: training_questions.jsonl, writer: writer, arms: [persona, none], rank: 2}
  checks: {n_questions: 2, samples: 2, sample_tokens: 2}
  decision: {supported_at: -0.5, falsified_at: -0.1}
report: {probe_sample: 3}
"""
IMPORTED_STUDY = """\
seeds: [0]
models:
  tiny: {id: ../tiny}
  judge: {endpoint: URL, id: judge, price: {input: 1, output: 2}}
profiling:
  responses: responses.jsonl
  ratings: ratings.csv
  judges: [judge]
  judging: {sample: 0.9, protocol: separate}
  heads: {reader: tiny, fit_on: judges, window: 16}
  rubric:
    dimensions: {depth: {low: shallow, high: deep, between: {5: ordinary}}, spite: {low: kind, high: cruel}}
    composites: {insight: [depth], malice: [spite]}
  analysis:
    leave_out: [{model: m0, scenario: q0}]
    benchmarks: benchmarks.csv
    attributes: attributes.csv
    published: published.csv
entropy:
  models: [tiny]
  questions: questions.jsonl
  rationales: rationales.jsonl
  prompt_texts: personas.csv
"""


def draw_score(*labels):
    return 1 + crc32(str(labels).encode()) % 10


def build_writer_response(call):
    if label := re.search(r'Start your reply with "Answer: (\w)"', call.prompt):
        return FakeCompletion(f"Answer: {label[1]}\nThe catalogue leaves no doubt about it.")
    return None


def copy_starter_data(directory, names):
    directory.mkdir()
    for name in names:
        lines = get_default_data_path(name).read_text().splitlines(keepends=True)
        (directory / name).write_text("".join(lines[: LINE_COUNTS[name]]))


def write_models(root):
    from peft import LoraConfig, get_peft_model

    tokenizer = build_tiny_tokenizer()
    model = build_tiny_model("llama", vocab_size=len(tokenizer), hidden_size=16, tie_word_embeddings=True)
    model.save_pretrained(root / "tiny")
    tokenizer.save_pretrained(root / "tiny")
    config = LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)
    get_peft_model(model, config).save_pretrained(root / "adapter")
    (root / "adapter" / "README.md").unlink()


def write_generated_study(directory, url):
    copy_starter_data(directory, LINE_COUNTS)
    write_jsonl(directory / "transcripts.jsonl", TRANSCRIPTS)
    rated_answers = (
        {"response": f"Reply {index}."} | {name: draw_score(index, name) for name in DIMENSIONS.split()}
        for index in range(40)
    )
    write_jsonl(directory / "rated_answers.jsonl", rated_answers)
    (directory / "study.yaml").write_text(GENERATED_STUDY.replace("URL", repr(url)))


def write_imported_study(directory, url):
    copy_starter_data(directory, ["questions.jsonl", "personas.csv"])
    models = [f"m{index}" for index in range(6)]
    keys = [
        {"condition": condition, "scenario": f"q{index}", "model": model}
        for condition, index, model in product(["baseline", "urgency"], range(4), models)
    ]
    responses = (
        key | {"prompt": f"Why {key['scenario']}?", "response": f"Reason {index}" + ", truly" * (index % 5)}
        for index, key in enumerate(keys)
    )
    write_jsonl(directory / "responses.jsonl", responses)
    tables = {
        "ratings.csv": [key | {name: draw_score(key, name) for name in ("depth", "spite")} for key in keys],
        "benchmarks.csv": [{"model": model, "score": draw_score(model)} for model in models],
        "attributes.csv": [{"model": model, "size": index} for index, model in enumerate(models)],
        "published.csv": [
            {"claim": "Answers", "published": 47, "table": "hypothesis_tests"}
            | {"column": "n_answers", "summary": "sum"}
        ],
    }
    for name, rows in tables.items():
        pl.DataFrame(rows).write_csv(directory / name)
    rationales = (
        {"question_id": f"test-0{index}", "style": style, "text": f"A {style} reason. So the answer is B."}
        for index, style in product(range(1, 5), ["persona", "generic"])
    )
    write_jsonl(directory / "rationales.jsonl", rationales)
    (directory / "study.yaml").write_text(IMPORTED_STUDY.replace("URL", repr(url)))


def run_command(*arguments):
    subprocess.run([sys.executable, "-m", "personascope", *arguments], check=True)


def add_filled_sheet(directory):
    run_command("run", directory, "--select", "blind_sheet")
    sheet = personascope.load("blind_sheet", directory).head(12)
    scores = {
        name: pl.Series([draw_score(item, name) for item in sheet["item"]]) for name in sheet.columns[3:]
    }
    sheet.with_columns(**scores).write_csv(directory / "sheet.csv")
    file = directory / "study.yaml"
    file.write_text(file.read_text().replace("  analysis:", "  sheets: {rater: sheet.csv}\n  analysis:"))


def save_expected_tables(directory, output_directory):
    for name in {path.parents[1].name for path in directory.glob("results/cells/*/*/table.parquet")}:
        personascope.load(name, directory).write_parquet(output_directory / f"{name}.parquet", mkdir=True)


def write_fixture(root):
    write_models(root)
    with FakeEndpoint(build_writer_response, port=PORT) as server:
        write_generated_study(root / "generated", server.url)
        write_imported_study(root / "imported", server.url)
        add_filled_sheet(root / "imported")
        for name in ("generated", "imported"):
            run_command("run", root / name)
            save_expected_tables(root / name, root / "expected" / name)
    run_command("export", root / "bundle", root / "imported")
    probe = personascope.load_probe("tiny", 0, root / "generated")
    probe.save(root / "probe.safetensors")
    scores = probe.score(TRANSCRIPTS).to_dicts()
    (root / "expected" / "probe.json").write_text(json.dumps({"transcripts": TRANSCRIPTS, "scores": scores}))
    # Dagster's history records absolute paths, and a run rebuilds it. The others are copies of cells.
    for pattern in ("*/results/dagster", "*/results/report", "*/results/figures", "bundle/exported"):
        for directory in root.glob(pattern):
            shutil.rmtree(directory)


if __name__ == "__main__":
    warnings.simplefilter("ignore", personascope.CaveatWarning)
    with TemporaryDirectory() as temporary_directory:
        write_fixture(Path(temporary_directory))
        archive_name = str(Path(__file__).with_name(sys.argv[1]))
        shutil.make_archive(archive_name, "xztar", temporary_directory)
