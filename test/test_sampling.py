from types import SimpleNamespace

import pytest
import sampling


def item(name, share=None):
    mark = share and pytest.mark.one_in(share).mark
    return SimpleNamespace(nodeid=name, get_closest_marker=lambda _: mark)


def test_over_the_rotations_each_case_is_taken_once():
    slow = [*(item(f"table[{number}]", 4) for number in range(8)), item("alone", 4)]
    samples = [[x.nodeid for x in sampling.take([*slow, item("quick")], n)] for n in range(4)]
    assert all(names.pop() == "quick" and len(names) in (2, 3) for names in samples)
    assert sorted(name for names in samples for name in names) == sorted(x.nodeid for x in slow)
