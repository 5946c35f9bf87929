def pytest_addoption(parser):
    parser.addoption("--every-cut", action="store_true", help="try all of the ops' cases")


def pytest_generate_tests(metafunc):
    if "case_name" in metafunc.fixturenames:
        is_all = metafunc.config.getoption("every_cut", False)
        metafunc.parametrize(
            "case_name", metafunc.module.CASES if is_all else metafunc.module.QUICK
        )
