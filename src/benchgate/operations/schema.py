"""The JSON Schema of a spec as people write it: shorthands and loose spellings included."""

import ast
import inspect
from itertools import pairwise
from typing import cast

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from benchgate import workloads
from benchgate.operations.specs import model_of
from benchgate.spec import fields
from benchgate.util.files import Json
from benchgate.util.money import parse_dollars
from benchgate.util.userfiles import as_text

_SCALAR = {"type": ["string", "number"]}


def _docstrings(model: type) -> dict[str, str]:
    """Read the docstring of each field.

    Pydantic can collect these too, but would do so whenever a spec is read.
    """
    result = {}
    for base in (base for base in reversed(model.__mro__) if issubclass(base, fields.Section)):
        for pair in pairwise(cast(ast.ClassDef, ast.parse(inspect.getsource(base)).body[0]).body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    result[name] = inspect.cleandoc(text)
    return result


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        strict, function = super().function_before_schema(schema), schema["function"]["function"]
        if function is fields.listed:
            return {"anyOf": [strict, strict["items"]]}
        if function is as_text and strict.get("type") == "string":
            return strict | _SCALAR
        if function in (parse_dollars, fields.as_command):
            return {"anyOf": [strict, _SCALAR]}
        if function is fields.as_word and ("enum" in strict or "const" in strict):
            return {"anyOf": [strict, {"type": "string", "pattern": r"[A-Z_\s]|^any$"}]}
        if function.__module__.endswith(".spec"):  # a workload's own shorthand, which `plan` will check
            return {"anyOf": [strict, {"type": ["string", "boolean", "array"]}]}
        return strict

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        written, model = super().model_schema(schema), schema["cls"]
        described = _docstrings(model)
        for name, field in model.model_fields.items():
            if field.exclude:
                del written["properties"][name]
            elif name in described:
                written["properties"][field.alias or name]["description"] = described[name]
        if any("shorthand" in vars(base) for base in model.__mro__ if base is not fields.Section):
            written["type"] = ["object", "string", "number", "array"]
        return written

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def of(names: list[str] | None = None) -> Json:
    """Make one schema for these workloads, chosen by the spec's `workload` key."""
    models = {name: model_of(name) for name in names or workloads.TABLE}
    roots, shared = models_json_schema(
        [(model, "validation") for model in models.values()], schema_generator=_AsWritten
    )
    return {
        "$schema": _AsWritten.schema_dialect,
        "title": "A benchgate spec",
        "type": "object",
        "properties": {"workload": {"enum": list(models)}},
        "allOf": [
            {
                "if": {
                    "properties": {"workload": {"const": name}},
                    "required": (["workload"] if name != workloads.DEFAULT else []),
                },
                "then": roots[model, "validation"],
            }
            for name, model in models.items()
        ],
        **shared,
    }
