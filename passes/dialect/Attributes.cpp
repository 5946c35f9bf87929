// The rules that a schedule must keep whatever its kernel is. The upper limits
// keep the generated code small, and its index arithmetic from overflowing.

#include "dialect/Dialect.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::lowering {

constexpr int64_t kMostLanes = 64, kMostAccumulators = 64, kMostUnrolled = 16;
constexpr int64_t kMostPrefetched = 256, kLargestTask = 1 << 30;
constexpr int64_t kMostPatchTiles = 256, kWidestSquare = 16;
constexpr int64_t kMostThreads = 1024, kMostThreadLanes = 8, kMostSplits = 256;
constexpr int64_t kLongestBlockSide = 256, kMostWarps = 8,
                  kMostThreadSums = 128;

namespace {
/// Reports the first rule that is broken.
struct Rules {
  function_ref<InFlightDiagnostic()> emitError;
  bool hold = true;

  Rules &require(bool condition, const Twine &rule) {
    if (hold && !condition)
      emitError() << rule;
    hold &= condition;
    return *this;
  }

  Rules &range(StringRef name, int64_t value, int64_t least, int64_t most) {
    return require(least <= value && value <= most, name + " must be from " +
                                                        Twine(least) + " to " +
                                                        Twine(most));
  }

  Rules &power(StringRef name, int64_t value, int64_t least, int64_t most) {
    return range(name, value, least, most)
        .require(llvm::isPowerOf2_64(value), name + " must be a power of 2");
  }

  Rules &lanes(StringRef name, int64_t value) {
    return power(name, value, 1, kMostLanes);
  }

  Rules &multiple(StringRef name, int64_t value, int64_t unit) {
    return require(value % unit == 0,
                   name + " must be a multiple of " + Twine(unit));
  }

  Rules &order(DenseI64ArrayAttr order, int64_t loops) {
    return require(
        !order || (order.size() == loops && isPermutationVector(order)),
        "order must list each loop from 0 to " + Twine(loops - 1) + " once");
  }
};
} // namespace

LogicalResult
LoopScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                         DenseI64ArrayAttr tile, int64_t lanes,
                         int64_t reductionLanes, int64_t rows,
                         DenseI64ArrayAttr order) {
  Rules rules{emitError};
  rules.lanes("lanes", lanes).lanes("reduction_lanes", reductionLanes);
  rules.range("rows", rows, 1, kMostUnrolled);
  rules.require(!tile.empty(), "tile needs at least one size");
  for (int64_t size : tile.asArrayRef())
    rules.range("each size in tile", size, 0, kLargestTask);
  if (rules.hold)
    rules.require(tile.asArrayRef().back() % lanes == 0,
                  "the last size in tile must be a multiple of lanes");
  return success(rules.order(order, tile.size()).hold);
}

LogicalResult
RowScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                        int64_t rowsPerTask, int64_t lanes) {
  return success(Rules{emitError}
                     .range("rows_per_task", rowsPerTask, 1, kLargestTask)
                     .lanes("lanes", lanes)
                     .hold);
}

LogicalResult TileScheduleAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, int64_t rows, int64_t vectors,
    int64_t lanes, int64_t unroll, int64_t tilesPerTask, int64_t prefetch,
    DenseI64ArrayAttr order, int64_t dot, int64_t streams, int64_t group) {
  Rules rules{emitError};
  rules.range("rows", rows, 1, kMostAccumulators)
      .range("vectors", vectors, 1, kMostAccumulators)
      .range("lanes", lanes, 2, kMostLanes)
      .lanes("lanes", lanes)
      .range("unroll", unroll, 1, kMostUnrolled)
      .range("tiles_per_task", tilesPerTask, 1, kLargestTask)
      .range("prefetch", prefetch, 0, kMostPrefetched)
      .power("dot", dot, 1, kAmxDot)
      .require(dot != kMatrixDot || (rows % 2 == 0 && lanes == 4),
               "with dot=8, rows must be even and lanes must be 4")
      .range("streams", streams, 1, kMostUnrolled)
      .range("group", group, 0, kMostAccumulators)
      .order(order, 3);
  int64_t mostSums = kMostAccumulators * (dot == kAmxDot ? 4 : 1);
  if (rules.hold)
    rules.range("rows times vectors", rows * vectors, 1, mostSums)
        .range("streams times vectors", streams * vectors, 1,
               kMostAccumulators);
  return success(rules.hold);
}

LogicalResult
WinogradScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                             int64_t patch, TileScheduleAttr tiles) {
  return success(
      Rules{emitError}
          .require(patch == 2 || patch == 4, "patch must be 2 or 4")
          .range("tiles_per_task", tiles.getTilesPerTask(), 1, kMostPatchTiles)
          .hold);
}

LogicalResult
TransposeScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                              int64_t along, DenseI64ArrayAttr tile,
                              int64_t lanes) {
  Rules rules{emitError};
  rules.require(along >= 0, "along must not be negative")
      .range("lanes", lanes, 2, kWidestSquare)
      .lanes("lanes", lanes)
      .require(tile.size() == 2, "tile needs two sizes");
  for (int64_t size : tile.asArrayRef())
    if (rules.range("each size in tile", size, 1, kLargestTask).hold)
      rules.require(size % lanes == 0,
                    "each size in tile must be a multiple of lanes");
  return success(rules.hold);
}

LogicalResult
ThreadScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                           int64_t threads, int64_t lanes, int64_t team,
                           int64_t across, int64_t splits) {
  return success(Rules{emitError}
                     .power("threads", threads, kWarpSize, kMostThreads)
                     .power("lanes", lanes, 1, kMostThreadLanes)
                     .power("team", team, 1, threads)
                     .range("across", across, 0, 1)
                     .range("splits", splits, 1, kMostSplits)
                     .hold);
}

LogicalResult BlockScheduleAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, int64_t rows, int64_t columns,
    int64_t depth, int64_t warpsDown, int64_t warpsAcross, int64_t splits,
    int64_t tensorCores, int64_t packed, int64_t transposed) {
  Rules rules{emitError};
  rules.power("rows", rows, 4, kLongestBlockSide)
      .power("columns", columns, 8, kLongestBlockSide)
      .range("depth", depth, 16, kLongestBlockSide)
      .multiple("depth", depth, 16)
      .power("warps_down", warpsDown, 1, kMostWarps)
      .power("warps_across", warpsAcross, 1, kMostWarps)
      .range("splits", splits, 1, kMostSplits)
      .range("tensor_cores", tensorCores, 0, 1)
      .range("packed", packed, 0, 1)
      .range("transposed", transposed, 0, 1)
      .require(!packed || !transposed, "panels cannot be read transposed");
  if (!rules.hold)
    return failure();
  int64_t warps = warpsDown * warpsAcross;
  return success(
      rules.range("warps_down times warps_across", warps, 1, kMostWarps)
          .multiple("rows", rows, warpsDown * (tensorCores ? 16 : 4))
          .multiple("columns", columns, warpsAcross * (tensorCores ? 16 : 8))
          .range("the sums of one thread", rows * columns / (warps * kWarpSize),
                 1, kMostThreadSums)
          .hold);
}

} // namespace mlir::lowering
