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
  Value inside, touches;
  bool lanesMayDiffer = false;
  for (auto [dim, position] : llvm::enumerate(index)) {
    Index shifted = position - offsets[dim];
    source.push_back(code.indices.divide(shifted, strides[dim]));
    if (strides[dim] == 1 &&
        ((offsets[dim] == 0 && from[dim] == to[dim]) ||
         llvm::is_contained(knownInside, std::pair(op.getOperation(), dim))))
      continue;
    auto regular = source.back().getFirstAndStep();
    if (!regular || (position.getLanes() > 1 && strides[dim] != 1))
      return computePadByLane(op, index, lanes);
    auto [first, step] = *regular;
    if (step == 0 && strides[dim] == 1 && isWithin(first, from[dim]))
      continue;
    inside = code.isWithin(first, from[dim], inside);
    if (step != 0) {
      if (step == 1)
        touches = code.isWithin(first + (lanes - 1), from[dim] + (lanes - 1),
                                touches);
      inside = code.isWithin(first + step * (lanes - 1), from[dim], inside);
      lanesMayDiffer = true;
    }
    if (strides[dim] != 1)
      inside = code.isWithin(shifted - first * strides[dim], 1, inside);
  }
  if (!inside)
    return get(op.getSource(), source);

  Type type = withLanes(op.getType().getElementType(), lanes);
  auto fill = [&]() -> Values {
    return {spread(b, get(op.getValue(), {}), lanes)};
  };
  auto byLane = [&]() -> Values {
    return {computePadByLane(op, index, lanes)};
  };
  auto computeEdge = [&]() -> Values {
    if (!code.isForGpu && isRearranged(op.getSource()) &&
        llvm::all_of(strides, [](const Index &step) { return step == 1; }))
      return {computePadMasked(op, source, lanes)};
    return touches ? code.branch(touches, type, byLane, fill) : byLane();
  };
  return code.branch(
      inside, type,
      [&]() -> Values {
        return {spread(b, get(op.getSource(), source), lanes)};
      },
      [&] { return lanesMayDiffer ? computeEdge() : fill(); })[0];
}

Values Elements::branchOnPadding(linalg::GenericOp op, ArrayRef<Index> first,
                                 ArrayRef<Index> last, TypeRange types,
                                 function_ref<Values(bool)> compute) {
  auto pad = op.getInputs().front().getDefiningOp<PadOp>();
  // Another read of the pad could be anywhere.
  if (!pad || !pad->hasOneUse())
    return compute(false);
  Indices from = getShape(pad.getSource()), to = getShape(pad);
  Indices offsets = getIndices(pad.getOffsets());
  auto check = [&](bool whereEqual, function_ref<Values()> then,
                   function_ref<Values()> otherwise) {
    auto known = knownInside;
    Value inside;
    for (auto [dim, expr] :
         llvm::enumerate(op.getIndexingMapsArray().front().getResults())) {
      Index low = code.indices.evaluate(expr, first) - offsets[dim];
      Index high = code.indices.evaluate(expr, last) - offsets[dim];
      if (from[dim] == to[dim] || low.getLanes() > 1 ||
          (low == high) != whereEqual || !(high - low).getConstant())
        continue;
      known.emplace_back(pad, dim);
      inside =
          code.isWithin(high, from[dim], code.isWithin(low, from[dim], inside));
    }
    if (!inside)
      return then();
    auto knowing = [&] {
      llvm::SaveAndRestore scope(knownInside, known);
      return then();
    };
    return code.branch(inside, types, knowing, otherwise);
  };
  auto onLine = [&] { return compute(false); };
  return check(
      true, [&] { return check(false, onLine, onLine); },
      [&] { return compute(true); });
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
