from extent import EVERY_CASE


def pytest_generate_tests(metafunc):
    if "case_name" in metafunc.fixturenames:
        metafunc.parametrize(
            "case_name", metafunc.module.CASES if EVERY_CASE else metafunc.module.QUICK
        )
