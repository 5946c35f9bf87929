#include "cpu/Tile.h"

#include "cpu/Dots.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "support/Builders.h"
#include "support/SmallFloats.h"

namespace mlir::lowering {

/// One long chain of additions would lose its small terms to rounding, so a
/// deep product is summed in runs of about this many terms.
constexpr int64_t kRun = 256;

/// Keeps LLVM from moving or reusing loads and stores across this point.
static void forgetMemory(ImplicitLocOpBuilder &b) {
  LLVM::FenceOp::create(b, LLVM::AtomicOrdering::seq_cst, "singlethread");
}

Type Tile::getSumType() {
  return packing.isInteger() && packing.countBlocks() == 1
             ? Type(code.b.getI32Type())
             : code.b.getF32Type();
}

Values Tile::start() {
  Type type = withLanes(packing.isInteger() ? Type(code.b.getI32Type())
                                            : code.b.getF32Type(),
                        schedule.getLanes());
  return Values(rows * countVectors(),
                arith::ConstantOp::create(code.b, code.b.getZeroAttr(type)));
}

void Tile::openPanel(Elements &elements, const Index &before,
                     const Index &number, const Index &count,
                     const Index &depth) {
  panelDepth = depth;
  panelCount = count;
  // So each stream runs on from one task to the next. The last panel repeats.
  streamDistance = code.indices.divideCeil(count, streams);
  streamPanels = {0};
  for (int64_t stream = 1; stream < streams; ++stream)
    streamPanels.push_back(
        code.indices.min(streamDistance * stream, count - 1 - number));
  if (!packing.rhs)
    return;
  auto locate = [&](Value tensor, int64_t blocks) {
    return tensor ? elements.getAddress(tensor) +
                        (before + number) * (blocks * columns)
                  : Address();
  };
  scales = locate(packing.rhs.getScale(), packing.countBlocks());
  zeros = locate(packing.rhs.getZero(), packing.countBlocks());
  columnSums = locate(packing.rhs.getSums(), 1);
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

/// The offset of the first column of the tile's `vector`, where a panel has
/// `panelSize` elements in each column, `terms` of them together.
Index Tile::locateColumn(int64_t vector, const Index &panelSize,
                         int64_t terms) {
  return streamPanels[vector / schedule.getVectors()] * panelSize * columns +
         vector % schedule.getVectors() * schedule.getLanes() * terms;
}

/// A vector for each of the tile's, from panels that are `blocks` deep.
Values Tile::loadColumns(const Address &first, int64_t blocks) {
  Index lane = code.indices.getLaneNumber(schedule.getLanes());
  return llvm::map_to_vector(llvm::seq(countVectors()), [&](int64_t i) {
    return code.load(first + (locateColumn(i, blocks) + lane));
  });
}

Values Tile::loadZeros(const Index &block) {
  return zeros.buffer
             ? loadColumns(zeros + block * columns, packing.countBlocks())
             : Values(countVectors());
}

Address Tile::getStored(const Address &weights) {
  return {weights.buffer, packing.getWeightBits() == 4
                              ? code.indices.divide(weights.offset, 2)
                              : weights.offset};
}

/// Takes the steps of the panel's word that begins at the depth `k`.
Values Tile::addWord(ValueRange sums, ArrayRef<Address> lhs,
                     const Address &panel, const Index &k, ValueRange zeros) {
  int64_t lanes = schedule.getLanes(), terms = packing.getWordTerms();
  int64_t stored = lanes * terms / (packing.getWeightBits() == 4 ? 2 : 1);
  Values next = sums;
  for (int64_t step = 0; step < packing.getStepsPerWord(); ++step) {
    // Loading the word again is cheaper than the registers that would hold it.
    if (step > 0 && rows > 1 && packing.isInteger())
      forgetMemory(code.b);
    Values weights;
    for (int64_t i = 0; i < countVectors(); ++i) {
      Address first =
          panel + (k * columns + locateColumn(i, panelDepth, terms));
      Value word =
          code.load(getStored(first) + code.indices.getLaneNumber(stored));
      weights.push_back(convertColumns(code.b, packing, word, step, zeros[i]));
    }
    Index at = k + step * packing.dot + code.indices.getLaneNumber(packing.dot);
    next = addProducts(
        code.b, packing, next,
        [&](int64_t row) { return code.load(lhs[row] + at); }, weights);
  }
  return next;
}

void Tile::prefetchAfter(const Address &panel, const Index &depth,
                         const Index &nth) {
  panelStart = panel.offset;
  prefetchStart =
      panel.offset + depth * (nth * schedule.getPrefetch() + columns);
}

/// For the `terms` that begin at the depth `k`.
void Tile::prefetch(const Address &panel, const Index &k, int64_t terms) {
  constexpr int64_t kLineBits = 512;
  constexpr uint32_t kIntoLevel2 = 2;
  if (!prefetchStart)
    return;
  int64_t perTerm = schedule.getPrefetch();
  Index done = code.indices.divide(panel.offset - panelStart, columns) + k;
  for (int64_t i = 0; i < perTerm * terms;
       i += kLineBits / packing.getWeightBits()) {
    Address ahead =
        getStored({panel.buffer, *prefetchStart + done * perTerm + i});
    memref::PrefetchOp::create(code.b, ahead.buffer,
                               code.indices.emit(ahead.offset),
                               /*isWrite=*/false, kIntoLevel2,
                               /*isDataCache=*/true);
  }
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
    return accumulate(
        Values(rows * countVectors(),
               createFloat(code.b, withLanes(getSumType(), schedule.getLanes()),
                           0)),
        lhs, panel, depth);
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

/// The sums of one block of the depth, as floats that are yet to be scaled.
Values Tile::finishBlock(ValueRange sums) {
  Values floats = straightenSums(code.b, packing, sums, countVectors());
  if (packing.isInteger())
    for (Value &sum : floats)
      sum =
          arith::SIToFPOp::create(code.b, withElement(sum, getSumType()), sum);
  return floats;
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
          rows.push_back(row + run.begin);
        Values terms = finishBlock(
            accumulateRun(start(), rows, panel + run.begin * columns,
                          code.indices.pin(run.end - run.begin, length + 1),
                          blocks > 1 ? number : 0));
        // Or LLVM keeps the totals in registers, and spills the run's sums for
        // them.
        forgetMemory(code.b);
        Values factors = blocks > 1
                             ? loadColumns(scales + number * columns, blocks)
                             : Values();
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
  Values columnZeros = loadZeros(block);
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
        prefetch(panel, i * (unroll * terms), unroll * terms);
        return addWords(sums, i * unroll, unroll);
      });
  Index done = rounds * unroll;
  if (std::optional<int64_t> rest = (words - done).getConstant())
    return addWords(partial, done, *rest);
  return code.loop(
      {done, words, words}, partial,
      [&](const Index &k, ValueRange sums) { return addWords(sums, k, 1); });
}

Values Tile::finish(ValueRange sums, function_ref<Value(int64_t)> getZero) {
  ImplicitLocOpBuilder &b = code.b;
  int64_t vectors = countVectors();
  Values totals = packing.countBlocks() > 1
                      ? Values(sums)
                      : straightenSums(b, packing, sums, vectors);
  if (!columnSums.buffer)
    return totals;
  Values ofColumns = loadColumns(columnSums, 1);
  for (int64_t row = 0; row < rows; ++row) {
    Value factor = createInteger(b, b.getI16Type(), -packing.getByteShift());
    if (Value zero = getZero(row))
      factor = arith::SubIOp::create(b, factor, zero);
    factor = spread(b, createConversion(b, factor, getSumType()),
                    schedule.getLanes());
    for (auto [total, sum] : llvm::zip(
             MutableArrayRef(totals).drop_front(row * vectors), ofColumns))
      total = createMultiplyAdd(b, factor, sum, total);
  }
  return totals;
}

/// Where accumulator number `i` belongs in a matrix that starts at `first`.
Address Tile::locate(int64_t i, const Address &first, const Index &rowStride) {
  int64_t lanes = schedule.getLanes(), vectors = countVectors();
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
  Span down = code.getChunk(tile, rows, height);
  code.loop(down, [&](const Index &row) {
    code.loop(Span::whole(streams), [&](const Index &stream) {
      auto drainPanel = [&](const Index &number) {
        drainRow(scratch + ((row - down.begin) * streams + stream) * columns,
                 number, width, [&](const Index &column, Value sum) {
                   finish(row, column, sum);
                 });
      };
      if (streams == 1)
        return drainPanel(panel);
      Index number = panel + stream * streamDistance;
      code.when(code.isWithin(number, panelCount),
                [&] { drainPanel(code.indices.pin(number, panelCount)); });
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
