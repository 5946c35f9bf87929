// The schedule that each algorithm gets from the shapes and the target.

#ifndef LOWERING_SCHEDULE_DEFAULTS_H
#define LOWERING_SCHEDULE_DEFAULTS_H

#include "dialect/Dialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "support/Constants.h"

namespace mlir::lowering {

/// A task should read about this many elements, to be worth waking a thread.
constexpr int64_t kTaskElements = 8192;

inline int64_t getFloatLanes(TargetAttr target) {
  return target.getVectorBits() / 32;
}

TileScheduleAttr selectTiles(Operation *root, Constants &constants,
                             TargetAttr target);

WinogradScheduleAttr selectWinograd(ConvOp op, Constants &constants,
                                    TargetAttr target);

/// Nothing if `selectWinograd` should be clearly faster than `selectTiles`, and
/// else the estimate that says otherwise.
std::string findWinogradLoss(ConvOp op, Constants &constants,
                             TargetAttr target);

RowScheduleAttr selectRows(Operation *root, TargetAttr target);

RowScheduleAttr selectResample(ResampleOp op, TargetAttr target);

LoopScheduleAttr selectLoops(Operation *root, TargetAttr target);

/// True if a tile would have one column, or too few rows to pay for packing the
/// right side at each call.
bool prefersLoops(MatmulOp op, Constants &constants);

TransposeScheduleAttr selectTranspose(Operation *root, TargetAttr target);

/// True if `selectLoops` would load its vectors one element at a time.
bool prefersTranspose(Operation *root, TargetAttr target);

ThreadScheduleAttr selectThreads(Operation *root, TargetAttr target);

SquareScheduleAttr selectSquares(Operation *root);

BlockScheduleAttr selectBlocks(Operation *root, Constants &constants,
                               TargetAttr target);

/// The multiprocessors of the largest GPU of the target's generation.
int64_t countProcessors(TargetAttr target);

/// The dimension of `tensor` along which a kernel with this `body` reads
/// neighbouring elements to compute it.
int64_t findContiguousDim(Value tensor, Block &body);

/// How many trailing dimensions of `root`'s loops its kernel walks as if they
/// were one.
int64_t countFlatLoops(Operation *root);

/// True if neighbours along `op`'s last loop are neighbours in an input, while
/// neighbouring results read elements that are far apart.
bool reducesAlongRows(linalg::GenericOp op);

} // namespace mlir::lowering

#endif
