"""Inputs and settings are checked against the asset function's parameters when a cell is declared."""

import polars as pl
import pytest

from personascope import AssetInput, UserError, asset


@asset
def facts(): ...


@asset
def labels(): ...


@asset(deps=["labels"])
def summary(context, facts: pl.DataFrame, notes: AssetInput | None, *, penalty: float, seed: int = 0): ...


@asset
def misspelled(fatcs): ...


@asset
def untyped_settings(**settings): ...


@asset
def positional_setting(penalty: float): ...


FACTS, LABELS = facts.cell(), labels.cell()


def test_optional_inputs_deps_and_renamed_inputs_are_accepted():
    assert summary.cell(FACTS, LABELS, penalty=1).inputs == (FACTS, LABELS)
    assert summary.cell(LABELS, ins={"facts": "labels"}, penalty=1, seed=2).ins == {"facts": "labels"}


@pytest.mark.parametrize(
    ("declare_cell", "message"),
    [
        (lambda: misspelled.cell(FACTS), r"misspelled .* input parameter 'fatcs'.* Did you mean 'facts'"),
        (lambda: summary.cell(penalty=1), r"summary .* its cell has no input 'facts'"),
        (lambda: facts.cell(LABELS), r"facts .* no parameter for its cell's input 'labels'"),
        (
            lambda: summary.cell(FACTS, ins={"note": "facts"}),
            r"no input parameter 'note'. Did you mean 'notes'",
        ),
        (lambda: summary.cell(FACTS), r"summary .* parameter 'penalty', but its cell has no such setting"),
        (lambda: summary.cell(FACTS, penalty=1, sead=1), r"setting 'sead'. Did you mean 'seed'"),
        (untyped_settings.cell, r"untyped_settings .* has \*\*settings"),
        (positional_setting.cell, r"'penalty', which must be a polars DataFrame.* Settings go after"),
    ],
)
def test_mismatch_names_the_function_and_the_parameter(declare_cell, message):
    with pytest.raises(UserError, match=message):
        declare_cell()
