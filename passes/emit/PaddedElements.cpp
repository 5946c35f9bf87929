// The elements of a pad. Its source is read only where it has an element.

#include "emit/Elements.h"

#include "support/Builders.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::lowering {

/// True if an element of `tensor` is one load, which a mask can make harmless.
static bool isRearranged(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (!op || isa<BindSizesOp>(op))
    return true;
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return (generic ? isView(generic) : isa<ReshapeOp, SliceOp>(op)) &&
         isRearranged(op->getOperand(0));
}

Value Elements::computePad(PadOp op, ArrayRef<Index> index) {
  Indices from = getShape(op.getSource()), to = getShape(op);
  Indices offsets = getIndices(op.getOffsets());
  Indices strides = getIndices(op.getStrides());
  int64_t lanes = countLanes(index);

  Indices source;
  Value inside;
  bool lanesMayDiffer = false;
  for (auto [dim, position] : llvm::enumerate(index)) {
    Index shifted = position - offsets[dim];
    source.push_back(code.indices.divide(shifted, strides[dim]));
    if (offsets[dim] == 0 && strides[dim] == 1 && from[dim] == to[dim])
      continue;
    auto regular = source.back().getFirstAndStep();
    if (!regular || (position.getLanes() > 1 && strides[dim] != 1))
      return computePadByLane(op, index, lanes);
    auto [first, step] = *regular;
    if (step == 0 && strides[dim] == 1 &&
        (isWithin(first, from[dim]) ||
         llvm::is_contained(knownWithin, std::pair(first, from[dim]))))
      continue;
    inside = code.isWithin(first, from[dim], inside);
    if (step != 0) {
      inside = code.isWithin(first + step * (lanes - 1), from[dim], inside);
      lanesMayDiffer = true;
    }
    if (strides[dim] != 1)
      inside = code.isWithin(shifted - first * strides[dim], 1, inside);
  }
  if (!inside)
    return get(op.getSource(), source);

  auto computeEdge = [&] {
    if (code.isForGpu || !isRearranged(op.getSource()) ||
        !llvm::all_of(strides, [](const Index &step) { return step == 1; }))
      return computePadByLane(op, index, lanes);
    return computePadMasked(op, source, lanes);
  };
  return code.branch(
      inside, withLanes(op.getType().getElementType(), lanes),
      [&]() -> Values {
        return {spread(b, get(op.getSource(), source), lanes)};
      },
      [&]() -> Values {
        return {lanesMayDiffer ? computeEdge()
                               : spread(b, get(op.getValue(), {}), lanes)};
      })[0];
}

Values Elements::branchOnPadding(linalg::GenericOp op, ArrayRef<Index> first,
                                 ArrayRef<Index> last, TypeRange types,
                                 function_ref<Values()> compute) {
  auto pad = op.getInputs().front().getDefiningOp<PadOp>();
  if (!pad)
    return compute();
  Indices from = getShape(pad.getSource()), to = getShape(pad);
  Indices offsets = getIndices(pad.getOffsets());
  SmallVector<std::pair<Index, Index>, 0> bounds;
  Value inside;
  for (auto [dim, expr] :
       llvm::enumerate(op.getIndexingMapsArray().front().getResults())) {
    Index position = code.indices.evaluate(expr, first) - offsets[dim];
    if (from[dim] == to[dim] || position.getLanes() > 1 ||
        position != code.indices.evaluate(expr, last) - offsets[dim])
      continue;
    bounds.emplace_back(position, from[dim]);
    inside = code.isWithin(position, from[dim], inside);
  }
  if (!inside)
    return compute();
  return code.branch(
      inside, types,
      [&] {
        llvm::SaveAndRestore known(knownWithin, bounds);
        return compute();
      },
      compute);
}

Value Elements::computePadMasked(PadOp op, ArrayRef<Index> source,
                                 int64_t lanes) {
  Value mask;
  for (auto [position, size] :
       llvm::zip_equal(source, getShape(op.getSource()))) {
    Value at = spread(b, code.indices.emit(position), lanes);
    Value within =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult, at,
                              spread(b, code.indices.emit(size), lanes));
    mask = mask ? arith::AndIOp::create(b, mask, within) : within;
  }
  Value filler = spread(b, get(op.getValue(), {}), lanes);
  // With no lane inside, even the source's scalar work may be out of bounds.
  return code.branch(
      vector::ReductionOp::create(b, vector::CombiningKind::OR, mask),
      filler.getType(),
      [&]() -> Values {
        llvm::SaveAndRestore masked(code.mask, mask);
        Value elements = spread(b, get(op.getSource(), source), lanes);
        return {arith::SelectOp::create(b, mask, elements, filler)};
      },
      [&]() -> Values { return {filler}; })[0];
}

Value Elements::computePadByLane(PadOp op, ArrayRef<Index> index,
                                 int64_t lanes) {
  auto step = [&](const Index &lane, ValueRange carried) -> Values {
    OpFoldResult position = getAsOpFoldResult(code.indices.emit(lane));
    Indices single(index);
    for (Index &each : single)
      if (each.getLanes() > 1)
        each = code.indices.get(
            vector::ExtractOp::create(b, code.indices.emit(each), position));
    return {vector::InsertOp::create(b, get(op, single), carried[0], position)};
  };
  Values elements = {spread(b, get(op.getValue(), {}), lanes)};
  if (!code.isForGpu)
    return code.loop(Span::whole(lanes), elements, step)[0];
  // A GPU cannot choose among registers at run time.
  for (int64_t lane = 0; lane < lanes; ++lane)
    elements = step(lane, elements);
  return elements[0];
}

} // namespace mlir::lowering
