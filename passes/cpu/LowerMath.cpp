#include "cpu/Passes.h"

#include "cpu/Elementary.h"
#include "cpu/IntegerMath.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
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
#include "llvm/ADT/TypeSwitch.h"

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

/// NaN for a value that is no literal.
static double getLiteral(Value value) {
  APFloat literal(0.0);
  return matchPattern(value, m_ConstantFloat(&literal))
             ? literal.convertToDouble()
             : std::numeric_limits<double>::quiet_NaN();
}

/// `log(x) / constant` is how StableHLO spells another base. If that goes from
/// f32 to f32 through f64, it does so only to be rounded once.
static Value expandLogarithmToBase(arith::TruncFOp op, Arithmetic &unit) {
  auto quotient = op.getIn().getDefiningOp<arith::DivFOp>();
  auto log =
      quotient ? quotient.getLhs().getDefiningOp<math::LogOp>() : nullptr;
  auto wide = log ? log.getOperand().getDefiningOp<arith::ExtFOp>() : nullptr;
  if (!wide || wide.getIn().getType() != op.getType() ||
      !getElementTypeOrSelf(op).isF32())
    return {};
  double value = getLiteral(quotient.getRhs());
  if (!(value > 0x1p-8 && value < 0x1p8))
    return {};
  return elementary::logOver({&unit, wide.getIn()}, value).value;
}

/// Null if `op` is left to LLVM or to libm.
static Value expandFunction(Operation *op, Arithmetic &unit) {
  using namespace elementary;
  Real x(&unit, op->getOperand(0)), y(&unit, op->getOperands().back());
  auto unlessHuge = [&](Real usual) {
    return unlessRare(isHugeAngle(x), usual, op).value;
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](math::ExpOp) { return exp(x).value; })
      .Case([&](math::ExpM1Op) { return expm1(x).value; })
      .Case([&](math::TanhOp) { return tanh(x).value; })
      .Case([&](math::LogOp) { return log(x).value; })
      .Case([&](arith::TruncFOp op) { return expandLogarithmToBase(op, unit); })
      .Case([&](math::Log1pOp) { return log1p(x).value; })
      .Case([&](math::PowFOp) {
        return (getLiteral(x.value) == 2 ? exp2(y) : pow(x, y)).value;
      })
      .Case([&](math::CbrtOp) { return cbrt(x).value; })
      .Case([&](math::SinOp) { return unlessHuge(sin(x)); })
      .Case([&](math::CosOp) { return unlessHuge(cos(x)); })
      .Case([&](math::TanOp) { return unlessHuge(tan(x)); })
      .Case([&](math::Atan2Op) { return atan2(x, y).value; })
      .Case([&](arith::RemFOp) -> Value {
        if (x.isDouble() && !unit.hasFma)
          return {};
        Real usual = fmod(x, y);
        return unlessRare(isHugeQuotient(x, y), usual, op).value;
      })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(
          [&](auto) { return expandDivision(op, unit); })
      .Case<arith::FPToSIOp, arith::TruncIOp>([&](auto) {
        auto module = op->getParentOfType<ModuleOp>();
        return targetHas(module, "avx512dq") || targetHas(module, "neon")
                   ? Value()
                   : expandWideConversion(op, unit);
      })
      .Default(Value());
}

/// True if there were any.
static bool expandFunctions(Operation *function, Arithmetic &unit) {
  SmallVector<Operation *> ops;
  function->walk([&](Operation *op) {
    if (!op->hasTrait<OpTrait::Elementwise>())
      return;
    // An entry point's scalars stand for Python's, which come from libm.
    Type type = op->getOperand(0).getType();
    if (isa<Float32Type, Float64Type, IntegerType>(
            getElementTypeOrSelf(type)) &&
        (isa<VectorType>(type) || cast<func::FuncOp>(function).isPrivate()))
      ops.push_back(op);
  });
  bool isChanged = false;
  // From the end, so that a rounding is seen before what it rounds.
  for (Operation *op : llvm::reverse(ops)) {
    unit.b.setInsertionPoint(op);
    unit.b.setLoc(op->getLoc());
    if (Value result = expandFunction(op, unit)) {
      op->getResult(0).replaceAllUsesWith(result);
      isChanged = true;
    }
  }
  return isChanged;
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

/// Whether `function` multiplies with `vdpbf16ps`. It then takes subnormals for
/// zero anyway, as the instruction that rounds to bf16 does.
static bool ignoresSubnormals(Operation *function) {
  return function
      ->walk([](LLVM::CallIntrinsicOp call) {
        return call.getIntrin().contains("dpbf16") ? WalkResult::interrupt()
                                                   : WalkResult::advance();
      })
      .wasInterrupted();
}

static bool hasRoundingInstruction(arith::TruncFOp op) {
  auto type = dyn_cast<VectorType>(op.getIn().getType());
  return type && type.getElementType().isF32() &&
         type.getNumElements() % 8 == 0 && getElementTypeOrSelf(op).isBF16() &&
         ignoresSubnormals(op->getParentOfType<func::FuncOp>());
}

static LogicalResult expandRounding(arith::TruncFOp op,
                                    PatternRewriter &rewriter) {
  Type half = getElementTypeOrSelf(op);
  if (!needsIntegers(half, op) || hasRoundingInstruction(op))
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
    ImplicitLocOpBuilder b(getOperation().getLoc(), &getContext());
    Arithmetic unit = getArithmetic(b, getOperation());
    RewritePatternSet inlined(&getContext());
    inlined.add(compareWithBound<arith::MaximumFOp, arith::CmpFPredicate::OLT>);
    inlined.add(compareWithBound<arith::MinimumFOp, arith::CmpFPredicate::OGT>);
    // LLVM fuses a product with its sum only if no branch has come between
    // them.
    if (unit.hasFma)
      populateUpliftToFMAPatterns(inlined);
    inlined.add(inviteProduct);
    inlined.add(expandWidening);
    inlined.add(expandRounding);
    inlined.add(expandIntegerPower);
    // A GPU's functions, in their own module, have their own library.
    auto functions =
        llvm::to_vector_of<Operation *>(getOperation().getOps<func::FuncOp>());
    FrozenRewritePatternSet frozen(std::move(inlined));
    for (Operation *function : functions) {
      (void)applyPatternsGreedily(function, frozen);
      if (expandFunctions(function, unit))
        (void)applyPatternsGreedily(function, frozen);
    }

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
