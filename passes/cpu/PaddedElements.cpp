// The elements of a pad. Its source is read only where it has an element.

#include "cpu/Elements.h"

namespace mlir::lowering {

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

  return code.branch(
      inside, withLanes(op.getType().getElementType(), lanes),
      [&]() -> Values {
        return {spread(b, get(op.getSource(), source), lanes)};
      },
      [&]() -> Values {
        return {lanesMayDiffer ? computePadByLane(op, index, lanes)
                               : spread(b, get(op.getValue(), {}), lanes)};
      })[0];
}

Value Elements::computePadByLane(PadOp op, ArrayRef<Index> index,
                                 int64_t lanes) {
  auto step = [&](const Index &lane, ValueRange carried) -> Values {
    OpFoldResult position = code.indices.emit(lane);
    Indices single(index);
    for (Index &each : single)
      if (each.getLanes() > 1)
        each = code.indices.get(
            vector::ExtractOp::create(b, code.indices.emit(each), position));
    return {vector::InsertOp::create(b, get(op, single), carried[0], position)};
  };
  return code.loop(Span::whole(lanes), spread(b, get(op.getValue(), {}), lanes),
                   step)[0];
}

} // namespace mlir::lowering
