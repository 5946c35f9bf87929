#include "cpu/Passes.h"

#include "emit/Lanes.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "support/Builders.h"
#include "support/MathOps.h"
#include "support/SmallFloats.h"
#include "support/Target.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERMATH
#include "cpu/Passes.h.inc"

/// Against a bound that is a number, a comparison keeps NaN too, and is one
/// instruction on x86 where `maximumf` is several.
template <typename Op, arith::CmpFPredicate isBeyond>
static LogicalResult compareWithBound(Op op, PatternRewriter &rewriter) {
  APFloat bound(0.0);
  if (!matchPattern(op.getRhs(), m_ConstantFloat(&bound)) || bound.isNaN())
    return failure();
  Value beyond = arith::CmpFOp::create(rewriter, op.getLoc(), isBeyond,
                                       op.getLhs(), op.getRhs());
  rewriter.replaceOpWithNewOp<arith::SelectOp>(op, beyond, op.getRhs(),
                                               op.getLhs());
  return success();
}

/// A product that may be fused is so with whichever sum takes it.
static LogicalResult inviteProduct(arith::AddFOp op,
                                   PatternRewriter &rewriter) {
  auto product = op.getLhs().getDefiningOp<arith::MulFOp>();
  auto contract = arith::FastMathFlags::contract;
  if (!product || product.getFastmath() != contract ||
      op.getFastmath() == contract)
    return failure();
  rewriter.modifyOpInPlace(op, [&] { op.setFastmath(contract); });
  return success();
}

/// False for a module without a target.
static bool targetHas(ModuleOp module, StringRef feature) {
  auto target = module->getAttrOfType<TargetAttr>(kTargetAttr);
  return target && hasFeature(target, feature);
}

static Value scaleByPowerOfTwo(ImplicitLocOpBuilder &b, Value x, Value exponent,
                               ModuleOp module) {
  // Without AVX-512's instruction for this, LLVM would call libm.
  if (targetHas(module, "avx512vl") && countLanes(x) >= 4)
    return LLVM::CallIntrinsicOp::create(b, x.getType(),
                                         b.getStringAttr("llvm.ldexp"),
                                         ValueRange{x, exponent})
        .getResult(0);

  auto integer = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), exponent.getType(),
                                       value);
  };
  // In two halves, since the power itself may be subnormal or infinite.
  Value half = arith::ShRSIOp::create(b, exponent, integer(1));
  for (Value part : {half, Value(arith::SubIOp::create(b, exponent, half))}) {
    Value biased = arith::AddIOp::create(b, part, integer(127));
    Value bits = arith::ShLIOp::create(b, biased, integer(23));
    x = arith::MulFOp::create(b, x,
                              arith::BitcastOp::create(b, x.getType(), bits));
  }
  return x;
}

/// `exp(x) = 2^n * exp(r)` with `|r| <= ln(2) / 2`. Upstream's version gives
/// zero for subnormal results, and so infinity for the logarithm of a small
/// softmax.
static LogicalResult expandExp(math::ExpOp op, PatternRewriter &rewriter) {
  if (!getElementTypeOrSelf(op).isF32())
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Type floats = op.getType();
  Type integers = withLanes(b.getI32Type(), countLanes(op));
  auto number = [&](double value) { return createFloat(b, floats, value); };

  // Results that round to zero are not computed: underflow is slow on x86.
  Value vanishes = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT,
                                         op.getOperand(), number(-104));
  Value x = arith::SelectOp::create(b, vanishes, number(0), op.getOperand());
  x = arith::MinimumFOp::create(b, x, number(89));

  // Adding this rounds to a whole number, and leaves it in the low bits.
  Value shifter = number(0x1.8p23);
  Value shifted =
      createMultiplyAdd(b, x, number(llvm::numbers::log2e), shifter);
  Value n = arith::SubFOp::create(b, shifted, shifter);
  constexpr double kLn2Head = 0x1.62ep-1;
  Value r = createMultiplyAdd(b, n, number(-kLn2Head), x);
  r = createMultiplyAdd(b, n, number(kLn2Head - llvm::numbers::ln2), r);
  Value result = createPolynomial(
      b, r, {1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1});

  Value exponent =
      arith::SubIOp::create(b, arith::BitcastOp::create(b, integers, shifted),
                            arith::BitcastOp::create(b, integers, shifter));
  result =
      scaleByPowerOfTwo(b, result, exponent, op->getParentOfType<ModuleOp>());
  rewriter.replaceOpWithNewOp<arith::SelectOp>(op, vanishes, number(0), result);
  return success();
}

/// Without an instruction for it, LLVM would call a helper for each element.
static bool needsIntegers(Type half, Operation *op) {
  auto module = op->getParentOfType<ModuleOp>();
  return half.isBF16() || (half.isF16() && !targetHas(module, "f16c") &&
                           !targetHas(module, "neon"));
}

static LogicalResult expandWidening(arith::ExtFOp op,
                                    PatternRewriter &rewriter) {
  Type half = getElementTypeOrSelf(op.getIn());
  if (!needsIntegers(half, op))
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value bits = b.createOrFold<arith::BitcastOp>(withElement(op, b.getI16Type()),
                                                op.getIn());
  Value wide = decodeInIntegers(b, bits, half);
  if (wide.getType() != op.getType())
    wide = arith::ExtFOp::create(b, op.getType(), wide);
  rewriter.replaceOp(op, wide);
  return success();
}

static LogicalResult expandRounding(arith::TruncFOp op,
                                    PatternRewriter &rewriter) {
  Type half = getElementTypeOrSelf(op);
  if (!needsIntegers(half, op))
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value value = op.getIn();
  if (!getElementTypeOrSelf(value).isF32())
    value = arith::TruncFOp::create(b, withElement(op, b.getF32Type()), value);
  rewriter.replaceOpWithNewOp<arith::BitcastOp>(
      op, op.getType(), encodeInIntegers(b, value, half));
  return success();
}

namespace {
struct LowerMath : impl::LowerMathBase<LowerMath> {
  void runOnOperation() override {
    RewritePatternSet inlined(&getContext());
    populateMathPolynomialApproximationPatterns(inlined, [](StringRef name) {
      return llvm::is_contained(
          {math::ErfOp::getOperationName(), math::TanhOp::getOperationName()},
          name);
    });
    inlined.add(compareWithBound<arith::MaximumFOp, arith::CmpFPredicate::OLT>);
    inlined.add(compareWithBound<arith::MinimumFOp, arith::CmpFPredicate::OGT>);
    // LLVM fuses a product with its sum only if no branch has come between
    // them.
    if (targetHas(getOperation(), "fma") || targetHas(getOperation(), "neon"))
      populateUpliftToFMAPatterns(inlined);
    inlined.add(inviteProduct);
    inlined.add(expandWidening);
    inlined.add(expandRounding);
    inlined.add(expandExp);
    inlined.add(expandIntegerPower);
    // A GPU's functions, in their own module, have their own library.
    auto functions =
        llvm::to_vector_of<Operation *>(getOperation().getOps<func::FuncOp>());
    FrozenRewritePatternSet frozen(std::move(inlined));
    for (Operation *function : functions)
      (void)applyPatternsGreedily(function, frozen);

    ConversionTarget target(getContext());
    target.markUnknownOpDynamicallyLegal([](Operation *op) {
      return isInstruction(op) || !isa<math::MathDialect>(op->getDialect());
    });
    RewritePatternSet calls(&getContext());
    populateMathToLibmConversionPatterns(calls);
    if (failed(applyPartialConversion(functions, target, std::move(calls))))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::lowering
