#include "cpu/Tile.h"

#include "cpu/Dots.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "support/Builders.h"
#include "support/Encodings.h"
#include "support/Target.h"

namespace mlir::lowering {

/// One long chain of additions would lose its small terms to rounding, so a
/// deep product is summed in runs of about this many terms.
constexpr int64_t kRun = 256;

/// Keeps LLVM from moving or reusing loads and stores across this point.
static void forgetMemory(ImplicitLocOpBuilder &b) {
  LLVM::FenceOp::create(b, LLVM::AtomicOrdering::seq_cst, "singlethread");
}

bool Tile::usesAmx() const {
  return packing.isForAmx && hasFeature(packing.target, "amx-bf16") &&
         rows % kAmxSide == 0 && schedule.getLanes() == kAmxSide;
}

Type Tile::getSumType() {
  if (packing.isDouble)
    return code.b.getF64Type();
  return packing.isInteger() && packing.countBlocks() == 1
             ? Type(code.b.getI32Type())
             : code.b.getF32Type();
}

Values Tile::createZeros(Type element) {
  Type type = withLanes(element, schedule.getLanes());
  return Values(rows * panels.countVectors(),
                arith::ConstantOp::create(code.b, code.b.getZeroAttr(type)));
}

Values Tile::start() {
  return createZeros(packing.isInteger() ? Type(code.b.getI32Type())
                                         : getSumType());
}

void Tile::stage(const Address &from, const Address &to, const Index &count,
                 Value zero) {
  // A dynamic count ends in single elements, fewer with a short vector.
  int64_t lanes = count.getConstant() ? schedule.getLanes() * packing.dot : 1;
  code.vectorLoop(
      Span::whole(count), std::max(lanes, kStagedLanes), [&](const Index &i) {
        code.store(convertRow(code.b, packing, code.load(from + i), zero),
                   to + i);
      });
}

/// Takes the steps of the panel's word that begins at the depth `k`.
Values Tile::addWord(ValueRange sums, ArrayRef<Address> lhs,
                     const Address &panel, const Index &k, ValueRange zeros) {
  Values next = sums;
  for (int64_t step = 0; step < packing.getStepsPerWord(); ++step) {
    // Loading the word again is cheaper than the registers that would hold it.
    if (step > 0 && rows > 1 && packing.isInteger())
      forgetMemory(code.b);
    Values weights = panels.loadOperands(panel, k, step, zeros);
    Index at = k + step * packing.dot + code.indices.getLaneNumber(packing.dot);
    next = addProducts(
        code.b, packing, next,
        [&](int64_t row) { return code.load(lhs[row] + at * termStride); },
        weights);
  }
  return next;
}

/// Runs of equal length where the depth allows it, as their loop is then fixed.
static int64_t chooseRunLength(std::optional<int64_t> depth) {
  for (int64_t length = kRun; depth && length >= kRun / 2; length -= 16)
    if (*depth % length == 0)
      return length;
  return kRun;
}

Values Tile::multiply(ArrayRef<Address> lhs, const Address &panel,
                      const Index &depth) {
  if (packing.countBlocks() > 1)
    return accumulate(createZeros(getSumType()), lhs, panel, depth);
  if (depth.getConstant().value_or(2 * kRun) < 2 * kRun)
    return accumulateRun(start(), lhs, panel, depth);
  return accumulate(start(), lhs, panel, depth);
}

Values Tile::multiplyRows(const Index &tile, const Address &matrix,
                          const Index &height, const Index &rowStride,
                          const Address &panel, const Index &depth) {
  SmallVector<Address> lhs;
  for (int64_t row = 0; row < rows; ++row)
    lhs.push_back(matrix + getRow(tile, row, height) * rowStride);
  return multiply(lhs, panel, depth);
}

void Tile::setZeros(function_ref<Value(int64_t)> getZero) {
  if (!packing.needsColumnSums())
    return;
  ImplicitLocOpBuilder &b = code.b;
  rowOffsets = llvm::map_to_vector(llvm::seq(rows), [&](int64_t row) {
    Value offset = createInteger(b, b.getI16Type(), -packing.getByteShift());
    if (Value zero = getZero(row))
      offset = arith::SubIOp::create(b, offset, zero);
    return createConversion(b, offset, getSumType());
  });
}

/// The true sums of one block of the depth, which are yet to be scaled. Floats
/// hold a block's whole numbers exactly.
Values Tile::finishBlock(ValueRange sums, const Index &block) {
  ImplicitLocOpBuilder &b = code.b;
  if (!packing.isInteger())
    return sums;
  auto convert = [&](Value x) {
    return widenElements(b, x, Encoding::S8, getSumType());
  };
  int64_t vectors = panels.countVectors();
  Values totals =
      llvm::map_to_vector(straightenSums(b, packing, sums, vectors), convert);
  Values ofColumns = panels.loadColumnSums(block);
  for (auto [row, offset] : llvm::enumerate(rowOffsets))
    for (auto [total, sum] : llvm::zip(
             MutableArrayRef(totals).drop_front(row * vectors), ofColumns))
      total = createMultiplyAdd(b, spread(b, offset, schedule.getLanes()),
                                convert(sum), total);
  return totals;
}

Values Tile::accumulate(ValueRange sums, ArrayRef<Address> lhs,
                        const Address &panel, const Index &depth) {
  int64_t blocks = packing.countBlocks();
  if (blocks == 1 &&
      (packing.isInteger() || depth.getConstant().value_or(kRun) < kRun))
    return accumulateRun(sums, lhs, panel, depth);
  int64_t length = blocks > 1 ? depth.getConstant().value_or(0) / blocks
                              : chooseRunLength(depth.getConstant());
  spill(sums, scratch, columns * streams);
  code.loop(
      Span::whole(code.indices.divideCeil(depth, length)),
      [&](const Index &number) {
        Span run = code.getChunk(number, length, depth);
        SmallVector<Address> rows;
        for (const Address &row : lhs)
          rows.push_back(row + run.begin * termStride);
        Values terms = finishBlock(
            accumulateRun(start(), rows, panel + run.begin * columns,
                          code.indices.pin(run.end - run.begin, length + 1),
                          blocks > 1 ? number : 0),
            number);
        // Or LLVM keeps the totals in registers, and spills the run's sums for
        // them.
        forgetMemory(code.b);
        Values factors = panels.loadScales(number);
        for (auto [i, term] : llvm::enumerate(terms)) {
          Address place = locate(int64_t(i), scratch, columns * streams);
          Value total = code.load(place);
          code.store(blocks > 1
                         ? createMultiplyAdd(code.b, term,
                                             factors[i % factors.size()], total)
                         : arith::AddFOp::create(code.b, total, term),
                     place);
        }
      });
  Values totals;
  for (int64_t i = 0; i < int64_t(sums.size()); ++i)
    totals.push_back(code.load(locate(i, scratch, columns * streams)));
  return totals;
}

Values Tile::accumulateRun(ValueRange sums, ArrayRef<Address> lhs,
                           const Address &panel, const Index &depth,
                           const Index &block) {
  int64_t terms = packing.getWordTerms();
  int64_t unroll =
      llvm::divideCeilSigned(schedule.getUnroll(), packing.getStepsPerWord());
  Values columnZeros = panels.loadZeros(block);
  auto addWords = [&](ValueRange sums, const Index &first, int64_t count) {
    Values next = sums;
    for (int64_t i = 0; i < count; ++i)
      next = addWord(next, lhs, panel, (first + i) * terms, columnZeros);
    return next;
  };
  Index words = code.indices.divide(depth, terms);
  Index rounds = code.indices.divide(words, unroll);
  Values partial = code.loop(
      Span::whole(rounds), sums, [&](const Index &i, ValueRange sums) {
        panels.prefetch(panel, i * (unroll * terms), unroll * terms);
        return addWords(sums, i * unroll, unroll);
      });
  Index done = rounds * unroll;
  if (std::optional<int64_t> rest = (words - done).getConstant())
    return addWords(partial, done, *rest);
  return code.loop(
      {done, words, words}, partial,
      [&](const Index &k, ValueRange sums) { return addWords(sums, k, 1); });
}

Values Tile::finish(ValueRange sums) {
  return packing.countBlocks() > 1 ? Values(sums) : finishBlock(sums, 0);
}

/// Where accumulator number `i` belongs in a matrix that starts at `first`.
Address Tile::locate(int64_t i, const Address &first, const Index &rowStride) {
  int64_t lanes = schedule.getLanes(), vectors = panels.countVectors();
  return first + (rowStride * (i / vectors) + i % vectors * lanes +
                  code.indices.getLaneNumber(lanes));
}

void Tile::spill(ValueRange sums, const Address &to, const Index &rowStride) {
  Address first = code.reinterpret(to, getElementTypeOrSelf(sums.front()));
  for (auto [i, sum] : llvm::enumerate(sums))
    code.store(sum, locate(int64_t(i), first, rowStride));
}

Index Tile::getRow(const Index &tile, int64_t row, const Index &height) {
  Index wanted = tile * rows + row;
  Index clamped = row == 0 ? wanted : code.indices.min(wanted, height - 1);
  return clamped == wanted ? wanted : code.indices.pin(clamped, height);
}

void Tile::drain(
    ValueRange sums, const Index &tile, const Index &panel, const Index &height,
    const Index &width,
    function_ref<void(const Index &, const Index &, Value)> finish) {
  spill(sums, scratch, columns * streams);
  drain(tile, panel, height, width, finish);
}

void Tile::drain(
    const Index &tile, const Index &panel, const Index &height,
    const Index &width,
    function_ref<void(const Index &, const Index &, Value)> finish) {
  Span down = code.getChunk(tile, rows, height);
  code.loop(down, [&](const Index &row) {
    panels.visitStreams(panel, [&](const Index &stream, const Index &number) {
      drainRow(scratch + ((row - down.begin) * streams + stream) * columns,
               number, width, [&](const Index &column, Value sum) {
                 finish(row, column, sum);
               });
    });
  });
}

void Tile::drainRow(const Address &sums, const Index &panel, const Index &width,
                    function_ref<void(const Index &, Value)> finish) {
  Span across = code.getChunk(panel, columns, width);
  int64_t lanes = schedule.getLanes();
  // Narrow results are packed together from several vectors.
  if (packing.lhs && schedule.getVectors() % 2 == 0)
    lanes *= 2;
  Address typed = code.reinterpret(sums, getSumType());
  auto visit = [&](const Index &column) {
    finish(column, code.load(typed + (column - across.begin)));
  };
  if (across.end - across.begin != columns)
    return code.vectorLoop(across, lanes, visit);
  for (int64_t first = 0; first < columns; first += lanes)
    visit(across.begin + first + code.indices.getLaneNumber(lanes));
}

Index Tile::countBlocks(const Index &height) {
  return code.indices.divideCeil(height, rows * perTask);
}

void Tile::visitTiles(const Index &block, const Index &height,
                      Code::Visit visit) {
  code.loop(
      code.getChunk(block, perTask, code.indices.divideCeil(height, rows)),
      visit);
}

} // namespace mlir::lowering
