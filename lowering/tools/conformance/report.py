"""What `check_backend` found."""

import os
import re
import textwrap
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from lowering.tools.conformance import saving
from lowering.tools.conformance.cases import Case, describe
from lowering.tools.conformance.trial import Fault

_LONGEST_FILE_NAME = 120


@dataclass(frozen=True)
class Outcome:
    composite: str
    title: str
    failure: str | None
    test: saving.Test | None = field(repr=False)

    @classmethod
    def of(cls, case: Case, fault: Fault | None, tolerance: float | None) -> Self:
        if fault is None:
            return cls(case.use.name, case.title, None, None)
        heading = f"{case.title}\n  " if case.name else ""
        failure = f"{heading}{describe(case.use)} {fault.text}"
        test = fault.call and saving.Test(case.program, fault.call, tolerance, failure)
        return cls(case.use.name, case.title, failure, test)


@dataclass(frozen=True)
class Conformance:
    """True if every claim was tried, and no kernel differs from a body."""

    target: Any = field(repr=False)
    cases: tuple[Outcome, ...]
    untried: tuple[str, ...]
    declined: dict[str, int]  # How many cases of each composite a claim's conditions left out.

    @property
    def passed(self) -> dict[str, int]:
        """How many distinct uses of each composite."""
        return dict(Counter(x.composite for x in self.cases if x.failure is None))

    @property
    def failures(self) -> tuple[str, ...]:
        return (*(x.failure for x in self.cases if x.failure), *map(_untried, self.untried))

    def __bool__(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        lines = [*self.failures]
        for composite, count in self.passed.items():
            declined = self.declined.get(composite)
            rest = f", and the target declines {declined}" if declined else ""
            lines.append(f"{composite}: {count} uses match their bodies{rest}")
            lines += self._passed_cases(composite)
        if count := sum(x.test is not None for x in self.cases):
            lines.append(
                f"{count} of {len(self.cases)} cases fail; report.save(folder), or --save FOLDER, "
                "writes them as lit tests"
            )
        return "\n".join(lines) or "the target claims no composite"

    def _passed_cases(self, composite: str) -> list[str]:
        """A line for each rule, with its dtypes."""
        dtypes: dict[str, list[str]] = {}
        for case in self.cases:
            if case.composite == composite and case.failure is None:
                built_in = re.fullmatch(rf"{re.escape(composite)}: (.+), (\w+)", case.title)
                name, dtype = built_in.groups() if built_in else (case.title, "")
                dtypes.setdefault(name, []).append(dtype)
        lines = (f"{name}: {', '.join(x)}".removesuffix(": ") for name, x in dtypes.items())
        return [textwrap.indent(line, "  ") for line in lines]

    def save(self, folder: str | os.PathLike[str], target: str | None = None) -> list[Path]:
        """Writes each failing case as a lit test, and gives the files. See docs/conformance.md.

        Args:
            folder: It becomes a lit suite, unless it lies in one.
            target: The back end's name in the tests, if it was not given by name or by its class.
        """
        tests: dict[str, saving.Test] = {}
        counts = Counter[str]()
        for case in self.cases:
            if case.test:
                stem = re.sub(r"[^\w.]+", "-", case.title, flags=re.ASCII)[:_LONGEST_FILE_NAME]
                counts[stem := stem.strip("-")] += 1
                tests[stem + f"-{counts[stem]}" * (counts[stem] > 1)] = case.test
        return saving.write_suite(Path(folder), tests, target or self.target)


def _untried(name: str) -> str:
    return (
        f"{name} is untried: no sample has a composite that the claim takes, outside loops "
        "and branches; add one to samples(), with lowering.Preserve(op, body=...) if it is a "
        "custom call"
    )
