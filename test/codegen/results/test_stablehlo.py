"""Forms of control flow, scatter and sort that stress the back end, written as StableHLO."""

# ruff: noqa: E501

import pytest
import torch
from torch_mlir import ir

from lowering.calling.signature import Signature, TensorSpec
from lowering.codegen import steps
from lowering.codegen.handover import convert
from lowering.errors import CheckError
from lowering.execution.library import Library, Main
from lowering.stablehlo.attributes import DTYPES
from lowering.stablehlo.bindings import new_context

pytestmark = pytest.mark.usefixtures("guarded")


def specs(types):
    sizes = [[None if t.is_dynamic_dim(i) else n for i, n in enumerate(t.shape)] for t in types]
    return [
        TensorSpec("", DTYPES[str(t.element_type)], shape)
        for t, shape in zip(types, sizes, strict=True)
    ]


def build(text):
    with new_context():
        module = ir.Module.parse(text)
        type_ = ir.SymbolTable(module.operation)["main"].attributes["function_type"].value
        signature = Signature.of_tensors(specs(type_.inputs), specs(type_.results))
        text = convert(module)
    for stage in ("kernels", "scheduled"):
        text = steps.lower(stage, text, target=None, schedules=None)
    built = steps.build(text)
    library = Library(built.library, built.manifest, threads=2)
    main = Main(library, signature, library.prepare([]))

    def call(*inputs):
        tensors = [torch.as_tensor(x) for x in inputs]
        before = [x.clone() for x in tensors]
        results = main(tensors)
        assert_equal(tensors, before)
        return results

    return call


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def loop(carried, body, counter="i", limit="%n"):
    """`%r:N = while`, which counts `%i` up to `limit`. `carried` maps names to (init, type, next)."""
    inits = "".join(f", {name} = {init}" for name, (init, _, _) in carried.items())
    types = ", ".join(["tensor<i64>", *(type_ for _, type_, _ in carried.values())])
    nexts = ", ".join(next_ for _, _, next_ in carried.values())
    return f"""
      %{counter}0 = stablehlo.constant dense<0> : tensor<i64>
      %{counter}1 = stablehlo.constant dense<1> : tensor<i64>
      %{counter}r:{len(carried) + 1} = stablehlo.while(%{counter} = %{counter}0{inits}) : {types}
      cond {{
        %go = stablehlo.compare LT, %{counter}, {limit} : (tensor<i64>, tensor<i64>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        {body}
        %{counter}next = stablehlo.add %{counter}, %{counter}1 : tensor<i64>
        stablehlo.return %{counter}next, {nexts} : {types}
      }}"""


V = "tensor<19xf32>"


def test_carries_that_trade_places_repeat_and_come_from_outside():
    carried = {
        "%a": ("%x", V, "%b"),
        "%b": ("%y", V, "%sum"),
        "%c": ("%x", V, "%sum"),
        "%d": ("%y", V, "%x"),
        "%e": ("%x", V, "%a"),
    }
    body = f"%ac = stablehlo.add %a, %c : {V}\n %sum = stablehlo.add %ac, %d : {V}"
    call = build(f"""
      func.func @main(%n: tensor<i64>, %x: {V}, %y: {V}) -> ({V}, {V}, {V}, {V}, {V}, {V}) {{
        {loop(carried, body)}
        return %ir#1, %ir#2, %ir#3, %ir#4, %ir#5, %ir#1 : {V}, {V}, {V}, {V}, {V}, {V}
      }}""")
    x, y = torch.randn(19), torch.randn(19)
    for n in (0, 1, 2, 7):
        a, b, c, d, e = x, y, x, y, x
        for _ in range(n):
            a, b, c, d, e = b, a + c + d, a + c + d, x, a
        results = call(n, x, y)
        assert_equal(results, [a, b, c, d, e, a])
        assert len({result.data_ptr() for result in results}) == len(results)


@pytest.mark.parametrize("reads_old", [False, True])
def test_an_update_in_a_loop_spares_what_is_read_later(reads_old):
    body = f"""
      %piece = stablehlo.dynamic_slice %a, %i, sizes = [2] : ({V}, tensor<i64>) -> tensor<2xf32>
      %twice = stablehlo.add %piece, %piece : tensor<2xf32>
      %at = stablehlo.add %i, %i1 : tensor<i64>
      %new = stablehlo.dynamic_update_slice %a, %twice, %at : ({V}, tensor<2xf32>, tensor<i64>) -> {V}
      %change = stablehlo.subtract %new, {"%a" if reads_old else "%x"} : {V}
      %total = stablehlo.add %b, %change : {V}"""
    call = build(f"""
      func.func @main(%n: tensor<i64>, %x: {V}) -> ({V}, {V}) {{
        {loop({"%a": ("%x", V, "%new"), "%b": ("%x", V, "%total")}, body)}
        return %ir#1, %ir#2 : {V}, {V}
      }}""")
    a = b = x = torch.randn(19)
    for i in range(22):  # The last windows are moved back inside.
        new = a.clone()
        new[min(i + 1, 17) :][:2] = a[min(i, 17) :][:2] * 2
        a, b = new, b + (new - (a if reads_old else x))
    assert_equal(call(22, x), [a, b])


def test_a_branch_and_a_loop_inside_a_loop():
    inner = loop({"%z": ("%a", V, "%more")}, f"%more = stablehlo.add %z, %x : {V}", "j", "%i")
    body = f"""
      %bit = stablehlo.and %i, %i1 : tensor<i64>
      %odd = stablehlo.compare EQ, %bit, %i1 : (tensor<i64>, tensor<i64>) -> tensor<i1>
      %picked:2 = "stablehlo.if"(%odd) ({{
        {inner}
        stablehlo.return %jr#1, %b : {V}, {V}
      }}, {{
        %less = stablehlo.subtract %a, %b : {V}
        stablehlo.return %less, %less : {V}, {V}
      }}) : (tensor<i1>) -> ({V}, {V})"""
    call = build(f"""
      func.func @main(%n: tensor<i64>, %x: {V}) -> ({V}, {V}) {{
        {loop({"%a": ("%x", V, "%picked#1"), "%b": ("%x", V, "%picked#0")}, body)}
        return %ir#1, %ir#2 : {V}, {V}
      }}""")
    a = b = x = torch.arange(19.0)
    for i in range(8):
        b, a = (a + i * x, b) if i % 2 else (a - b, a - b)
    assert_equal(call(8, x), [a, b])


def test_case_takes_its_last_branch_for_any_other_number():
    u = "tensor<3xui8>"
    call = build(f"""
      func.func @main(%n: tensor<i32>, %x: {u}) -> {u} {{
        %r = "stablehlo.case"(%n) ({{
          stablehlo.return %x : {u}
        }}, {{
          %y = stablehlo.add %x, %x : {u}
          stablehlo.return %y : {u}
        }}, {{
          %y = stablehlo.constant dense<[7, 8, 200]> : {u}
          stablehlo.return %y : {u}
        }}) : (tensor<i32>) -> {u}
        return %r : {u}
      }}""")
    x = torch.tensor([1, 2, 129], dtype=torch.uint8)
    last = x.new_tensor([7, 8, 200])
    for n, expected in {0: x, 1: x + x, 2: last, 9: last, -1: last}.items():
        assert_equal(call(torch.tensor(n, dtype=torch.int32), x), [expected])


ROWS = "tensor<?x3xf32>"
APPEND = f"""
  %first = stablehlo.reshape %count : (tensor<i64>) -> tensor<1xi64>
  %three = stablehlo.constant dense<3> : tensor<1xi64>
  %limits = stablehlo.concatenate %first, %three, dim = 0 : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64>
  %zeros = stablehlo.constant dense<0> : tensor<2xi64>
  %ones = stablehlo.constant dense<1> : tensor<2xi64>
  %piece = stablehlo.real_dynamic_slice %x, %zeros, %limits, %ones : ({ROWS}, tensor<2xi64>, tensor<2xi64>, tensor<2xi64>) -> {ROWS}
  %longer = stablehlo.concatenate %a, %piece, dim = 0 : ({ROWS}, {ROWS}) -> {ROWS}"""
COUNTS = {
    "foreseen": "%count = stablehlo.add %i, %i0 : tensor<i64>",
    "from_data": """
      %one = stablehlo.dynamic_slice %counts, %i, sizes = [1] : (tensor<?xi64>, tensor<i64>) -> tensor<1xi64>
      %count = stablehlo.reshape %one : (tensor<1xi64>) -> tensor<i64>""",
}


@pytest.mark.parametrize("count", COUNTS)
def test_a_carry_that_grows(count):
    call = build(f"""
      func.func @main(%n: tensor<i64>, %x: {ROWS}, %start: {ROWS}, %counts: tensor<?xi64>) -> {ROWS} {{
        {loop({"%a": ("%start", ROWS, "%longer")}, COUNTS[count] + APPEND)}
        return %ir#1 : {ROWS}
      }}""")
    x = torch.randn(40, 3)
    for n, rows in ((0, 0), (1, 0), (0, 2), (5, 1), (40, 0)):
        counts = torch.arange(n) if count == "foreseen" else torch.randint(41, (n,))
        start = torch.randn(rows, 3)
        assert_equal(call(n, x, start, counts), [torch.cat([start, *(x[:k] for k in counts)])])


def test_a_check_inside_a_loop_ends_the_call():
    body = f"""
      %five = stablehlo.constant dense<5> : tensor<i64>
      %ok = stablehlo.compare LT, %i, %five : (tensor<i64>, tensor<i64>) -> tensor<i1>
      stablehlo.custom_call @lowering.assert(%ok) {{backend_config = "too far", has_side_effect = true}} : (tensor<i1>) -> ()
      %twice = stablehlo.add %a, %a : {V}"""
    call = build(f"""
      func.func @main(%n: tensor<i64>, %x: {V}) -> {V} {{
        {loop({"%a": ("%x", V, "%twice")}, body)}
        return %ir#1 : {V}
      }}""")
    x = torch.randn(19)
    with pytest.raises(CheckError, match="too far"):
        call(6, x)
    assert_equal(call(5, x), [x * 32])


@pytest.mark.parametrize("sizes", [(2**32, 2**32), (2**62, 1), (-2, -3), (2**40, 2**20)])
def test_sizes_whose_product_wraps_are_not_allocated(sizes):
    call = build("""
      func.func @main(%x: tensor<f32>, %shape: tensor<2xi64>) -> tensor<?x?xf32> {
        %r = stablehlo.dynamic_broadcast_in_dim %x, %shape, dims = [] : (tensor<f32>, tensor<2xi64>) -> tensor<?x?xf32>
        return %r : tensor<?x?xf32>
      }""")
    with pytest.raises(MemoryError):
        call(1.0, sizes)
    assert_equal(call(1.0, (2, 3)), [torch.ones(2, 3)])


@pytest.mark.parametrize("element", ["f32", "bf16", "ui8", "i1"])
def test_overlapping_windows_apply_in_order_and_strays_are_skipped(element):
    x, new, one = (f"tensor<{shape}{element}>" for shape in ("9x37x", "3x6x37x", ""))
    call = build(f"""
      func.func @main(%x: {x}, %at: tensor<6xi64>, %new: {new}) -> {x} {{
        %r = "stablehlo.scatter"(%x, %at, %new) ({{
        ^bb0(%old: {one}, %update: {one}):
          %larger = stablehlo.maximum %old, %update : {one}
          %both = stablehlo.add %larger, %update : {one}
          stablehlo.return %both : {one}
        }}) {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 2],
          scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}} : ({x}, tensor<6xi64>, {new}) -> {x}
        return %r : {x}
      }}""")
    x, new = (
        (torch.rand(shape) * 9).floor().to(DTYPES[element]) for shape in ((9, 37), (3, 6, 37))
    )
    starts, expected = [1, 2, -1, 6, 7, 1], x.clone()
    for number, start in enumerate(starts):
        if 0 <= start <= 6:
            window = expected[start : start + 3]
            window.copy_(window.maximum(new[:, number]) + new[:, number])
    assert_equal(call(x, starts, new), [expected])


@pytest.mark.parametrize("axis", [0, 1])
def test_sorts_are_stable_at_every_length(axis):
    keys, values = "tensor<?x?xf32>", "tensor<?x?xi64>"
    call = build(f"""
      func.func @main(%keys: {keys}, %values: {values}) -> ({keys}, {values}) {{
        %r:2 = "stablehlo.sort"(%keys, %values) ({{
        ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<i64>, %d: tensor<i64>):
          %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %less : tensor<i1>
        }}) {{dimension = {axis} : i64, is_stable = true}} : ({keys}, {values}) -> ({keys}, {values})
        return %r#0, %r#1 : {keys}, {values}
      }}""")
    for length in (*range(20), 64, 65, 1000):
        x = torch.randint(7, (length, 3)).float().transpose(0, axis).contiguous()
        payload = torch.arange(x.numel()).view(x.shape)
        ordered, order = x.sort(dim=axis, stable=True)
        assert_equal(call(x, payload), [ordered, payload.gather(axis, order)])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("element", ["f32", "i64"])
def test_prefix_windows(axis, element):
    x, one = f"tensor<21x21x{element}>", f"tensor<{element}>"
    window = [21 if dim == axis else 1 for dim in range(2)]
    call = build(f"""
      func.func @main(%x: {x}, %zero: {one}) -> {x} {{
        %r = "stablehlo.reduce_window"(%x, %zero) ({{
        ^bb0(%a: {one}, %b: {one}):
          %sum = stablehlo.add %a, %b : {one}
          stablehlo.return %sum : {one}
        }}) {{window_dimensions = array<i64: {window[0]}, {window[1]}>,
          padding = dense<{[[size - 1, 0] for size in window]}> : tensor<2x2xi64>}} : ({x}, {one}) -> {x}
        %negated = stablehlo.negate %r : {x}
        return %negated : {x}
      }}""")
    x = (torch.randn(21, 21) * 100).to(DTYPES[element])
    assert_equal(call(x, x.new_zeros(())), [-x.cumsum(axis)])
