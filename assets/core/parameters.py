"""The parameters of an asset function: which are inputs and which are settings, and their validation."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from inspect import Parameter, signature
from types import NoneType
from typing import Any, get_args, get_type_hints

import polars as pl

from personascope.resources.errors import UserError, suggest_name

from .context import AssetInput, CellContext

CONTEXT = "context"


@dataclass(frozen=True)
class InputParameter:
    is_optional: bool
    is_lazy: bool


class Parameters:
    """The positional parameters are `context` and the inputs. The keyword-only parameters are the settings.

    A `*args` parameter receives an `AssetInput` for each input that no other parameter names.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        code = function.__code__
        self._label = (
            f"The asset function {function.__name__} ({code.co_filename}, line {code.co_firstlineno})"
        )
        self._has_context = self._is_variadic = False
        self._inputs: dict[str, InputParameter] = {}
        self._settings: dict[str, Parameter] = {}
        annotations = get_type_hints(function)
        for index, (name, parameter) in enumerate(signature(function).parameters.items()):
            if parameter.kind is Parameter.VAR_KEYWORD:
                raise UserError(f"{self._label} has **{name}. Give each setting a parameter of its own.")
            if parameter.kind is Parameter.VAR_POSITIONAL:
                self._is_variadic = True
            elif parameter.kind is Parameter.KEYWORD_ONLY:
                self._settings[name] = parameter
            elif (index, name) == (0, CONTEXT):
                self._has_context = True
            else:
                self._inputs[name] = self._parse_input(name, annotations.get(name, pl.DataFrame))

    def _parse_input(self, name: str, annotation: Any) -> InputParameter:
        types = set(get_args(annotation) or [annotation])
        if types - {NoneType} not in ({pl.DataFrame}, {AssetInput}):
            raise UserError(
                f"{self._label} has the input parameter '{name}', which must be a polars DataFrame or an "
                f"AssetInput. Settings go after `*`, and `{CONTEXT}` goes first."
            )
        return InputParameter(is_optional=NoneType in types, is_lazy=AssetInput in types)

    def validate_inputs(self, names: Collection[str], ins: Mapping[str, str], deps: Collection[str]) -> None:
        """Check that the upstream assets in `names` match the input parameters, after `ins` renames them."""
        if unknown := ins.keys() - self._inputs.keys():
            name = min(unknown)
            raise UserError(
                f"{self._label} has no input parameter '{name}'. {suggest_name(name, self._inputs)}"
            )
        expected = {ins.get(name, name): name for name in self._inputs}
        unused = [name for name in names if name not in expected and name not in deps]
        for asset_name, name in expected.items():
            if asset_name not in names and not self._inputs[name].is_optional:
                raise UserError(
                    f"{self._label} has the input parameter '{name}', but its cell has no input "
                    f"'{asset_name}'. {suggest_name(asset_name, unused or names)}"
                )
        if unused and not self._is_variadic:
            raise UserError(
                f"{self._label} has no parameter for its cell's input '{unused[0]}'. "
                f"{suggest_name(unused[0], self._inputs)} List an input that is never loaded in `deps`."
            )

    def validate_settings(self, names: Collection[str]) -> None:
        unknown = [name for name in names if name not in self._settings]
        for name, parameter in self._settings.items():
            if name not in names and parameter.default is Parameter.empty:
                hint = suggest_name(name, unknown) if unknown else f"Pass `{name}=` to `.cell()`."
                raise UserError(
                    f"{self._label} has the parameter '{name}', but its cell has no such setting. {hint}"
                )
        if unknown:
            raise UserError(
                f"{self._label} has no parameter for its cell's setting '{unknown[0]}'. "
                f"{suggest_name(unknown[0], self._settings)}"
            )

    def bind_inputs(self, context: CellContext, ins: Mapping[str, str]) -> list[Any]:
        """Return the positional arguments of the function."""
        remaining = dict(context.inputs)
        arguments: list[Any] = [context] if self._has_context else []
        for name, parameter in self._inputs.items():
            asset_input = context.inputs.get(asset_name := ins.get(name, name))
            remaining.pop(asset_name, None)
            arguments.append(asset_input if asset_input is None or parameter.is_lazy else asset_input.table)
        return [*arguments, *remaining.values()] if self._is_variadic else arguments
