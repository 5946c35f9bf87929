import json

from importer import fit_tables


def test_the_tables_are_as_close_to_eager_as_a_new_fit():
    tables = json.loads(fit_tables.TABLES.read_bytes())
    assert list(tables) == [function.name for function in fit_tables.FUNCTIONS]
    for function in fit_tables.FUNCTIONS:
        for fit, sample in zip(tables[function.name], fit_tables.samples(function), strict=True):
            best = fit_tables.error_of(fit_tables.best_fit(*sample), *sample)
            error = fit_tables.error_of(fit, *sample)
            assert error <= 4 * max(best, fit_tables.GOAL), f"{function.name}: {fit_tables.__doc__}"
