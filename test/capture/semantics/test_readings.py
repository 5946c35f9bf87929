"""A result may not depend on the clock or on a generator that has no seed. A log may."""

import datetime
import json
import os
import random
import secrets
import time
import uuid
from datetime import datetime as Moment
from time import perf_counter

import numpy as np
import pytest
import torch
from numpy.random import RandomState, default_rng
from torch.testing import assert_close

import lowering

X = torch.ones(2)
REFUSED = {
    "Random": lambda x: x + 1 if random.Random().random() < 0.5 else x,
    "RandomState": lambda x: x + 1 if np.random.RandomState().rand() < 0.5 else x,
    "imported clock": lambda x: x * (2 if int(perf_counter()) % 2 else 3),
    "datetime": lambda x: x + datetime.datetime.now().year,
    "imported datetime": lambda x: x + Moment.now(tz=datetime.UTC).hour,
    "today": lambda x: x + datetime.date.today().year,
    "urandom": lambda x: x * (2 if os.urandom(1)[0] % 2 else 3),
    "SystemRandom": lambda x: x + random.SystemRandom().randint(0, 1),
    "imported RandomState": lambda x: x + RandomState().rand(),
    "imported default_rng": lambda x: x + default_rng().normal(),
    "bit generator": lambda x: x + np.random.Generator(np.random.PCG64()).normal(),
    "time": lambda x: x + time.time(),
    "duration": lambda x: x + (time.monotonic_ns() + 10**9 < time.monotonic_ns()),
    "uuid": lambda x: x + uuid.uuid4().int % 1009,
    "secrets": lambda x: x + secrets.randbelow(2**20),
}


@pytest.mark.one_in(len(REFUSED) // 4)
@pytest.mark.parametrize("name", REFUSED)
def test_a_result_that_depends_on_one_is_refused_by_line(name):
    line = REFUSED[name].__code__.co_firstlineno
    with pytest.raises(lowering.ExportError, match=f"depends on .*test_readings.py:{line},"):
        lowering.export(REFUSED[name], (X,))


def test_logs_and_seeded_generators_are_no_obstacle():
    def model(x):
        start, unused, late = perf_counter(), random.Random().random(), random.Random()
        late.seed(1)
        seeded = np.random.RandomState(0)
        assert isinstance(seeded, RandomState) and unused is not None
        y = x + seeded.rand() + late.random()
        line = json.dumps({"id": str(uuid.uuid4()), "ms": int(1000 * (perf_counter() - start))})
        assert isinstance(Moment.now(), datetime.datetime)
        print(Moment.now(), line)
        return y

    originals = time.time, perf_counter, np.random.RandomState, RandomState
    assert_close(lowering.compile(model, (X,))(X), model(X))
    assert originals == (time.time, perf_counter, np.random.RandomState, RandomState)
