"""Runs the tests that are marked `simulated` on the simulated card, in processes that have it."""

import os
import re
import sys

import pytest
import torch

from .. import simulated_card
from ..helpers import native

PARTS = {"layer": ["tests", "--ignore=tests/absa"], "absa": ["tests/absa"]}


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.mark.native_build
@pytest.mark.parametrize("part", PARTS)
def test_the_gpu_tests_pass_on_it(part):
    if torch.cuda.is_available():
        pytest.skip("there is a GPU, so the tests run on that")
    if reason := simulated_card.why_unavailable():
        skip_outside_ci(reason)
    command = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "simulated", *PARTS[part]]
    output = native.run([sys.executable, "-m", "tests.simulated_card", *command]).stdout
    assert re.search(r"\d+ passed", output), output
    # Real data is the one thing that CI may lack.
    skips = re.findall(r"^SKIPPED.*", output, re.MULTILINE)
    if skips := [line for line in skips if "AALSTM_DATA" not in line]:
        skip_outside_ci(f"the others passed, but on the simulated card: {' '.join(skips)}")
