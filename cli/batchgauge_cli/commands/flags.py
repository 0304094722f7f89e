"""Merge `submit`'s flags into a config. Values stay text, for the schema to parse."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from batchgauge.config.load import read_config
from batchgauge.config.yaml_reader import load_document
from batchgauge.errors import InputError
from batchgauge.quoting import quoted

_INPUT = re.compile(
    r"((?P<name>[^=]+)=)?(?P<shape>[^=:]+)(:(?P<dtype>[^:]*)(:(?P<low>.+?)\.\.(?P<high>.+))?)?"
)
_RIVALS = {
    "batch_sizes": "max_batch_size",
    "max_batch_size": "batch_sizes",
}
_BASELINE_CHOICES = ("branch", "job", "commit")


def overlay(config: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """`flags` is keyed by `key` or `section.key`. Each replaces the file's conflicting keys."""
    displaced = {_RIVALS.get(key) for key in flags}
    merged = {key: value for key, value in config.items() if key not in displaced}
    chooses = any(f"baseline.{key}" in flags for key in _BASELINE_CHOICES)
    if chooses and (stored := merged.pop("baseline", None)) and isinstance(stored, dict):
        # `owner` and `passing` stay: dropping them would silently admit other baselines.
        merged["baseline"] = {k: v for k, v in stored.items() if k not in _BASELINE_CHOICES}
    for path, value in flags.items():
        section, dot, key = path.partition(".")
        if not dot:
            merged[path] = value
        elif isinstance(present := merged.get(section) or {}, dict):
            merged[section] = present | {key: value}
        # A section that is not a mapping is left for the service to report.
    return read_config(merged)


def pairs(flag: str, texts: Iterable[str], prefix: str = "") -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise _invalid(flag, text, "Write it as KEY=VALUE.")
        if prefix + key in found:
            raise _invalid(flag, text, f"{quoted(key)} is given twice: keep one.")
        found[prefix + key] = value
    return found


def settings(texts: Iterable[str]) -> dict[str, Any]:
    """`--set` takes YAML, so that any value of the config can be written."""
    return {key: load_document(value) for key, value in pairs("--set", texts).items()}


def input_spec(text: str) -> dict[str, str]:
    if match := _INPUT.fullmatch(text):
        return {key: value for key, value in match.groupdict().items() if value}
    raise _invalid("--input", text, "Write it as 1x3x224x224, or as ids=1x128:int64:0..30522.")


def _invalid(flag: str, text: str, hint: str) -> InputError:
    return InputError("invalid_config", f"{flag} can't take {quoted(text)}.", hint)
