#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/Constants.h"
#include "support/ControlFlow.h"
#include "support/Halves.h"
#include "support/Kernels.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_FOLDSCALES
#include "graph/Passes.h.inc"

namespace {
/// A multiplication or an addition of a constant that varies only by channel.
struct Step {
  linalg::GenericOp op;
  bool multiplies;
  /// Indexed by one loop, over the channels.
  Input constant;
};
} // namespace

static std::optional<Step> matchStepAfter(Value value, Constants &constants) {
  if (!value.hasOneUse())
    return std::nullopt;
  OpOperand &use = *value.use_begin();
  auto op = dyn_cast<linalg::GenericOp>(use.getOwner());
  if (!op || op->getBlock() != value.getParentBlock() ||
      op.getNumDpsInputs() != 2 || !op.isAllParallelLoops() ||
      op.getResultTypes() != ArrayRef(value.getType()) ||
      !op.isDpsInput(&use) || !op.getMatchingIndexingMap(&use).isIdentity())
    return std::nullopt;

  Block *body = op.getBody();
  Operation *arithmetic = &body->front();
  if (!isa<arith::MulFOp, arith::AddFOp>(arithmetic) ||
      body->back().getOperand(0) != arithmetic->getResult(0) ||
      !llvm::is_contained(arithmetic->getOperands(), body->getArgument(0)) ||
      !llvm::is_contained(arithmetic->getOperands(), body->getArgument(1)))
    return std::nullopt;

  OpOperand *other = op.getDpsInputOperand(1 - use.getOperandNumber());
  if (!constants.contains(other->get()))
    return std::nullopt;
  MLIRContext *context = op.getContext();
  Input constant = {other->get(), {}};
  for (AffineExpr index : op.getMatchingIndexingMap(other).getResults()) {
    if (index == getAffineDimExpr(op.getNumLoops() - 1, context))
      index = getAffineDimExpr(0, context);
    else if (!isa<AffineConstantExpr>(index))
      return std::nullopt;
    constant.index.push_back(index);
  }
  return Step{op, isa<arith::MulFOp>(arithmetic), constant};
}

/// Multiplies each output channel's weights by its entry of `scale`.
static Value scaleWeights(ImplicitLocOpBuilder &b, Operation *root,
                          Value weights, Value scale) {
  RankedTensorType type = typeOf(weights);
  AffineExpr channel = b.getAffineDimExpr(type.getRank() - 1);
  if (isa<ConvOp>(root) && type.getDimSize(0) > 1)
    channel = b.getAffineDimExpr(0) * type.getShape().back() + channel;
  return createBinary<arith::MulFOp>(b, weights, {scale, {channel}});
}

static void foldScale(Operation *root, Constants &constants) {
  OpOperand &weights = *getPanelOperands(root).front().operand;
  Value result = root->getResult(0);
  // Scaled weights would no longer be halves.
  if (!constants.contains(weights.get()) || getHalf(root))
    return;
  SmallVector<Step> steps;
  Value last = result;
  while (std::optional<Step> step = matchStepAfter(last, constants)) {
    steps.push_back(*step);
    last = step->op.getResult(0);
  }
  if (llvm::none_of(steps, [](const Step &step) { return step.multiplies; }))
    return;

  SmallVector<Location> locations;
  for (Step &step : steps)
    locations.push_back(step.op.getLoc());
  ImplicitLocOpBuilder b(FusedLoc::get(root->getContext(), locations),
                         steps.back().op);
  Size channels = getSizes(b, result).back();
  Value scale, shift;
  for (const Step &step : steps) {
    if (step.multiplies) {
      scale = scale ? createBinary<arith::MulFOp>(b, scale, step.constant)
                    : createView(b, channels, step.constant);
      if (shift)
        shift = createBinary<arith::MulFOp>(b, shift, step.constant);
    } else {
      shift = shift ? createBinary<arith::AddFOp>(b, shift, step.constant)
                    : createView(b, channels, step.constant);
    }
  }

  Value scaled = scaleWeights(b, root, weights.get(), scale);
  Operation *folded = b.clone(*root);
  folded->setOperand(weights.getOperandNumber(), scaled);
  result = folded->getResult(0);
  if (shift)
    result = createBinary<arith::AddFOp>(
        b, result, {shift, {b.getAffineDimExpr(typeOf(result).getRank() - 1)}});
  last.replaceAllUsesWith(result);
}

namespace {
struct FoldScales : impl::FoldScalesBase<FoldScales> {
  void runOnOperation() override {
    if (getOperation().isExternal())
      return;
    Constants constants(getOperation());
    for (Operation *op : getGraphOps(getOperation().front()))
      if (isa<MatmulOp, ConvOp>(op))
        foldScale(op, constants);
    eraseDeadOps(getOperation().front());
  }
};
} // namespace

} // namespace mlir::lowering
