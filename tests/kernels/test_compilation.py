"""The real launches compile for each architecture, and fit its shared memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# The most that one block may ask for. An A100 has 163 KiB, but an RTX 30 or 40 gets the same code.
SHARED_BYTES = {80: 99 * 1024, 90: 227 * 1024, 120: 99 * 1024}
CASES = ["llava", "llava, rank 4", "llava, rank 64", "smolvlm, float16"]
PRODUCTS = {"_attend", "_shrink", "_expand"}
KERNELS = PRODUCTS | {"_add_norm", "_rotate_and_store", "_join", "_weigh"}


@pytest.mark.parametrize("architecture", SHARED_BYTES)
def test_every_launch_compiles_and_fits(architecture):
    # float32 uses no tensor cores, so the card with the least shared memory speaks for all.
    cases = CASES + ["llava, float32"] * (architecture == 120)
    script = Path(__file__).with_name("compile_launches.py")
    result = subprocess.run(
        [sys.executable, script, str(architecture), *cases],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    launches = [json.loads(line) for line in result.stdout.splitlines()]
    for case in cases:
        own = [launch for launch in launches if launch["case"] == case]
        assert {launch["kernel"] for launch in own} == KERNELS
        # Split decode, whole decode and prompts. A fourth would compile in mid-request.
        assert sum(launch["kernel"] == "_attend" for launch in own) == 3
        for launch in own:
            assert launch["shared"] <= SHARED_BYTES[architecture], launch
            # Tensor cores would round float32 to TF32.
            wanted = launch["kernel"] in PRODUCTS and "float32" not in case
            assert launch["tensor_cores"] == wanted, launch
