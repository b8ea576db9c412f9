"""docs/reference.md is what scripts/reference makes of the code."""

import re
import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import pytest
from toy_runs import python

from ginrl.data.ranges import Count, Fraction, PositiveInt, Rate
from ginrl.encoders import VanillaAttention
from ginrl.experiments import config

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def reference():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/reference")))


def test_the_page_is_up_to_date(reference):
    # In a process of its own, where no other test has registered anything with gin.
    fresh = python("-c", f"import runpy; print(runpy.run_path({str(ROOT / 'scripts/reference')!r})['page'](), end='')")
    assert fresh.returncode == 0, fresh.stderr
    stale = reference.PAGE.read_text(encoding="utf-8") != fresh.stdout
    assert not stale, "docs/reference.md is stale. With .venv activated, run: scripts/reference"


@pytest.mark.parametrize(
    "annotation, words",
    [
        (Fraction, "number ≥ 0 and ≤ 1"),
        (Rate | None, "number > 0 and ≤ 1, or None"),
        (Literal["min", "mean"], "`'min'`, `'mean'`"),
        (Sequence[PositiveInt], "list of [integer ≥ 1]"),
        (tuple[Count, str], "(integer ≥ 0; string)"),
        (Callable[..., VanillaAttention], "`@FlashAttention`, `@VanillaAttention` or your own"),
    ],
)
def test_an_annotation_reads_as_plain_words(reference, annotation, words):
    assert reference.accepts(annotation) == words


def test_every_default_can_be_pasted_into_a_config(reference):
    tables = re.findall(r"^\| `(\w+)\.` \| accepts \|\n(.*?)$(?!\n\|)", reference.page(), re.DOTALL | re.MULTILINE)
    bindings = [f"{name}.{setting}" for name, rows in tables for setting in re.findall(r"`(\w+ = [^`]+)`", rows)]
    assert "Agent.gamma = 0.999" in bindings and len(config.load([], bindings).flat()) == len(bindings)
