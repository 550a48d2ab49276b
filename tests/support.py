"""Small helpers that many tests share."""

import os

import pytest


def needs(condition, reason):
    """Skip where a program is missing. CI has them all, so there it is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
