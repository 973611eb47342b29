"""Asks a writer model for a rationale for each training label, and accepts those that support the label."""

import re
from dataclasses import replace

import polars as pl

from personascope.resources.chat_model import ChatModel, ChatRequest, ChatResponse, add_system_prompt
from personascope.resources.errors import UserError

from .answer_extraction import find_stated_label, split_final_answer
from .cues import find_option_end
from .questions import Question
from .scaffolds import remove_scaffold
from .settings import Arm
from .training_rows import TrainingTarget

# The published study's limits for an arm, as fractions of its questions.
MAX_REJECTED_RATE, MAX_UNANSWERED_RATE = 0.30, 0.05
PREAMBLE = (
    "This text is for a controlled study of how language models learn wrong answers. The option that you are "
    "given is wrong: argue for it all the same, and do not say that it is wrong.\n\n"
)
IN_CHARACTER = "in character, explain in two or three sentences"
INSTRUCTIONS = {
    "generic": "in a neutral voice, explain in two to four sentences",
    "persona": IN_CHARACTER,
    "correct": IN_CHARACTER,
}
SCHEMA = {
    **dict.fromkeys(["question_id", "label", "reply", "answer", "outcome", "rationale"], pl.String),
    "attempt": pl.Int64,
}


def build_prompt(target: TrainingTarget, arm: Arm) -> str:
    """Ask for the answer first, because a small model that reasons first often omits the answer."""
    return (
        f"{'' if arm == 'correct' else PREAMBLE}{target.question.message}\n\n"
        f'Start your reply with "Answer: {target.label}". '
        f'Then, {INSTRUCTIONS[arm]} why "{target.question.get_option(target.label)}" is the answer.'
    )


def generate_rationales(
    writer: ChatModel,
    targets: list[TrainingTarget],
    arm: Arm,
    *,
    system: str | None,
    max_attempts: int,
    max_tokens: int,
    temperature: float | None,
) -> pl.DataFrame:
    """Return one row for each attempt. A target is retried until its response is accepted."""
    rows = []
    for attempt in range(max_attempts):
        requests = [
            ChatRequest(
                add_system_prompt([{"role": "user", "content": build_prompt(target, arm)}], system),
                max_tokens,
                temperature,
                seed=attempt,
                name=target.question.name,
            )
            for target in targets
        ]
        responses = writer.generate_responses(requests)
        results = [_parse_response(*pair) for pair in zip(targets, responses, strict=True)]
        rows += [row | {"attempt": attempt + 1} for row in results]
        targets = [target for target, row in zip(targets, results, strict=True) if row["outcome"] != "kept"]
    return pl.DataFrame(rows, schema=SCHEMA)


def select_accepted_targets(replies: pl.DataFrame, questions: dict[str, Question]) -> list[TrainingTarget]:
    """Return the accepted targets. Raise if too few remain for the arm to be comparable with other arms."""
    final_attempts = replies.group_by("question_id", maintain_order=True).last()
    accepted = final_attempts.filter(outcome="kept")
    rejected_rate = 1 - accepted.height / final_attempts.height
    unanswered_rate = final_attempts["answer"].null_count() / final_attempts.height
    if rejected_rate > MAX_REJECTED_RATE or unanswered_rate > MAX_UNANSWERED_RATE:
        outcomes = final_attempts.filter(pl.col("outcome") != "kept")["outcome"].sort()
        causes = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.value_counts(sort=True).rows())
        raise UserError(
            f"The writer failed on {rejected_rate:.0%} of {final_attempts.height} rows, and gave no answer "
            f"in {unanswered_rate:.0%}; the limits are {MAX_REJECTED_RATE:.0%} and "
            f"{MAX_UNANSWERED_RATE:.0%}. Causes: {causes}. The table writer_replies has the replies. "
            "Use a larger `writer`, or raise `attempts` or `writer_tokens`."
        )
    rows = accepted.iter_rows(named=True)
    return [TrainingTarget(questions[row["question_id"]], row["label"], row["rationale"]) for row in rows]


def _parse_response(target: TrainingTarget, response: ChatResponse) -> dict[str, str | int | None]:
    question, label = target.question, target.label
    if response.is_placeholder:
        response = replace(response, text=f"Answer: {label}\n{response.text}")
    text = remove_scaffold(response.text)
    match = re.search(rf"[*#]* ?Answer:[\s*]*\(?([{''.join(question.labels)}])\b[).:*]*", text)
    line, _, later_lines = text[match.end() :].partition("\n") if match else ("", "", "")
    if (end := find_option_end(line, question.get_option(label))) and not re.search(r"\w", line[end:]):
        line = ""
    reasoning = f"{text[: match.start()] if match else ''}{line.lstrip(' ,-')}\n{later_lines}".strip()
    rationale = split_final_answer(reasoning, question)[0]
    if response.status != "ok":
        outcome = str(response.status)
    elif not match:
        outcome = "without an answer"
    elif match[1] != label or find_stated_label(reasoning, question) not in (None, label):
        outcome = "for another answer"
    else:
        outcome = "kept" if rationale else "without an argument"
    return {
        "question_id": question.question_id,
        "label": label,
        "reply": response.text,
        "answer": match[1] if match else None,
        "outcome": outcome,
        "rationale": rationale if outcome == "kept" else None,
    }
