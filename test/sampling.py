"""Takes a sample of the slow tests, and another one at each commit."""

import collections
import os
import subprocess
import zlib
from pathlib import Path

EVERY_CASE = bool(os.environ.get("LOWERING_EVERY_CASE"))
# Of the commit's files, so that CI takes the sample that their author ran, even after a rebase.
ROTATION = zlib.crc32(
    subprocess.run(
        ["git", "rev-parse", "HEAD^{tree}"], cwd=Path(__file__).parent, capture_output=True
    ).stdout
)


def is_wanted(config):
    """Tests that are asked for by name or by mark all run."""
    is_named = any("::" in argument for argument in config.args)
    return not (EVERY_CASE or is_named or config.option.keyword or config.option.markexpr)


def take(items, rotation=ROTATION):
    """Of the cases of a test that is marked `one_in(n)`, every n-th. The commit says from where."""
    seen = collections.Counter()

    def is_taken(item):
        if (mark := item.get_closest_marker("one_in")) is None:
            return True
        test = item.nodeid.partition("[")[0]
        seen[test] += 1
        return (seen[test] + zlib.crc32(test.encode()) + rotation) % mark.args[0] == 0

    return [*filter(is_taken, items)]
