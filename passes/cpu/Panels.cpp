#include "cpu/Panels.h"

#include "cpu/Dots.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::lowering {

void Panels::open(Elements &elements, const Index &before, const Index &number,
                  const Index &count, const Index &depth) {
  int64_t streams = schedule.getStreams();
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
  auto locate = [&](Value tensor) {
    return tensor ? elements.getAddress(tensor) +
                        (before + number) * (packing.countBlocks() * columns)
                  : Address();
  };
  scales = locate(packing.rhs.getScale());
  zeros = locate(packing.rhs.getZero());
  columnSums = locate(packing.rhs.getSums());
}

void Panels::visitStreams(
    const Index &panel,
    function_ref<void(const Index &, const Index &)> visit) {
  if (schedule.getStreams() == 1)
    return visit(0, panel);
  code.loop(Span::whole(schedule.getStreams()), [&](const Index &stream) {
    Index number = panel + stream * streamDistance;
    code.when(code.isWithin(number, panelCount),
              [&] { visit(stream, code.indices.pin(number, panelCount)); });
  });
}

/// The offset of the first column of the tile's `vector`, where a panel has
/// `panelSize` elements in each column, `terms` of them together.
Index Panels::locateColumn(int64_t vector, const Index &panelSize,
                           int64_t terms) {
  return streamPanels[vector / schedule.getVectors()] * panelSize * columns +
         vector % schedule.getVectors() * schedule.getLanes() * terms;
}

/// A vector for each of the tile's, from panels with a row for each block.
Values Panels::loadColumns(const Address &first) {
  Index lane = code.indices.getLaneNumber(schedule.getLanes());
  return llvm::map_to_vector(llvm::seq(countVectors()), [&](int64_t i) {
    return first.buffer
               ? code.load(first +
                           (locateColumn(i, packing.countBlocks()) + lane))
               : Value();
  });
}

Values Panels::loadZeros(const Index &block) {
  return loadColumns(zeros + block * columns);
}

Values Panels::loadScales(const Index &block) {
  return loadColumns(scales + block * columns);
}

Values Panels::loadColumnSums(const Index &block) {
  return loadColumns(columnSums + block * columns);
}

Address Panels::getStored(const Address &weights) {
  return {weights.buffer, packing.getWeightBits() == 4
                              ? code.indices.divide(weights.offset, 2)
                              : weights.offset};
}

Values Panels::loadOperands(const Address &panel, const Index &k, int64_t step,
                            ValueRange zeros) {
  int64_t terms = packing.getWordTerms();
  Index lane = code.indices.getLaneNumber(
      schedule.getLanes() * terms / (packing.getWeightBits() == 4 ? 2 : 1));
  return llvm::map_to_vector(llvm::seq(countVectors()), [&](int64_t i) {
    Address first = panel + (k * columns + locateColumn(i, panelDepth, terms));
    return convertColumns(code.b, packing, code.load(getStored(first) + lane),
                          step, zeros[i]);
  });
}

void Panels::prefetchAfter(const Address &panel, const Index &depth,
                           const Index &nth) {
  panelStart = panel.offset;
  prefetchStart =
      panel.offset + depth * (nth * schedule.getPrefetch() + columns);
}

void Panels::prefetch(const Address &panel, const Index &k, int64_t terms) {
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

} // namespace mlir::lowering
