"""Climbs from each hot kernel's schedule to a faster neighbour, round by round."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

from lowering.errors import ArgumentError
from lowering.machine.manifest import Kernel
from lowering.machine.schedules import Schedules
from lowering.support.notices import warn
from lowering.tools.tuning import trials
from lowering.tools.tuning.candidates import neighbours
from lowering.tools.tuning.progress import Progress, fingerprint
from lowering.tools.tuning.trials import Change, Comparison, Subject

_KERNELS_AT_ONCE = 16
_BATCHES_PER_JOB = 3
_LEAST_SHARE = 0.002
# A candidate must win by this much twice, the second time with more rounds.
_WINNING_RATIO = 0.98
_ROUNDS, _CONFIRMING_ROUNDS, _FINAL_ROUNDS = 5, 11, 21
# Noise in the whole call's time, which must not veto a small kernel's clear gain.
_WHOLE_NOISE = 1.02
# Noise alone wins this share of the final rounds in about one search of 25.
_FINAL_WINS = 0.7


class Search:
    def __init__(
        self,
        subject: Subject,
        start: Schedules,
        progress: Progress,
        executor: Executor | None,
        jobs: int,
    ) -> None:
        self._subject, self._start, self._progress = subject, start, progress
        self._executor, self._jobs = executor, jobs
        self.candidates = 0
        progress.save()  # A path that cannot be written shows before any time is spent.
        # The first build fills the cache, and says little of how long later ones take.
        try:
            self._run(trials.survey, [(self.schedules,)])
        except ArgumentError:
            if not progress.is_in_cache:
                raise
            # The entry is damaged, or from a release with other rules.
            progress.found, progress.tried = Schedules(), set()
        self._resumed = progress.found
        began = time.monotonic()
        (surveyed,) = self._run(trials.survey, [(self.schedules,)])
        # Confirming and the last comparison each build twice, and make more calls.
        self._reserve = 2 * (time.monotonic() - began)
        self._kernels = {
            kernel.structure: kernel for kernel, share in surveyed if share >= _LEAST_SHARE
        }
        progress.tried |= {fingerprint(kernel, {}) for kernel in self._kernels.values()}

    @property
    def schedules(self) -> Schedules:
        return self._start | self._progress.found

    def step(self, end: float) -> bool:
        """One round. False if time or candidates have run out."""
        seconds = end - time.monotonic() - 2 * self._reserve
        batches = self._next_batches()
        if batches and seconds <= 0 and not self.candidates:
            warn(
                "tune had no time to try a candidate; give it about "
                f"{math.ceil(self._reserve - seconds)} more seconds"
            )
        if seconds <= 0 or not batches:
            return False
        shares = [batches[job :: self._jobs] for job in range(min(self._jobs, len(batches)))]
        answers = self._run(
            trials.attempt, [(self.schedules, share, _ROUNDS, seconds) for share in shares]
        )
        done = [
            pair
            for share, answer in zip(shares, answers, strict=True)
            for pair in zip(share, answer, strict=False)
        ]
        self._confirm(_winners([comparison for _, comparison in done]))
        changes = [change for batch, _ in done for change in batch]
        self.candidates += len(changes)
        self._progress.tried |= {fingerprint(change.kernel, change.fields) for change in changes}
        self._progress.save()
        return True

    def finish(self) -> float:
        """The whole call's time over that at the start. What does not make it faster is dropped."""
        final = self._compare_with_start()
        if final and final.wins < _FINAL_WINS and self._progress.found != self._resumed:
            self._progress.found = self._resumed
            final = self._compare_with_start()
        # What was resumed may be a subprogram's gain, too small to show here. Only a loss counts.
        if final and final.whole > 1 and final.wins <= 1 - _FINAL_WINS:
            self._progress.found = self._progress.found.without(self._kernels.values())
        self._progress.save()
        return final.whole if final and final.wins >= _FINAL_WINS else 1.0

    def _compare_with_start(self) -> Comparison | None:
        """None if nothing that was found changes a kernel that matters."""
        if self.schedules == self._start or not any(
            map(self._progress.found.__contains__, self._kernels.values())
        ):
            return None
        final: Comparison
        (final,) = self._run(trials.compare, [(self._start, self.schedules, _FINAL_ROUNDS)])
        return final

    def _next_batches(self) -> list[list[Change]]:
        """Each batch has one untried candidate for each of the hottest kernels that have any."""
        count = self._jobs * _BATCHES_PER_JOB
        queues = filter(None, (self._untried(kernel)[:count] for kernel in self._kernels.values()))
        rows = itertools.zip_longest(*itertools.islice(queues, _KERNELS_AT_ONCE))
        return [[change for change in row if change] for row in rows]

    def _untried(self, kernel: Kernel) -> list[Change]:
        changes = {
            fingerprint(kernel, fields): Change(kernel, fields)
            for fields in neighbours(kernel, kernel.schedule)
        }
        return [change for key, change in changes.items() if key not in self._progress.tried]

    def _confirm(self, winners: Sequence[Kernel]) -> None:
        if not winners:
            return
        batch = [Change(kernel, kernel.schedule) for kernel in winners]
        ((again,),) = self._run(trials.attempt, [(self.schedules, [batch], _CONFIRMING_ROUNDS, 0)])
        if again.whole <= _WHOLE_NOISE:
            confirmed = _winners([again])
            self._progress.found |= Schedules(confirmed)
            self._kernels |= {kernel.structure: kernel for kernel in confirmed}

    def _run(self, trial: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        if self._executor is None:
            return [trial(self._subject, *arguments) for arguments in calls]
        futures = [self._executor.submit(trial, self._subject, *arguments) for arguments in calls]
        try:
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()


def _winners(comparisons: Sequence[Comparison]) -> list[Kernel]:
    """For each kernel with a winning candidate, the best."""
    best: dict[str, tuple[float, Kernel]] = {}
    for comparison in comparisons:
        for structure, ratio in comparison.ratios.items():
            if ratio < (best[structure][0] if structure in best else _WINNING_RATIO):
                best[structure] = ratio, comparison.kernels[structure]
    return [kernel for _, kernel in best.values()]
