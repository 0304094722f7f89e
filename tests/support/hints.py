"""Take the config or the code out of a hint, as someone who follows it would."""

import re

import yaml


def pasted_config(hint):
    """The lines after the sentence, which are YAML."""
    return yaml.safe_load(hint.partition("\n")[2])


def snippets(hint, containing):
    return [code for code in re.findall(r"`([^`]+)`", hint) if containing in code]
