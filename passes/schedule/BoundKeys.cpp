#include "schedule/Passes.h"

#include "mlir/IR/Matchers.h"
#include "schedule/Prologue.h"
#include "support/Builders.h"
#include "support/ControlFlow.h"
#include "support/Kernels.h"
#include "support/Schedules.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_BOUNDKEYS
#include "schedule/Passes.h.inc"

/// Whether `score` is -inf wherever the element `term` is -inf or false.
static bool isHiddenBy(Value score, Value term) {
  if (score == term || matchPattern(score, m_NegInfFloat()))
    return true;
  Operation *op = score.getDefiningOp();
  if (auto select = dyn_cast_if_present<arith::SelectOp>(op))
    return isHiddenBy(select.getFalseValue(), term) &&
           (select.getCondition() == term ||
            isHiddenBy(select.getTrueValue(), term));
  // The conversions are those of a rounding.
  return isa_and_present<arith::AddFOp, arith::TruncFOp, arith::BitcastOp,
                         arith::ExtFOp>(op) &&
         llvm::any_of(op->getOperands(),
                      [&](Value operand) { return isHiddenBy(operand, term); });
}

/// The last term that can hide a key, if any can.
static Value findMask(AttentionOp op) {
  ValueRange terms = op.getTerms();
  if (op.getScoring().empty())
    return terms.empty() ? Value() : terms.front();
  Block &body = op.getScoring().front().front();
  for (auto [term, element] :
       llvm::reverse(llvm::zip_equal(terms, body.getArguments().drop_front())))
    if (isHiddenBy(body.back().getOperand(0), element))
      return term;
  return {};
}

/// `mask` with a size of 1 in each leading dimension along which it repeats.
static Value withoutRepeats(ImplicitLocOpBuilder &b, Value mask) {
  auto view = mask.getDefiningOp<linalg::GenericOp>();
  if (!view || !isView(view))
    return mask;
  AffineMap map = view.getIndexingMapsArray().front();
  Sizes sizes = getSizes(b, mask);
  for (size_t dim = 0; dim + 1 < sizes.size(); ++dim)
    if (!map.isFunctionOfDim(dim))
      sizes[dim] = b.getIndexAttr(1);
  return createView(b, sizes,
                    {view.getInputs()[0], llvm::to_vector(map.getResults())});
}

/// Combines with `Op` each visible key's position plus `shift`, and `none`.
template <typename Op>
static Value reduceVisible(ImplicitLocOpBuilder &b, Value mask, int64_t shift,
                           int64_t none) {
  Sizes sizes = getSizes(b, mask);
  Input bias = {mask, getLoops(b.getContext(), int64_t(sizes.size()))};
  sizes.pop_back();
  Type i32 = b.getI32Type();
  auto step = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
    Value key = arith::IndexCastOp::create(
        b, i32, linalg::IndexOp::create(b, sizes.size()));
    key = b.createOrFold<arith::AddIOp>(key, createInteger(b, i32, shift));
    if (x[0].getType().isInteger(1))
      return Op::create(
          b, arith::SelectOp::create(b, x[0], key, createInteger(b, i32, none)),
          x[1]);
    Value isHidden =
        arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x[0],
                              createFloat(b, b.getF32Type(), -INFINITY));
    return Op::create(
        b,
        arith::SelectOp::create(b, isHidden, createInteger(b, i32, none), key),
        x[1]);
  };
  return createReduction(b, sizes, createInteger(b, i32, none), 1, bias, step)
      .getResult(0);
}

static void boundKeys(KernelOp kernel, AttentionOp op) {
  Value term = findMask(op);
  if (!term)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), kernel);
  Prologue prologue(b, kernel);
  Value mask = withoutRepeats(b, prologue.getOutside(term));
  Value bounds[] = {reduceVisible<arith::MinSIOp>(b, mask, 0, INT32_MAX),
                    reduceVisible<arith::MaxSIOp>(b, mask, 1, 0)};
  for (Value bound : bounds)
    op.getMasksMutable().append(prologue.store(bound, "bound_keys"));
}

namespace {
struct BoundKeys : impl::BoundKeysBase<BoundKeys> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.isExternal())
        continue;
      for (KernelOp kernel : getGraphOps<KernelOp>(function.front())) {
        auto op = dyn_cast<AttentionOp>(getRoot(kernel.getBody().front()));
        TileScheduleAttr tiles = getTiles(kernel.getScheduleAttr());
        if (op && tiles && tiles.getGroup() > 0 && op.getVisibleKeys().empty())
          boundKeys(kernel, op);
      }
      eraseDeadOps(function.front());
    }
  }
};
} // namespace

} // namespace mlir::lowering
