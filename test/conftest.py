from pathlib import Path

import pytest

collect_ignore = [str(config.parent) for config in Path(__file__).parent.glob("*/lit.local.cfg")]


def pytest_addoption(parser):
    parser.addoption(
        "--random-graphs",
        type=int,
        metavar="N",
        help="try N new random graphs of each kind, in place of the few seeded ones",
    )


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests' libraries and reproducers out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOWERING_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
