// A task takes the same part of every window. No two tasks then write the same
// element, and each element gets its updates in order.

#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"

namespace mlir::lowering {

static Indices readStart(Code &code, Elements &elements, ScatterOp op,
                         ArrayRef<Index> number) {
  Indices start(op.getType().getRank());
  for (auto [entry, dim] : llvm::enumerate(op.getDims())) {
    Value position =
        elements.get(op.getStarts(), join(number, Index(int64_t(entry))));
    start[dim] = code.indices.get(
        arith::IndexCastOp::create(code.b, code.b.getIndexType(), position));
  }
  return start;
}

static Value emitFits(Code &code, ArrayRef<Index> start, ArrayRef<Index> window,
                      ArrayRef<Index> shape) {
  Value fits = arith::ConstantIntOp::create(code.b, 1, 1);
  for (auto [first, length, size] : llvm::zip_equal(start, window, shape)) {
    if (length != size && length != 1)
      fits = code.isWithin(length, size + 1, fits);
    if (length != size || first != 0)
      fits = code.isWithin(first, size - length + 1, fits);
  }
  return fits;
}

void emitScatter(Code &code, Elements &elements, ScatterOp op,
                 LoopScheduleAttr schedule) {
  Indices shape = elements.getShape(op);
  Indices updates = elements.getShape(op.getUpdates());
  ArrayRef<Index> batch = ArrayRef(updates).drop_back(shape.size());
  ArrayRef<Index> window = ArrayRef(updates).take_back(shape.size());

  auto apply = [&](VisitShare visitShare, ArrayRef<Index> number) {
    Indices start = readStart(code, elements, op, number);
    auto combine = [&](ArrayRef<Index> index) {
      Indices placed;
      for (auto [first, position] : llvm::zip_equal(start, index))
        placed.push_back(first + position);
      Value update = elements.get(op.getUpdates(), join(number, index));
      Value old = elements.loadStored(op, placed);
      elements.store(op, placed, elements.apply(op.getBody(), {old, update}));
    };
    code.when(emitFits(code, start, window, shape),
              [&] { visitShare(combine); });
  };
  shareOut(code, window, schedule, 0,
           [&](VisitShare visitShare, const Address &) {
             code.loopNest(batch, {}, [&](ArrayRef<Index> number, ValueRange) {
               apply(visitShare, number);
               return Values();
             });
           });
}

} // namespace mlir::lowering
