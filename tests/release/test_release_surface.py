"""A program written against release 0.1 keeps working: adding passes, and removing fails."""

import json
import re
from pathlib import Path

import pytest
from helpers.llm_server import LlmServer
from release import surface, tour

import memora_cli

RELEASED = json.loads((Path(__file__).parent / "0.1" / "surface.json").read_text("utf-8"))


def test_every_export_remains():
    assert (
        surface.lost(RELEASED["exports"], {name: getattr(memora_cli, name) for name in memora_cli.__all__})
        == []
    )


def test_every_command_and_flag_remains():
    assert surface.lost(RELEASED["commands"], surface.commands()) == []


def test_every_setting_remains():
    assert surface.lost(RELEASED["settings"], surface.settings()) == []


def test_every_mcp_tool_and_parameter_remains(no_embedder):
    assert surface.lost(RELEASED["mcp"], surface.mcp_tools()) == []


def test_every_method_parameter_and_attribute_remains_and_tuples_keep_their_length():
    losses = []
    for path, released in RELEASED["python"].items():
        present = [surface.describe(owner) for owner in surface.classes_at(path)]
        losses += min((surface.lost(released, one, path) for one in present), key=len, default=[path])
    assert losses == []


def test_every_json_key_remains(cli):
    with LlmServer() as llm:
        printed = tour.fill(cli) | tour.run(cli, tour.REPORT, llm.url) | tour.run(cli, tour.EMPTY)
    losses = surface.lost(RELEASED["json"], {step: surface.shape(value) for step, value in printed.items()})
    # A null or an empty list says nothing of the keys that it would hold. The keys of a proposal's `changes`
    # are whichever fields it changes, and a score has the part `base` only when it has no other.
    assert [
        loss for loss in losses if not re.search("became None$|/proposals/../changes/|/parts/base$", loss)
    ] == []


@pytest.mark.parametrize(
    ("present", "is_loss"),
    [
        ({"a": {"at most": 1, "b": 0, "c": 1}, "z": None}, False),
        ({"a": {"at most": 1}}, True),
        ({"a": {"at most": 1, "b": 1}}, True),
        ({"a": {"at most": 2, "b": 0}}, True),
    ],
)
def test_the_comparison_allows_additions_and_nothing_else(present, is_loss):
    assert bool(surface.lost({"a": {"at most": 1, "b": 0}}, present)) is is_loss
