"""What to do when a test needs something that this machine lacks."""

import os

import pytest


def require(found, what):
    """Skip the test unless `found`. Under CASTIRON_TEST_ALL=1, as in CI, fail it."""
    if found:
        return
    if os.environ.get("CASTIRON_TEST_ALL", "") not in ("", "0"):
        pytest.fail(f"needs {what}, and CASTIRON_TEST_ALL forbids skipping", pytrace=False)
    pytest.skip(f"needs {what}")
