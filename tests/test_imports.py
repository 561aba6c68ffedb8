"""What each module loads. import-linter checks the direct imports; this checks a real process."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("tft_ext.local", {"tensorflow", "apache_beam"}),
        ("tft_ext.beam", {"tensorflow"}),
        ("tft_ext.mappers", {"tensorflow_transform", "apache_beam"}),
    ],
)
def test_a_module_loads_only_what_it_needs(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert set(run.stdout.split()) & (unwanted | {module}) == {module}
