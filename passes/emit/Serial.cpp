#include "emit/Serial.h"

#include "emit/LongLoops.h"

namespace mlir::lowering {

void scanRow(Code &code, Elements &elements, ScanOp op, ArrayRef<Index> row) {
  int64_t lanes = countLanes(row);
  Index length = elements.getShape(op)[op.getAxis()];
  auto step = [&](const Index &position, ValueRange before) -> Values {
    pollIfLong(code, length);
    Indices index(row);
    index[op.getAxis()] = position;
    Value element = elements.get(op.getSource(), index);
    Value total = elements.apply(op.getBody(), {before[0], element});
    elements.store(op, index, total);
    return {spread(code.b, total, lanes)};
  };
  code.loop(Span::whole(length),
            spread(code.b, elements.getScalar(op.getInit()), lanes), step);
}

ScatterWindows::ScatterWindows(Code &code, Elements &elements, ScatterOp op)
    : shape(elements.getShape(op)), batch(elements.getShape(op.getUpdates())),
      window(batch.end() - shape.size(), batch.end()), code(code),
      elements(elements), op(op) {
  batch.pop_back_n(shape.size());
  llvm::append_range(spans, llvm::map_range(batch, Span::whole));
}

Value ScatterWindows::readEntry(ArrayRef<Index> number, int64_t entry) {
  return elements.get(op.getStarts(), join(number, Index(entry)));
}

Indices ScatterWindows::readStart(ArrayRef<Index> number) {
  Indices start(shape.size());
  for (auto [entry, dim] : llvm::enumerate(op.getDims())) {
    Value position = readEntry(number, int64_t(entry));
    start[dim] = code.indices.get(
        arith::IndexCastOp::create(code.b, code.b.getIndexType(), position));
  }
  return start;
}

Value ScatterWindows::fits(ArrayRef<Index> start) {
  Value fits = arith::ConstantIntOp::create(code.b, 1, 1);
  for (auto [first, length, size] : llvm::zip_equal(start, window, shape)) {
    if (length != size && length != 1)
      fits = code.isWithin(length, size + 1, fits);
    if (length != size || first != 0)
      fits = code.isWithin(first, size - length + 1, fits);
  }
  return fits;
}

void ScatterWindows::visitAll(Visit visit) {
  code.loopNest(spans, {}, [&](ArrayRef<Index> number, ValueRange) {
    pollIfLong(code, product(batch) * product(window),
               /*iterationsPerPoll=*/256);
    Indices start = readStart(number);
    code.when(fits(start), [&] { visit(number, start); });
    return Values();
  });
}

void ScatterWindows::apply(ArrayRef<Index> number, ArrayRef<Index> start,
                           ArrayRef<Index> index) {
  Indices placed = shift(index, start);
  Value update = elements.get(op.getUpdates(), join(number, index));
  Value old = elements.loadStored(op, placed);
  elements.store(op, placed, elements.apply(op.getBody(), {old, update}));
}

} // namespace mlir::lowering
