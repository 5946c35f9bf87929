#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "support/Builders.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERCONTROLFLOW
#include "graph/Passes.h.inc"

static bool travelsAsScalar(RankedTensorType type) {
  return type.getRank() == 0 && type.getElementType().isInteger();
}

/// What crosses a region's edge in place of `tensors`.
static SmallVector<Value> takeApart(ImplicitLocOpBuilder &b,
                                    ValueRange tensors) {
  SmallVector<Value> parts;
  for (Value tensor : tensors) {
    if (travelsAsScalar(typeOf(tensor))) {
      parts.push_back(tensor::ExtractOp::create(b, tensor, ValueRange()));
      continue;
    }
    parts.push_back(tensor);
    parts.append(getDynamicSizes(b, typeOf(tensor), getSizes(b, tensor)));
  }
  return parts;
}

/// Undoes `takeApart`, for tensors of `types`.
static SmallVector<Value> putTogether(ImplicitLocOpBuilder &b, TypeRange types,
                                      ValueRange parts) {
  SmallVector<Value> tensors;
  for (Type each : types) {
    auto type = cast<RankedTensorType>(each);
    Value tensor = parts.front();
    ValueRange sizes = parts.slice(1, type.getNumDynamicDims());
    parts = parts.drop_front(1 + sizes.size());
    if (travelsAsScalar(type))
      tensor = tensor::FromElementsOp::create(b, type, tensor);
    else if (!sizes.empty())
      tensor = BindSizesOp::create(b, type, tensor, sizes);
    tensors.push_back(tensor);
  }
  return tensors;
}

/// Copies the ops of `block`, and returns what its terminator would be given.
static SmallVector<Value> copyBlock(ImplicitLocOpBuilder &b, Block &block,
                                    ValueRange arguments) {
  IRMapping copies;
  copies.map(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator())
    b.clone(op, copies);
  return llvm::map_to_vector(block.back().getOperands(), [&](Value value) {
    return copies.lookupOrDefault(value);
  });
}

static Operation *lower(ImplicitLocOpBuilder &b, scf::WhileOp op) {
  Value enters = copyBlock(b, *op.getBeforeBody(), op.getInits()).front();
  SmallVector<Value> inits = takeApart(b, op.getInits());
  auto types = llvm::to_vector(ValueRange(inits).getTypes());
  auto loop = LoopOp::create(b, types, enters, inits, ValueRange());

  Block *body = b.createBlock(&loop.getBody(), {}, types,
                              SmallVector<Location>(types.size(), b.getLoc()));
  SmallVector<Value> next =
      copyBlock(b, *op.getAfterBody(),
                putTogether(b, op.getResultTypes(), body->getArguments()));
  SmallVector<Value> yielded = takeApart(b, next);
  yielded.push_back(copyBlock(b, *op.getBeforeBody(), next).front());
  YieldOp::create(b, yielded);
  return loop;
}

static Operation *lower(ImplicitLocOpBuilder &b, scf::IfOp op) {
  for (scf::YieldOp yield : {op.thenYield(), op.elseYield()}) {
    b.setInsertionPoint(yield);
    yield->setOperands(takeApart(b, yield.getOperands()));
  }
  b.setInsertionPoint(op);
  auto branch = scf::IfOp::create(b, op.thenYield().getOperandTypes(),
                                  op.getCondition(), /*addThenBlock=*/false,
                                  /*addElseBlock=*/false);
  branch.getThenRegion().takeBody(op.getThenRegion());
  branch.getElseRegion().takeBody(op.getElseRegion());
  return branch;
}

/// True for the forms that StableHLO's `while` and `if` cross in. The others
/// are left for `verify-graph` to report.
static bool isHandedOver(Operation *op) {
  if (!llvm::all_of(op->getResults(), isTensor))
    return false;
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return llvm::equal(loop.getConditionOp().getArgs(),
                       loop.getBeforeArguments());
  return isa<scf::IfOp>(op) && op->getNumResults() > 0;
}

namespace {
struct LowerControlFlow : impl::LowerControlFlowBase<LowerControlFlow> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (!isHandedOver(op))
        return;
      ImplicitLocOpBuilder b(op->getLoc(), op);
      auto loop = dyn_cast<scf::WhileOp>(op);
      Operation *lowered =
          loop ? lower(b, loop) : lower(b, cast<scf::IfOp>(op));
      b.setInsertionPoint(op);
      op->replaceAllUsesWith(
          putTogether(b, op->getResultTypes(), lowered->getResults()));
      op->erase();
    });
  }
};
} // namespace

} // namespace mlir::lowering
