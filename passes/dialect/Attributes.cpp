// The rules that a schedule must keep whatever its kernel is. The upper limits
// keep the generated code small, and its index arithmetic from overflowing.

#include "dialect/Dialect.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::lowering {

constexpr int64_t kMostLanes = 64, kMostAccumulators = 64, kMostUnrolled = 16;
constexpr int64_t kMostPrefetched = 256, kLargestTask = 1 << 30;
constexpr int64_t kMostPatchTiles = 256, kWidestSquare = 16;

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

  Rules &lanes(StringRef name, int64_t value) {
    return range(name, value, 1, kMostLanes)
        .require(llvm::isPowerOf2_64(value), name + " must be a power of 2");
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

LogicalResult
TileScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                         int64_t rows, int64_t vectors, int64_t lanes,
                         int64_t unroll, int64_t tilesPerTask, int64_t prefetch,
                         DenseI64ArrayAttr order) {
  Rules rules{emitError};
  rules.range("rows", rows, 1, kMostAccumulators)
      .range("vectors", vectors, 1, kMostAccumulators)
      .range("lanes", lanes, 2, kMostLanes)
      .lanes("lanes", lanes)
      .range("unroll", unroll, 1, kMostUnrolled)
      .range("tiles_per_task", tilesPerTask, 1, kLargestTask)
      .range("prefetch", prefetch, 0, kMostPrefetched)
      .order(order, 3);
  if (rules.hold)
    rules.range("rows times vectors", rows * vectors, 1, kMostAccumulators);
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

} // namespace mlir::lowering
