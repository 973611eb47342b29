"""Study directories for tests, and helpers that run commands on them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast
from typer.testing import CliRunner

from personascope import load
from personascope.cli.commands import app
from personascope.presets import get_default_data_path

ROOT = Path(__file__).parents[1]
SMALL_MODEL_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# As Qwen3 does, this puts an empty think block before the last reply, and has no generation markers.
THINKING = CHATML.replace(
    "{{ m.content }}",
    "{% if m.role == 'assistant' and loop.last %}<think>\n\n</think>\n\n{% endif %}{{ m.content }}",
)


def get_shared_data_path(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data file ../shared/data/{name} is not beside this checkout")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def build_tiny_tokenizer(*, sentencepiece=False, template=CHATML):
    """Train a byte-level BPE tokenizer, or one with SentencePiece's word markers. Both add a BOS token."""
    tokenizer = Tokenizer(models.BPE())
    if sentencepiece:
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        alphabet = [*map(chr, range(33, 127)), "\n"]
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    special_tokens = ["<s>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=special_tokens, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train([str(get_default_data_path("facts.csv"))], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="<|im_end|>", chat_template=template
    )


@dataclass
class CliResult:
    output: str
    exit_code: int

    @property
    def counts(self):
        """The counts (computed, reused, failed) from the last line."""
        match = re.fullmatch(r"computed (\d+), reused (\d+), failed (\d+)", self.output.splitlines()[-1])
        return tuple(map(int, match.groups()))

    def _sum_by_asset(self, pattern):
        totals = {}
        for asset, count in re.findall(rf"^(\w+): .*?{pattern}", self.output, re.MULTILINE):
            totals[asset] = totals.get(asset, 0) + int(count)
        return {asset: count for asset, count in totals.items() if count}

    @property
    def computed(self):
        return self._sum_by_asset(r"computed (\d+)")

    @property
    def calls(self):
        return self._sum_by_asset(r"(\d+) model calls")

    @property
    def loads(self):
        return sum(self._sum_by_asset(r"weights loaded (\d+)x").values())


@dataclass
class StudyDirectory:
    path: Path

    @property
    def file(self):
        return self.path / "study.yaml"

    def write(self, text):
        self.file.write_text(text)
        return self

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new, 1))

    def run_command(self, *arguments):
        result = CliRunner().invoke(app, [*arguments, str(self.file)], catch_exceptions=False)
        return CliResult(result.stdout, result.exit_code)

    def run(self, *options, fails=False):
        result = self.run_command("run", *options)
        assert result.exit_code == fails, result.output
        return result

    def load(self, table):
        return load(table, self.file)
