"""Shows that a patch of torch still has a purpose."""

import contextlib
from unittest import mock

import pytest


def assert_needed(patch, check):
    """`check` passes as things are, and raises once `patch` does nothing."""
    check()
    with mock.patch.object(patch, "make", lambda *_: contextlib.nullcontext()):
        try:
            check()
        except Exception:
            return
    pytest.fail(f"{patch.make.__name__} is no longer needed: delete it")
