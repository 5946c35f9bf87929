// The schedule that each algorithm gets from the shapes and the target.

#ifndef LOWERING_SCHEDULE_DEFAULTS_H
#define LOWERING_SCHEDULE_DEFAULTS_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// A task should read about this many elements, to be worth waking a thread.
constexpr int64_t kTaskElements = 8192;

inline int64_t getFloatLanes(TargetAttr target) {
  return target.getVectorBits() / 32;
}

TileScheduleAttr selectTiles(Operation *root, TargetAttr target);

WinogradScheduleAttr selectWinograd(ConvOp op, TargetAttr target);

/// True if `selectWinograd` should be clearly faster than `selectTiles`.
bool prefersWinograd(ConvOp op, TargetAttr target);

RowScheduleAttr selectRows(Operation *root, TargetAttr target);

LoopScheduleAttr selectLoops(Operation *root, TargetAttr target);

TransposeScheduleAttr selectTranspose(Operation *root, TargetAttr target);

/// True if `selectLoops` would load its vectors one element at a time.
bool prefersTranspose(Operation *root, TargetAttr target);

} // namespace mlir::lowering

#endif
