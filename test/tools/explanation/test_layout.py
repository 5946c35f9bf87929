"""The drawing of the graph."""

import itertools
import random
import re

import pytest

from lowering.tools.explanation.layout import BOX_HEIGHT, BOX_WIDTH, lay_out


def random_graph(seed):
    choose, reads = random.Random(seed), {}
    for index in range(150):
        recent = list(reads)[-choose.choice([3, 3, 40]) :]
        reads[f"n{index}"] = choose.sample(recent, min(len(recent), choose.choice([0, 1, 1, 2, 3])))
    return reads


def vertical_runs(path):
    """Each straight part as (x, top, bottom), and the path's two ends."""
    points, runs = [], []
    for command, text in re.findall(r"([MVC])([-\d ]+)", path):
        numbers = [int(word) for word in text.split()]
        if command == "V":
            runs.append((*points[-1], numbers[0]))
            numbers = [points[-1][0], numbers[0]]
        points.append(tuple(numbers[-2:]))
    return runs, points[0], points[-1]


@pytest.mark.parametrize("seed", range(3))
def test_edges_join_their_boxes_and_nothing_overlaps(seed):
    reads = random_graph(seed)
    layout = lay_out(reads)
    corners = layout.corners
    assert corners.keys() == reads.keys()
    for x, y in corners.values():
        assert 0 <= x <= layout.width - BOX_WIDTH and 0 <= y <= layout.height - BOX_HEIGHT
    for (x1, y1), (x2, y2) in itertools.combinations(corners.values(), 2):
        assert abs(x1 - x2) > BOX_WIDTH or abs(y1 - y2) > BOX_HEIGHT

    assert [(e.source, e.target) for e in layout.edges] == [(s, n) for n in reads for s in reads[n]]
    for edge in layout.edges:
        runs, start, end = vertical_runs(edge.path)
        (x1, y1), (x2, y2) = corners[edge.source], corners[edge.target]
        assert (start, end) == ((x1 + BOX_WIDTH // 2, y1 + BOX_HEIGHT), (x2 + BOX_WIDTH // 2, y2))
        for (x, top, bottom), (left, y) in itertools.product(runs, corners.values()):
            assert top <= bottom
            assert not (left <= x <= left + BOX_WIDTH and top < y + BOX_HEIGHT and y < bottom)


def test_a_chain_is_one_column():
    layout = lay_out({"a": [], "b": ["a"], "c": ["b"]})
    assert len({x for x, _ in layout.corners.values()}) == 1
