"""The suite's judge must be able to fail."""

import pytest
import torch
from stablehlo_suite import trial
from stablehlo_suite.checks import Check

T = "tensor<2xf32>"


def program(expected):
    return f"""func.func @main() {{
      %x = call @inputs() : () -> {T}
      %y = stablehlo.multiply %x, %x : {T}
      %z = stablehlo.constant dense<[4.0, {expected}]> : {T}
      stablehlo.custom_call @check.expect_close(%y, %z) : ({T}, {T}) -> ()
      return }}
    func.func private @inputs() -> {T} {{
      %x = stablehlo.constant dense<[2.0, 3.0]> : {T}
      return %x : {T} }}"""


def test_each_program_of_a_module_gets_its_own_verdict(tmp_path):
    texts = {
        "right": program(9.000003),
        "inexact": program(9.000004),
        "wrong": program(9.01),
        "unjudged": "func.func @main() { return }",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    verdicts = trial.run([tmp_path / name for name in texts])["verdicts"]
    assert {path.name: outcome for path, (outcome, _) in verdicts.items()} == {x: x for x in texts}


@pytest.mark.parametrize("kind", ["eq", "almost_eq", "close", "near"])
def test_no_tolerance_covers_a_special_value_or_a_sign(kind):
    numbers = torch.tensor([1, -1, torch.inf, torch.nan, torch.finfo().max])
    for i, a in enumerate(numbers):
        assert [Check(kind, 1).failure(a, b) is None for b in numbers] == [i == j for j in range(5)]
