#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERSORTS
#include "graph/Passes.h.inc"

/// Takes the body of `op`, and those inputs that the body reads.
static Value createArgsort(ImplicitLocOpBuilder &b, SortOp op,
                           ArrayRef<Size> sizes) {
  Block &body = op.getBody().front();
  eraseDeadOps(body);
  SmallVector<Value> keys;
  BitVector unread(body.getNumArguments());
  for (auto [number, input] : llvm::enumerate(op.getInputs())) {
    if (body.getArgument(2 * number).use_empty() &&
        body.getArgument(2 * number + 1).use_empty())
      unread.set(2 * number, 2 * number + 2);
    else
      keys.push_back(input);
  }
  body.eraseArguments(unread);
  RankedTensorType type = getTensorType(sizes, b.getI64Type());
  auto argsort = ArgsortOp::create(b, type, keys, op.getAxis(),
                                   getDynamicSizes(b, type, sizes));
  argsort.getBody().takeBody(op.getBody());
  return argsort;
}

static void lowerSort(SortOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Sizes sizes = getSizes(b, op.getInputs().front());
  Input order = {createArgsort(b, op, sizes),
                 getLoops(b.getContext(), sizes.size())};
  for (OpResult result : op.getResults()) {
    auto read = [&](ImplicitLocOpBuilder &b, ValueRange position) -> Value {
      SmallVector<Value> index;
      for (size_t dim = 0; dim < sizes.size(); ++dim)
        index.push_back(linalg::IndexOp::create(b, dim));
      index[op.getAxis()] =
          arith::IndexCastOp::create(b, b.getIndexType(), position[0]);
      return tensor::ExtractOp::create(
          b, op.getInputs()[result.getResultNumber()], index);
    };
    linalg::GenericOp sorted =
        createMap(b, sizes, getElementTypeOrSelf(result), order, read);
    setLabel(sorted, "sorted");
    result.replaceAllUsesWith(
        createCast(b, sorted.getResult(0), typeOf(result)));
  }
  op.erase();
}

namespace {
struct LowerSorts : impl::LowerSortsBase<LowerSorts> {
  void runOnOperation() override { getOperation().walk(lowerSort); }
};
} // namespace

} // namespace mlir::lowering
