#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "support/Builders.h"
#include "support/ControlFlow.h"
#include "support/HalfPrecision.h"
#include "support/Kernels.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_NARROWPRODUCTS
#include "graph/Passes.h.inc"

static bool onlyWidens(linalg::GenericOp op) {
  Block &body = *op.getBody();
  auto widened = body.back().getOperand(0).getDefiningOp<arith::ExtFOp>();
  return widened && op.getNumDpsInputs() == 1 && op.getNumResults() == 1 &&
         op.isAllParallelLoops() && widened.getIn() == body.getArgument(0);
}

/// The 16-bit float type that `tensor` only widens and rearranges, if it does.
static Type findHalf(Value tensor) {
  if (Type element = getElementTypeOrSelf(tensor); !element.isF32())
    return isHalf(element) ? element : Type();
  Operation *op = tensor.getDefiningOp();
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  auto pad = dyn_cast_if_present<PadOp>(op);
  bool keepsValues = isa_and_present<ReshapeOp, SliceOp>(op) ||
                     (generic && (isView(generic) || onlyWidens(generic))) ||
                     (pad && matchPattern(pad.getValue(), m_PosZeroFloat()));
  return keepsValues ? findHalf(op->getOperand(0)) : Type();
}

static Value narrow(Value tensor, Type half) {
  if (getElementTypeOrSelf(tensor) == half)
    return tensor;
  Operation *op = tensor.getDefiningOp();
  Value source = narrow(op->getOperand(0), half);
  ImplicitLocOpBuilder b(op->getLoc(), op);
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    AffineMap map = generic.getIndexingMapsArray().front();
    if (map.isIdentity() && source.getType() == withElement(tensor, half))
      return source;
    return createView(b, getSizes(b, tensor),
                      {source, llvm::to_vector(map.getResults())});
  }
  IRMapping narrowed;
  narrowed.map(op->getOperand(0), source);
  if (auto pad = dyn_cast<PadOp>(op))
    narrowed.map(pad.getValue(), createZero(b, half));
  Value copy = b.clone(*op, narrowed)->getResult(0);
  copy.setType(withElement(tensor, half));
  return copy;
}

static void narrowFactors(Operation *product) {
  MutableArrayRef<OpOperand> factors =
      product->getOpOperands().take_front(1 + getPanelOperands(product).size());
  Type half = findHalf(factors.front().get());
  if (!half || llvm::any_of(factors, [&](OpOperand &factor) {
        return findHalf(factor.get()) != half;
      }))
    return;
  for (OpOperand &factor : factors)
    factor.set(narrow(factor.get(), half));
  product->setAttr(LoweringDialect::HalfAttrHelper::getNameStr(),
                   TypeAttr::get(half));
}

namespace {
struct NarrowProducts : impl::NarrowProductsBase<NarrowProducts> {
  void runOnOperation() override {
    if (getOperation().isExternal())
      return;
    for (Operation *op : getGraphOps(getOperation().front()))
      if (isa<MatmulOp, ConvOp, AttentionOp>(op))
        narrowFactors(op);
    eraseDeadOps(getOperation().front());
  }
};
} // namespace

} // namespace mlir::lowering
