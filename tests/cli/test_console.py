import os
import time

import pytest

from tft_ext.cli import console


def test_long_work_reports_its_progress(capfd, monkeypatch):
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_LINES", 0.001)
    with console.opened(verbose=False):
        for share in (0.5, 0.5, 0.25):
            console.stage("Fitting", share)
        shown = ""
        for _ in range(1000):
            if "Fitting, pass 2: 25%" in (shown := shown + capfd.readouterr().err):
                break
            time.sleep(0.01)
    assert "Fitting, pass 2: 25%" in shown


@pytest.mark.parametrize("verbose", [False, True])
def test_the_libraries_are_heard_only_when_verbose(capfd, verbose):
    with console.opened(verbose):
        os.write(2, b"noise ")
    os.write(2, b"after")
    assert capfd.readouterr().err == ("noise after" if verbose else "after")
