import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from needed import assert_needed

from lowering.capture.patches import registry


@pytest.mark.parametrize("patch", registry.PATCHES, ids=lambda patch: patch.make.__name__)
def test_each_patch_has_a_test_that_it_is_needed(patch):
    subject = patch.make.__module__.removeprefix("lowering.capture.patches.")
    tests = Path(__file__).with_name(f"test_{subject}.py")
    assert f"def test_{patch.make.__name__}_is_needed(" in tests.read_text()


def test_a_needless_patch_is_reported():
    with pytest.raises(pytest.fail.Exception, match="no longer needed"):
        assert_needed(registry.PATCHES[0], lambda: None)


def test_a_replacement_acts_in_its_own_thread_and_ends_with_its_block():
    owner = SimpleNamespace(function=threading.current_thread)
    with registry.replaced(owner, "function", lambda original: [original()]):
        kept = owner.function
        assert kept() == [threading.current_thread()]
        with ThreadPoolExecutor(1) as pool:
            assert isinstance(pool.submit(kept).result(), threading.Thread)
    assert owner.function is threading.current_thread
    assert kept() is threading.current_thread()
