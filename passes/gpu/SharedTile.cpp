#include "gpu/SharedTile.h"

#include "emit/Buffers.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "support/GpuSchedules.h"
#include "support/SmallFloats.h"

namespace mlir::lowering {

Precision::Precision(Operation *product, BlockScheduleAttr schedule)
    : half(getHalf(product)), isTf32(!half && schedule.getTensorCores()),
      stored(getElementTypeOrSelf(product->getOperand(0))) {}

static Value createZeros(ImplicitLocOpBuilder &b, Type element, int64_t lanes) {
  return arith::ConstantOp::create(b, b.getZeroAttr(withLanes(element, lanes)));
}

Value readOrZero(Code &code, Elements &elements, Value tensor,
                 ArrayRef<Index> index, const Guard &isInside) {
  int64_t lanes = countLanes(index);
  return isInside.choose(
      [&]() -> Values {
        return {spread(code.b, elements.get(tensor, index), lanes)};
      },
      createZeros(code.b, getElementTypeOrSelf(tensor), lanes))[0];
}

static int64_t findLanesAlong(Value tensor, int64_t fromEnd) {
  return findLanes(typeOf(tensor).getShape().end()[-fromEnd],
                   kWidestAccessBytes / getElementBytes(tensor.getType()));
}

GlobalMatrix getMatrix(Code &code, Elements &elements, Value tensor,
                       ArrayRef<Index> batch, bool isTransposed) {
  auto read = [&code, &elements, tensor,
               batch = Indices(batch)](const Index &row, const Index &column) {
    Indices shape = elements.getShape(tensor);
    ArrayRef<Index> rows = ArrayRef(shape).drop_front(batch.size()).drop_back();
    Indices index =
        join(join(batch, code.indices.delinearize(row, rows)), column);
    return readOrZero(
        code, elements, tensor, index,
        Guard(code).within(row, product(rows)).within(column, shape.back()));
  };
  return {read, findLanesAlong(tensor, isTransposed ? 2 : 1), isTransposed};
}

GlobalMatrix getPackedMatrix(Code &code, Elements &elements, Value tensor,
                             ArrayRef<Index> batch) {
  auto read = [&code, &elements, tensor,
               batch = Indices(batch)](const Index &row, const Index &column) {
    Indices shape = elements.getShape(tensor);
    const Index &panels = shape[batch.size()];
    ArrayRef<Index> rows =
        ArrayRef(shape).drop_front(batch.size() + 1).drop_back();
    Index panel = code.indices.divide(column, shape.back());
    Indices index =
        join(join(batch, panel), code.indices.delinearize(row, rows));
    return readOrZero(
        code, elements, tensor, join(index, column - panel * shape.back()),
        Guard(code).within(row, product(rows)).within(panel, panels));
  };
  return {read, findLanesAlong(tensor, 1)};
}

SharedTile::SharedTile(ThreadBlock &block, Precision precision, int64_t rows,
                       int64_t columns, bool isTransposed, int64_t copies)
    : rows(rows), columns(columns), isTransposed(isTransposed), block(block),
      precision(precision) {
  int64_t bytes = getElementBytes(precision.stored);
  stride = getSharedRowBytes(isTransposed ? rows : columns, bytes) / bytes;
  size = (isTransposed ? columns : rows) * stride;
  start = block.allocate(precision.stored, size * copies);
}

SharedTile SharedTile::getCopy(const Index &copy) const {
  SharedTile other = *this;
  other.start = start + copy * size;
  return other;
}

Address SharedTile::locate(const Index &row, const Index &column) const {
  return start + (isTransposed ? column * stride + row : row * stride + column);
}

/// Neighbouring threads take neighbouring vectors.
void SharedTile::visitShare(
    int64_t lanes,
    function_ref<void(const Index &, const Index &, const Guard &)> visit)
    const {
  Code &code = block.code;
  int64_t lines = isTransposed ? columns : rows;
  int64_t perLine = (isTransposed ? rows : columns) / lanes;
  // Where an iteration covers whole lines, all iterations share the thread's
  // arithmetic.
  int64_t linesPerIteration =
      block.threads % perLine == 0 ? block.threads / perLine : 0;
  Indices first = linesPerIteration ? splitNumber(code, block.thread,
                                                  {linesPerIteration, perLine})
                                    : Indices();
  for (int64_t done = 0; done < lines * perLine; done += block.threads) {
    Indices place =
        linesPerIteration
            ? Indices{first[0] + done / perLine, first[1]}
            : splitNumber(code, block.thread + done, {lines, perLine});
    Index along = place[1] * lanes + code.indices.getLaneNumber(lanes);
    Guard isInTile = Guard(code).within(block.thread + done, lines * perLine);
    visit(isTransposed ? along : place[0], isTransposed ? place[0] : along,
          isInTile);
  }
}

Values SharedTile::fetch(const GlobalMatrix &from, const Index &top,
                         const Index &left) const {
  Values share;
  visitShare(from.lanes, [&](const Index &row, const Index &column,
                             const Guard &isInTile) {
    share.push_back(isInTile.choose(
        [&]() -> Values { return {from.read(top + row, left + column)}; },
        createZeros(block.code.b, precision.stored, from.lanes))[0]);
  });
  return share;
}

void SharedTile::put(ValueRange share) const {
  visitShare(countLanes(share.front()),
             [&](const Index &row, const Index &column, const Guard &isInTile) {
               isInTile.run([&] {
                 block.code.store(round(share.front()), locate(row, column));
               });
               share = share.drop_front();
             });
}

void SharedTile::store(Value elements, const Index &row,
                       const Index &column) const {
  if (precision.half)
    elements = encodeFloat(block.code.b, elements, precision.half);
  block.code.store(round(elements), locate(row, column));
}

/// Tensor cores would cut off the bits that TF32 lacks, which biases a sum.
Value SharedTile::round(Value elements) const {
  if (!precision.isTf32)
    return elements;
  ImplicitLocOpBuilder &b = block.code.b;
  Values rounded = splitLanes(b, elements);
  for (Value &element : rounded)
    element = arith::BitcastOp::create(
        b, b.getF32Type(),
        NVVM::ConvertFloatToTF32Op::create(b, b.getI32Type(), element,
                                           NVVM::FPRoundingMode::RNA));
  return joinLanes(b, rounded);
}

} // namespace mlir::lowering
