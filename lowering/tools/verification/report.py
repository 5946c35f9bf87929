"""What `lowering.verify` returns."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Mismatch:
    """The first place where a stage leaves eager. `op` is empty if no op could be blamed."""

    stage: str
    error: float  # The largest absolute one in the op's result, or else in the model's.
    op: str = ""
    module: str = ""
    file: str = ""
    line: int = 0
    kernels: tuple[str, ...] = ()  # Those that hold the op, if the stage is "compiled".


@dataclass(frozen=True, repr=False)
class Report:
    """True unless a stage differs from eager. Its text says what was found."""

    stages: Mapping[str, str]  # "matches", "differs" or "unchecked", for each stage.
    mismatch: Mismatch | None
    _text: str

    def __bool__(self) -> bool:
        return self.mismatch is None

    # Not only `__str__`, so that a failed `assert lowering.verify(...)` explains itself.
    def __repr__(self) -> str:
        return self._text
