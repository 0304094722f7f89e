"""Between a config and the form that shows it as controls, with a box for the other keys."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from batchgauge.config.load import parse_config, read_config
from batchgauge.config.runners import RUNNERS, plain_runner
from batchgauge.config.schema import Config
from batchgauge.errors import InputError
from batchgauge.job import JobError
from batchgauge.limits import Limits
from batchgauge_api.problems import Problem, errors_in_part

CONTROLS = (
    *("name", "labels.branch", "labels.commit", "target_device", "batch_sizes"),
    *("baseline.branch", "gate.max_slowdown_percent", "try_fixes", "quality.min"),
    *("serving.max_p99_latency_ms", "serving.request_rate"),
)
"""Each control is named after the key that it sets."""

_NEEDS = {
    "baseline.branch": ("name", "Give the name that the branch's jobs have."),
    "serving.request_rate": ("serving.max_p99_latency_ms", "A serving plan needs this limit."),
}
_ABOUT_A_KEY = re.compile(r"In `([\w.]+)(?:\[\d+\])?`, (.)")


@dataclass(frozen=True)
class Filled:
    """What the form shows."""

    controls: dict[str, str] = field(default_factory=dict)
    box: str = ""


def to_config(filled: Filled, limits: Limits) -> dict[str, Any]:
    """The checked config. A refusal's `part` is the control at fault, or `config` for the box."""
    with errors_in_part("config"):
        config = read_config(filled.box, limits)
    given = {key: text.strip() for key, text in filled.controls.items() if key in CONTROLS}
    given = {key: text for key, text in given.items() if text}
    for key, text in given.items():
        section, name = _section_of(config, key)
        if section.get(name) is not None:
            raise _refusal(key, f"The config below sets this too, as `{key}`. Keep one of them.")
        section[name] = text
    for key, (needed, message) in _NEEDS.items():
        if key in given and _take(config, needed, remove=False) is None:
            raise _refusal(needed, message)
    try:
        checked = parse_config(config, limits)
    except InputError as error:
        about = _ABOUT_A_KEY.match(error.message)
        if about and about[1] in given:
            raise _refusal(about[1], about[2].upper() + error.message[about.end() :]) from None
        with errors_in_part("config"):
            raise
    return checked.model_dump(mode="json", exclude_unset=True)


def from_config(stored: Config, suggested: Mapping[str, Any]) -> Filled:
    """A resolved config as its author might have written it, so that it can be edited."""
    config = stored.model_dump(mode="json", exclude_defaults=True)
    whole = stored.model_dump(mode="json")
    if stored.inputs:  # There, a null differs from leaving the key out.
        config["inputs"] = whole["inputs"]
    # These followed from other keys, and would contradict a change to those.
    runners = [RUNNERS[name] for name in stored.runners or ()]
    plain = all(runner == plain_runner(runner.format, runner.device) for runner in runners)
    config.pop("runners" if plain else "target_formats", None)
    if "window_size" not in config and config.pop("max_window_ms", None) != 400:
        config["max_window_ms"] = stored.max_window_ms
    if _take(config, "gate.require_baseline"):
        config.setdefault("gate", {})["max_slowdown_percent"] = stored.gate.max_slowdown_percent
    if config.get("fixes"):
        config["try_fixes"] = stored.try_fixes
    config |= suggested
    values = {key: _take(config, key) for key in CONTROLS}
    if values["try_fixes"] is False:  # An empty checkbox says nothing.
        config["try_fixes"] = values["try_fixes"] = False
    rest = {key: value for key, value in config.items() if value != {}}
    return Filled(
        {key: _text(value) for key, value in values.items() if value not in (None, "")},
        _as_yaml(rest) if rest else "",
    )


def suggestion(error: JobError | None, limits: Limits) -> dict[str, Any]:
    """The config to paste that a failed job's hint ends in, if it has one."""
    text = (error.hint or "").partition("\n")[2] if error else ""
    with suppress(InputError):
        return parse_config(text, limits).model_dump(mode="json", exclude_unset=True)
    return {}


def _as_yaml(config: Mapping[str, Any]) -> str:
    """Short lists and mappings stay on one line, but each top-level key gets its own."""
    style = None if any(isinstance(value, dict | list) for value in config.values()) else False
    return yaml.safe_dump(
        dict(config), sort_keys=False, allow_unicode=True, default_flow_style=style
    )


def _section_of(config: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    outer, _, name = key.rpartition(".")
    if not outer:
        return config, name
    if config.get(outer) is None:
        config[outer] = {}
    if not isinstance(config[outer], dict):
        raise _refusal("config", f"In `{outer}`, it must be a mapping.")
    return config[outer], name


def _take(config: dict[str, Any], key: str, *, remove: bool = True) -> Any:
    outer, _, name = key.rpartition(".")
    section = (config.get(outer) or {}) if outer else config
    if not isinstance(section, dict):
        return None
    return section.pop(name, None) if remove else section.get(name)


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, bool):
        return "true" if value else ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _refusal(part: str, message: str) -> Problem:
    problem = Problem(422, "invalid_config", message)
    problem.part = part
    return problem
