// What the phases agree on about kernels.

#ifndef LOWERING_SUPPORT_KERNELS_H
#define LOWERING_SUPPORT_KERNELS_H

#include "dialect/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::lowering {

/// Reshapes with other ops between them need not cancel, and each then makes
/// the index arithmetic several times larger. A kernel reads through this many.
constexpr int64_t kMostReshapes = 2;

/// Bounds the emitter's recursion.
constexpr int64_t kDeepestKernel = 96;

/// Fewer tasks than this cannot keep the threads of a small machine level.
constexpr int64_t kLeastTasks = 16;

/// True for an op that decides the loop structure of its kernel.
bool isRoot(Operation *op);

/// The root of a kernel's body, or else the op whose result the body gives.
Operation *getRoot(Block &body);

/// An operand that a register tile reads in panels of columns.
struct PanelOperand {
  OpOperand *operand;
  /// How many leading dimensions select one matrix among many.
  int64_t batchRank;
};

SmallVector<PanelOperand> getPanelOperands(Operation *op);

/// True if the operand must be in memory, and not computed as it is read.
bool needsBuffer(OpOperand &operand);

/// The shape that a `#lowering.loops` schedule divides among tasks and lanes:
/// a scatter's window, or else the result without its serial axis, and with a
/// row as one dimension.
SmallVector<int64_t> getLoopShape(Operation *root);

/// The dimension along which each element of `root` depends on the others.
std::optional<int64_t> getSerialAxis(Operation *root);

/// True for a scatter in which two parts of the window may hit one element.
bool needsOneTask(Operation *root);

/// The dimension of a scatter's list of windows that tasks can share.
std::optional<int64_t> getSharedWindows(Operation *root);

/// How many trailing dimensions make a row of a softmax or a norm.
int64_t getRowRank(Operation *root);

/// The inputs of `op`, with theirs in place of those that are concatenations in
/// the same kernel.
SmallVector<Value> getPieces(ConcatOp op);

/// The hint `lowering.slope` of `op`, if it is gentle enough to be of use.
std::optional<double> getGentleSlope(Operation *op);

/// True if packing the right side takes longer than these rows' products.
bool hasFewRows(MatmulOp op);
bool areFewRows(ArrayRef<int64_t> rows);

/// True for a concatenation along a last dimension of a few elements, such as
/// the two parts of complex numbers. Its lanes can run along the one before.
bool interleavesPieces(Operation *root);

/// True for a scalar or splat constant, which costs a kernel nothing.
bool isLiteral(Operation *op);

/// Creates a kernel that computes `results`, from copies of the ops they depend
/// on for which `belongs` holds. `label` names it, and defaults to its root.
KernelOp createKernel(ImplicitLocOpBuilder &b, ValueRange results,
                      function_ref<bool(Operation *)> belongs,
                      StringRef label = "");

/// A kernel's body as a function of its own, which is in no module yet.
struct KernelFunction {
  OwningOpRef<func::FuncOp> function;
  /// What to pass for its arguments.
  SmallVector<Value> inputs;
};

KernelFunction createKernelFunction(KernelOp kernel);

/// A hash of `op`'s text, without locations.
std::string hashText(Operation *op);

} // namespace mlir::lowering

#endif
