#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/ControlFlow.h"
#include "support/Kernels.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_SPLITINDICES
#include "graph/Passes.h.inc"

/// The op that makes `tensor` of inputs with one element along its axis.
static ConcatOp matchStack(Value tensor) {
  auto op = tensor.getDefiningOp<ConcatOp>();
  return op && llvm::all_of(op.getInputs(),
                            [&](Value input) {
                              return typeOf(input).getDimSize(op.getAxis()) ==
                                     1;
                            })
             ? op
             : nullptr;
}

static void readEntries(linalg::GenericOp op) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    ConcatOp stack = matchStack(input->get());
    if (!stack)
      continue;
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    AffineMap &map = maps[input->getOperandNumber()];
    auto entry = dyn_cast<AffineConstantExpr>(map.getResult(stack.getAxis()));
    if (!entry)
      continue;
    Builder b(op);
    map = map.dropResult(stack.getAxis())
              .insertResult(b.getAffineConstantExpr(0), stack.getAxis());
    input->set(stack.getInputs()[entry.getValue()]);
    op.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
  }
}

/// True if each element of `tensor` is its own position along `dim`.
static bool countsAlong(Value tensor, unsigned dim) {
  auto op = tensor.getDefiningOp<linalg::GenericOp>();
  if (!op || isRoot(op) || op.getNumResults() != 1)
    return false;
  if (isView(op)) {
    std::optional<unsigned> inner =
        op.getIndexingMapsArray().front().getResultPosition(
            getAffineDimExpr(dim, op.getContext()));
    return inner && countsAlong(op.getInputs().front(), *inner);
  }
  auto cast =
      op.getBody()->back().getOperand(0).getDefiningOp<arith::IndexCastOp>();
  auto index = cast ? cast.getIn().getDefiningOp<linalg::IndexOp>() : nullptr;
  return index && index.getDim() == dim &&
         cast.getType().getIntOrFloatBitWidth() >= 32;
}

static void readEntries(ScatterOp op) {
  ConcatOp stack = matchStack(op.getStarts());
  int64_t last = op.getBatchRank();
  if (!stack || int64_t(stack.getAxis()) != last)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<AffineExpr> index = getLoops(b.getContext(), last);
  index.push_back(b.getAffineConstantExpr(0));
  SmallVector<Input> entries;
  for (auto [dim, entry] : llvm::enumerate(stack.getInputs())) {
    entries.push_back({entry, index});
    if (!op.getAscends() && int64_t(dim) < last &&
        typeOf(entry).getDimSize(dim) != 1 && countsAlong(entry, dim))
      op.setAscends(dim);
  }
  auto choose = [&](ImplicitLocOpBuilder &b, ValueRange x) {
    Value position = linalg::IndexOp::create(b, last), chosen = x[0];
    for (int64_t i = 1; i < int64_t(entries.size()); ++i)
      chosen = arith::SelectOp::create(
          b,
          arith::CmpIOp::create(b, arith::CmpIPredicate::eq, position,
                                arith::ConstantIndexOp::create(b, i)),
          x[i], chosen);
    return chosen;
  };
  op.getStartsMutable().assign(createMap(b, getSizes(b, stack),
                                         getElementTypeOrSelf(stack.getType()),
                                         entries, choose)
                                   .getResult(0));
}

namespace {
struct SplitIndices : impl::SplitIndicesBase<SplitIndices> {
  void runOnOperation() override {
    if (getOperation().isExternal())
      return;
    for (Operation *op : getGraphOps(getOperation().front())) {
      if (auto generic = dyn_cast<linalg::GenericOp>(op))
        readEntries(generic);
      else if (auto scatter = dyn_cast<ScatterOp>(op))
        readEntries(scatter);
    }
  }
};
} // namespace

} // namespace mlir::lowering
