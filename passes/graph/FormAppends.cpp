#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/ControlFlow.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_FORMAPPENDS
#include "graph/Passes.h.inc"

static Value createAppend(ImplicitLocOpBuilder &b, ConcatOp op) {
  Value earlier = op.getInputs()[0], added = op.getInputs()[1];
  Value rows = arith::IndexCastOp::create(b, b.getI64Type(),
                                          toValue(b, getSizes(b, earlier)[0]));
  auto append = ScatterOp::create(b, op.getType(), earlier, added,
                                  tensor::FromElementsOp::create(b, rows),
                                  ArrayRef<int64_t>{0}, /*grows=*/true,
                                  /*ascends=*/IntegerAttr(), op.getSizes());
  addBinaryBody(append, op.getType().getElementType(),
                [](ImplicitLocOpBuilder &, ValueRange x) { return x[1]; });
  setLabel(append, "append");
  return append;
}

static void formAppends(LoopOp loop) {
  for (BlockArgument carry : loop.getBlock().getArguments()) {
    auto concat = getUnderlying(loop.getNext(carry.getArgNumber()))
                      .getDefiningOp<ConcatOp>();
    if (!concat || concat.getAxis() != 0 || concat.getInputs().size() != 2 ||
        getUnderlying(concat.getInputs().front()) != carry)
      continue;
    ImplicitLocOpBuilder b(concat.getLoc(), concat);
    replaceOp(b, concat, createAppend(b, concat));
  }
}

namespace {
struct FormAppends : impl::FormAppendsBase<FormAppends> {
  void runOnOperation() override { getOperation().walk(formAppends); }
};
} // namespace

} // namespace mlir::lowering
