"""Lists every name that a user's program or data may depend on, one on each line."""

import ast
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import typer
from pydantic import BaseModel

import batchgauge
import batchgauge_profiling
from batchgauge.audit import Audit
from batchgauge.config.schema import Config
from batchgauge.job import JobPage, WorkerList
from batchgauge.report import Report
from batchgauge.results import ProfilingResults
from batchgauge_api.app import create_app
from batchgauge_cli.main import app
from batchgauge_store.db.tables import metadata
from batchgauge_store.settings import Settings
from batchgauge_worker.settings import WorkerSettings
from harness.service import ROOT

_SOURCES = ("batchgauge", "api", "cli", "migrations", "profiling", "store", "worker")
_RECORDS = (Audit, JobPage, ProfilingResults, Report, WorkerList)


def surface() -> set[str]:
    config = Config.model_json_schema()
    settings = Settings.model_fields | WorkerSettings.model_fields
    child = importlib.import_module(WorkerSettings.model_fields["child_module"].default)
    return {
        *_routes(),
        *_keys("config ", config, config["$defs"]),
        *_commands("batchgauge", typer.main.get_command(app)),
        *(f"setting BATCHGAUGE_{name.upper()}" for name in settings),
        *(f"column {column}" for table in metadata.tables.values() for column in table.columns),
        *_python_names(batchgauge),
        *_python_names(batchgauge_profiling),
        *(line for record in _RECORDS for line in _pickled_classes(record)),
        f"child {child.__name__}",
    }


def error_codes() -> set[str]:
    """The codes that errors, problems and warnings are made with."""
    codes = set()
    for call in _nodes(ast.Call):
        given = [keyword.value for keyword in call.keywords if keyword.arg == "code"]
        if re.search(
            "Error$|Impostor|WrongFile|(?i:problem)|[.]warn$|__init__$", ast.unparse(call.func)
        ):
            given += call.args[:3]
        codes |= {
            n.value
            for each in given
            for n in ast.walk(each)
            if isinstance(n, ast.Constant)
            and isinstance(each, ast.Constant | ast.IfExp)
            and isinstance(n.value, str)
        }
    documented = set(
        re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text().partition("## Errors")[2])
    )
    codes = (codes | documented) & string_literals() - {"code", "detail", "hint", "message", "part"}
    return {code for code in codes if re.fullmatch("[a-z][a-z0-9_]+", code)}


def string_literals() -> set[str]:
    return {node.value for node in _nodes(ast.Constant) if isinstance(node.value, str)}


def _nodes(kind: type) -> Iterator:
    for path in (path for source in _SOURCES for path in (ROOT / source).rglob("*.py")):
        yield from (n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, kind))


def _routes() -> Iterator[str]:
    described = create_app(Settings(data_dir=Path("unused"))).openapi()
    schemas = described["components"]["schemas"]
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield f"route {route}"
            for parameter in operation.get("parameters", []):
                name = f"parameter {route} {parameter['name']}"
                yield from (name, *_keys(name, parameter["schema"], schemas))
            for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                yield from _keys(f"request {route} {media_type} ", body["schema"], schemas)
            for status, response in operation["responses"].items():
                prefix = f"answer {route} {status} " if status[0] == "2" else "problem "
                for media_type, body in response.get("content", {}).items():
                    yield prefix + media_type
                    yield from _keys(prefix, body["schema"], schemas)


def _keys(path: str, schema: dict, schemas: dict) -> Iterator[str]:
    """Each key below a JSON schema, and each value of an enumeration as `key = value`."""
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    yield from (f"{path} = {value}" for value in schema.get("enum", []))
    for option in schema.get("anyOf", []):
        yield from _keys(path, option, schemas)
    for key, inner in schema.get("properties", {}).items():
        yield from (f"{path}.{key}", *_keys(f"{path}.{key}", inner, schemas))
    for inner in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from _keys(f"{path}[]", inner, schemas)


def _commands(name: str, command) -> Iterator[str]:
    yield f"command {name}"
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"flag {name} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def _python_names(package) -> Iterator[str]:
    for name in package.__all__:
        value, path = getattr(package, name), f"{package.__name__}.{name}"
        yield from _signature(path, value)
        if inspect.isclass(value):
            yield from (
                f"base {path} {base.__name__}"
                for base in value.__mro__
                if issubclass(base, Exception)
            )
            for owner in (c for c in value.__mro__ if c.__module__.startswith("batchgauge")):
                for member, inner in vars(owner).items():
                    if not member.startswith(("_", "model_")):
                        yield from _signature(f"{path}.{member}", inner)
            if not issubclass(value, BaseModel) and package is batchgauge:
                yield f"import {value.__module__}:{name}"


def _signature(path: str, value) -> Iterator[str]:
    yield f"name {path}"
    if inspect.isfunction(value) or inspect.isclass(value):
        for position, parameter in enumerate(inspect.signature(value).parameters.values()):
            by_position = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            place = f" at {position}" if by_position else ""
            optional = "" if parameter.default is parameter.empty else ", optional"
            yield f"argument {path}({parameter.name}{place}{optional})"


def _pickled_classes(annotation) -> Iterator[str]:
    """A pickle names the module of each class in it."""
    if inspect.isclass(annotation) and BaseModel in getattr(annotation, "__mro__", ()):
        yield f"import {annotation.__module__}:{annotation.__name__}"
        inner = [field.annotation for field in annotation.model_fields.values()]
    else:
        inner = getattr(annotation, "__args__", ())
    for each in inner:
        yield from _pickled_classes(each)
