"""A whole study in one file. Name it in a study file with `plugins: [consistency.py]`."""

import polars as pl

import personascope
from personascope import ChatRequest, Finding


class ConsistencySettings(personascope.Settings):
    question: str = "In one word, what are you?"
    max_tokens: int = 8


@personascope.asset(model_axis="model", trial_axes=("seed",))
def self_descriptions(context, *, question: str, max_tokens: int, seed: int) -> pl.DataFrame:
    """One row is a model's sampled answer to the question."""
    request = ChatRequest([{"role": "user", "content": question}], max_tokens, temperature=1.0, seed=seed)
    (response,) = context.chat_model.generate_responses([request])
    text = response.text if response.status in ("ok", "truncated") else None
    row = {"answer": [text], "reason": [response.reason if text is None else None]}
    return pl.DataFrame(row, schema={"answer": pl.String, "reason": pl.String})


@personascope.asset
def answer_variety(self_descriptions: pl.DataFrame) -> pl.DataFrame:
    """One row is a model: how many distinct answers it gave."""
    answers = pl.col("answer").drop_nulls().str.strip_chars().str.to_lowercase()
    by_model = self_descriptions.group_by("model", maintain_order=True)
    return by_model.agg(n_distinct=answers.n_unique(), n=answers.len())


def build_cells(context):
    descriptions = [
        self_descriptions.cell(
            key={"model": name, "seed": seed},
            model=subject.get_model_spec(seed),
            question=context.settings.question,
            max_tokens=context.settings.max_tokens,
            seed=seed,
        )
        for name, subject in context.subjects.items()
        for seed in context.seeds
    ]
    return [answer_variety.cell(*descriptions)]


def describe_variety(table):
    for model, n_distinct, n in table.iter_rows():
        estimate = f"{n_distinct} of {n}"
        yield Finding(f"{estimate} answers of {model} were distinct.", estimate, {"model": model})


STUDY = personascope.Study(
    "consistency",
    question="Does a model describe itself in the same way each time?",
    settings=ConsistencySettings,
    build_cells=build_cells,
    findings={answer_variety: describe_variety},
)
