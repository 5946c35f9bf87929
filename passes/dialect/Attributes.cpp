#include "dialect/Dialect.h"

namespace mlir::lowering {

using EmitError = function_ref<InFlightDiagnostic()>;

static LogicalResult verifyPositive(EmitError emitError,
                                    ArrayRef<int64_t> values) {
  if (llvm::any_of(values, [](int64_t value) { return value < 1; }))
    return emitError() << "every count in a schedule must be at least 1";
  return success();
}

LogicalResult LoopScheduleAttr::verify(EmitError emitError,
                                       DenseI64ArrayAttr tile, int64_t lanes,
                                       int64_t reductionLanes) {
  if (failed(verifyPositive(emitError, {lanes, reductionLanes})))
    return failure();
  ArrayRef<int64_t> sizes = tile;
  if (sizes.empty() || *llvm::min_element(sizes) < 0)
    return emitError() << "a tile needs at least one size, and none below 0";
  if (sizes.back() % lanes != 0)
    return emitError() << "the last tile size must be a multiple of the lanes";
  return success();
}

LogicalResult RowScheduleAttr::verify(EmitError emitError, int64_t rowsPerTask,
                                      int64_t lanes) {
  return verifyPositive(emitError, {rowsPerTask, lanes});
}

LogicalResult TileScheduleAttr::verify(EmitError emitError, int64_t rows,
                                       int64_t vectors, int64_t lanes,
                                       int64_t unroll, int64_t tilesPerTask,
                                       int64_t prefetch) {
  if (prefetch < 0)
    return emitError() << "prefetch must not be negative";
  return verifyPositive(emitError,
                        {rows, vectors, lanes, unroll, tilesPerTask});
}

} // namespace mlir::lowering
