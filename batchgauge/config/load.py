"""Parse and validate a config, with errors that name the key."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from batchgauge.config import coerce
from batchgauge.config.schema import (
    Baseline,
    Config,
    ExportOptions,
    FixesOptions,
    GateOptions,
    InputSpec,
    QualityOptions,
    Section,
    ServingOptions,
)
from batchgauge.config.yaml_reader import Bare, Guard, Place, load_document
from batchgauge.errors import InputError
from batchgauge.limits import DEFAULT_LIMITS, Limits
from batchgauge.quoting import listed, nearest, quoted

SECTIONS: dict[str, type[Section]] = {
    "": Config,
    "inputs": InputSpec,
    "export": ExportOptions,
    "baseline": Baseline,
    "gate": GateOptions,
    "fixes": FixesOptions,
    "quality": QualityOptions,
    "serving": ServingOptions,
}
_OTHER_NAMES = {"device": "target_device", "precision": "dtype", "tags": "labels", "min": "low"}
_OTHER_NAMES |= {"max": "high", "type": "dtype", "iterations": "repeat", "batch": "batch_sizes"}
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# YAML 1.1 reads these as booleans or numbers, and YAML 1.2 as text or as other numbers.
_TWO_READINGS = re.compile(
    r"yes|no|on|off|[-+]?(0[0-9_]+|0[xob][0-9a-f_]+|[0-9]+(:[0-5]?[0-9])+|\.?(inf|infinity|nan))",
    re.IGNORECASE,
)
_MOST_PROBLEMS = 5


def parse_config(data: bytes | str | Mapping[str, Any], limits: Limits = DEFAULT_LIMITS) -> Config:
    """Validate JSON or YAML text, or a mapping. Raises `InputError` or `LimitError`."""
    try:
        return Config.model_validate(read_config(data, limits))
    except ValidationError as error:
        problems = error.errors(include_url=False)
        sentences = dict.fromkeys(_explain(problem) for problem in problems[:_MOST_PROBLEMS])
        more = " There are more problems." if len(problems) > _MOST_PROBLEMS else ""
        raise InputError("invalid_config", " ".join(sentences) + more) from None


def read_config(
    data: bytes | str | Mapping[str, Any], limits: Limits = DEFAULT_LIMITS
) -> dict[str, Any]:
    """The given keys as data that JSON can carry unchanged, not yet checked against the schema."""
    document = load_document(data, limits) if isinstance(data, bytes | str) else data
    if document is None:
        return {}
    if not isinstance(document, Mapping):
        is_path = isinstance(document, str) and document.endswith((".json", ".yaml", ".yml"))
        raise InputError(
            "invalid_config",
            f"The config must be a mapping of keys to values, not {coerce.kind_of(document)}.",
            "Send the file's content, not its name: with curl, put @ before the name."
            if is_path
            else "For example: `batch_sizes: [1, 2, 4]`.",
        )
    config: dict[str, Any] = Guard(limits).copy(document, _scalar)
    return config


def _scalar(value: Any, place: Place) -> Any:
    is_literal = place[:1] == ("inputs",) and "value" in place[1:3]
    try:
        if isinstance(value, str) and _UNSTORABLE.search(value):
            raise ValueError(f"{quoted(value)} holds a NUL or half of a surrogate pair")
        if isinstance(value, Bare):
            value = _literal(value) if is_literal else _setting(value, place)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, numbers.Integral):
            return coerce.number(int(value))
        if isinstance(value, numbers.Real):
            return coerce.number(float(value))
        if is_literal and not isinstance(value, str):
            raise ValueError(f"a {type(value).__name__} is not a literal: send it in `samples`")
    except ValueError as error:
        raise _refusal(place, str(error)) from None
    # Objects such as torch.float16 or a Path are read as their text.
    return str(value)


def _setting(written: Bare, place: Place) -> Any:
    """An unquoted value stays text for its field's validator. Only null is read here."""
    is_text = len(place) == 2 and place[0] == "labels"
    if is_text or (place == ("export", "optimization") and written == "None"):
        return str(written)
    return None if written in coerce.NULLS else str(written)


def _literal(written: Bare) -> Any:
    if _TWO_READINGS.fullmatch(written):
        raise ValueError(
            f"{quoted(written)} is ambiguous: quote it if it is text, "
            "or write true, false or a finite decimal number"
        )
    return coerce.scalar(written)


def _refusal(place: Place, problem: str) -> InputError:
    return InputError("invalid_config", _sentence(place, problem))


def _sentence(place: Place, problem: str) -> str:
    return f"In {quoted(_path(place)) if place else 'the config'}, {problem}."


def _path(place: Place) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
    return "".join(parts).removeprefix(".").removesuffix(".[key]")


def _explain(problem: ErrorDetails) -> str:
    place, kind, given = problem["loc"], problem["type"], problem["input"]
    if kind == "extra_forbidden":
        return _unknown_key(place)
    if kind == "value_error":
        return _sentence(place, str(problem["ctx"]["error"]))
    if kind in ("model_type", "dict_type", "list_type"):
        section = SECTIONS.get(str(place[0]))
        wanted = "a list of mappings" if kind == "list_type" else "a mapping"
        keys = f" (keys: {listed(section.model_fields)})" if section else ""
        return _sentence(place, f"it must be {wanted}{keys}, not {coerce.kind_of(given)}")
    if kind.startswith("bool_"):
        return _sentence(place, f"it must be true or false, not {coerce.kind_of(given)}")
    rule = re.sub(r"^\w+ should", "it must", problem["msg"]).replace(" after validation", "")
    is_bound = kind.startswith(("greater_", "less_"))
    return _sentence(place, f"{rule}, not {quoted(given)}" if is_bound else rule)


def _unknown_key(place: Place) -> str:
    key = str(place[-1])
    here = SECTIONS[str(place[0]) if len(place) > 1 else ""].model_fields
    elsewhere = {
        name: f"under `{section}`" if section else "at the top level"
        for section, model in SECTIONS.items()
        for name in model.model_fields
    }
    near = _OTHER_NAMES.get(key.lower())
    if near not in here:
        near = None if key in elsewhere else nearest(key, here)
    if len(place) == 1 and key in ("branch", "commit"):
        advice = f"To label this job, write `labels: {{{key}: ...}}`."
    elif near:
        advice = f"Did you mean `{near}`?"
    elif far := nearest(key, elsewhere):
        advice = f"`{far}` belongs {elsewhere[far]}."
    else:
        advice = f"The nearest known key is `{nearest(key, here, cutoff=0)}`."
    return f"Unknown key {quoted(_path(place))}. {advice}"
