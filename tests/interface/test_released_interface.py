"""The released names, signatures, options, JSON keys and seeded spikes stay as they are. Additions are allowed."""

import json

import pytest

from tests.interface import snapshot

RELEASED = json.loads(snapshot.SNAPSHOT_PATH.read_text(encoding="utf-8"))
REFITTED_DEFAULTS = {
    "decision": {"cycle_ms=161", "gain=8.6", "lead=2", "non_decision_ms=147"},
    "dual-task": {
        "first_lead=1",
        "second_lead=1",
        "cycle_ms=128",
        "first_evidence=2.6",
        "non_decision_ms=206",
        "retrieval=0.33",
        "second_evidence=2.05",
    },
    "free-recall": {
        "facilitation=0.37",
        "persistence=0.25",
        "reinstatement=0.4",
        "stopping=0.18",
        "temperature=0.5",
        "word_strength=13.2",
    },
    "transitive-inference": {
        "cycle_ms=175",
        "evidence=3",
        "learning_rate=0.34",
        "non_decision_ms=254",
        "pair_evidence=0.26",
    },
    "task-switching": {
        "carry_over=0.15",
        "cycle_ms=125",
        "lead=2",
        "cue=1.76",
        "evidence=2.08",
        "non_decision_ms=175",
        "write_back=0.0166",
    },
}
"""The released defaults that have changed, with an upgrade step in the changelog."""


def find_missing(released, current):
    differences = {name: set(entries) - set(current[name]) for name, entries in released.items()}
    return {name: entries for name, entries in differences.items() if entries}


def test_public_names_and_signatures_are_unchanged():
    current = snapshot.describe_api()
    assert RELEASED["api"].keys() - current.keys() == set()
    assert find_missing(RELEASED["api"], current) == {}
    for name, parameters in RELEASED["api"].items():
        positional = [parameter for parameter in parameters if not parameter.startswith("*")]
        assert current[name][: len(positional)] == positional, name
        assert all("=" in added or added.startswith("**") for added in set(current[name]) - set(parameters)), name


def test_options_and_settings_are_unchanged():
    assert find_missing(RELEASED["options"], snapshot.describe_options()) == {}
    settings = snapshot.describe_settings()
    assert find_missing(RELEASED["settings"], settings) == REFITTED_DEFAULTS
    for protocol, entries in REFITTED_DEFAULTS.items():
        assert {entry.partition("=")[0] for entry in entries} <= {
            entry.partition("=")[0] for entry in settings[protocol]
        }


def test_seed_gives_released_spikes():
    assert snapshot.compute_spike_digest() == RELEASED["spike_digest"]


@pytest.mark.slow
def test_json_keys_of_commands_are_unchanged():
    assert find_missing(RELEASED["command_keys"], snapshot.describe_command_keys()) == {}


@pytest.mark.slow
@pytest.mark.parametrize("protocol", RELEASED["protocol_keys"])
def test_summary_keys_of_protocols_are_unchanged(protocol):
    assert set(RELEASED["protocol_keys"][protocol]) <= set(snapshot.describe_protocol_keys(protocol))
