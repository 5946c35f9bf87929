#ifndef LOWERING_CPU_PANELS_H
#define LOWERING_CPU_PANELS_H

#include "emit/Elements.h"
#include "support/Packing.h"

namespace mlir::lowering {

/// A line of the cache.
constexpr int64_t kLineBits = 512, kLineFloats = 16;

/// Reads the packed right factor of a register tile, with one value for each of
/// the tile's vectors. An offset in a panel counts weights, however many a byte
/// holds.
class Panels {
public:
  Panels(Code &code, TileScheduleAttr schedule, const Packing &packing)
      : code(code), schedule(schedule), packing(packing),
        columns(schedule.getColumns()) {}

  /// Of all the streams.
  int64_t countVectors() const {
    return schedule.getVectors() * schedule.getStreams();
  }

  /// Goes to the panel `number` of a matrix, which has `count` panels of
  /// `depth` and follows `before` others. Only f32 in one stream can do without
  /// this.
  void open(Elements &elements, const Index &before, const Index &number,
            const Index &count, const Index &depth);

  /// Visits each stream that has a panel, with its number. The first has
  /// `panel`.
  void visitStreams(const Index &panel,
                    function_ref<void(const Index &, const Index &)> visit);

  /// The operands of a `step` in the word that begins at the depth `k`.
  Values loadOperands(const Address &panel, const Index &k, int64_t step,
                      ValueRange zeros);

  /// Nulls if there are none.
  Values loadZeros(const Index &block);
  Values loadScales(const Index &block);
  Values loadColumnSums(const Index &block);

  /// Makes `prefetch` ask for a share of the panel after `panel`, which is
  /// `depth` deep. The tile is the `nth` of its task.
  void prefetchAfter(const Address &panel, const Index &depth,
                     const Index &nth);

  /// For the `terms` that begin at the depth `k`.
  void prefetch(const Address &panel, const Index &k, int64_t terms);

private:
  Index locateColumn(int64_t vector, const Index &panelSize, int64_t terms = 1);
  Values loadColumns(const Address &first);
  Address getStored(const Address &weights);

  Code &code;
  TileScheduleAttr schedule;
  Packing packing;
  int64_t columns;

  Address scales, zeros, columnSums;
  /// How many panels after the first stream's each stream reads.
  Indices streamPanels = {0};
  Index panelDepth, panelCount, streamDistance;
  /// Where the current panel starts, and the offset to prefetch from.
  Index panelStart;
  std::optional<Index> prefetchStart;
};

} // namespace mlir::lowering

#endif
