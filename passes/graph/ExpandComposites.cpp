#include "graph/Passes.h"

#include "graph/Composite.h"
#include "graph/Gelu.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "support/Builders.h"
#include "support/SmallFloats.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_EXPANDCOMPOSITES
#include "graph/Passes.h.inc"

static Value expandGelu(ImplicitLocOpBuilder &b, Composite gelu) {
  auto approximate = gelu.get<StringAttr>("approximate");
  bool useTanh = approximate && approximate == "tanh";
  auto compute = [&](ImplicitLocOpBuilder &b, ValueRange x) {
    return createGelu(b, x[0], useTanh);
  };
  Input input = {gelu.input(), getLoops(b.getContext(), gelu.type().getRank())};
  return createMap(b, getSizes(b, gelu.input()), b.getF32Type(), input, compute)
      .getResult(0);
}

static Value expandSoftmax(ImplicitLocOpBuilder &b, Composite softmax) {
  // Along another axis the body's reductions are the ones that vectorise.
  auto dim = softmax.get<IntegerAttr>("dim");
  RankedTensorType type = typeOf(softmax.input());
  if (!dim)
    return softmax.declineWithout("dim");
  if (dim.getInt() < 0 || dim.getInt() != type.getRank() - 1)
    return softmax.decline("the kernel works along the last dimension, and "
                           "this has dim={0} for the shape {1}",
                           dim.getInt(), describeSizes(type.getShape()));
  return SoftmaxOp::create(
      b, type, softmax.input(), softmax.name().contains("log_softmax"),
      getDynamicSizes(b, type, getSizes(b, softmax.input())));
}

/// Applies the weight and the bias, whose first dimension is `firstDim` of `x`.
static Value scaleAndShift(ImplicitLocOpBuilder &b, Composite norm, Value x,
                           int64_t firstDim) {
  auto spread = [&](Value tensor) -> Input {
    return {tensor,
            getLoops(b.getContext(), typeOf(tensor).getRank(), firstDim)};
  };
  if (Value weight = norm.operand("weight"))
    x = createBinary<arith::MulFOp>(b, x, spread(weight));
  if (Value bias = norm.operand("bias"))
    x = createBinary<arith::AddFOp>(b, x, spread(bias));
  return x;
}

static Value expandLayerNorm(ImplicitLocOpBuilder &b, Composite norm) {
  auto shape = norm.get<ElementsAttr>("normalized_shape");
  auto epsilon = norm.get<FloatAttr>("eps");
  if (!shape || !epsilon)
    return norm.declineWithout(shape ? "eps" : "normalized_shape");
  int64_t first = norm.type().getRank() - shape.getNumElements();
  Sizes rows = getSizes(b, norm.input());
  Size length = product(b, ArrayRef(rows).drop_front(first));
  rows.resize(first);
  rows.push_back(length);
  Value result =
      createNormalize(b, norm.input(), rows, epsilon.getValueAsDouble(),
                      /*center=*/!norm.name().contains("rms_norm"));
  return scaleAndShift(b, norm, result, first);
}

static Value normalizeGroups(ImplicitLocOpBuilder &b, Composite norm,
                             int64_t groups) {
  auto epsilon = norm.get<FloatAttr>("eps");
  RankedTensorType type = typeOf(norm.input());
  if (!epsilon)
    return norm.declineWithout("eps");
  if (type.getRank() < 3)
    return norm.decline(
        "the kernel takes 3 or more dimensions, and this has the shape {0}",
        describeSizes(type.getShape()));
  if (type.getDimSize(1) <= 0)
    return norm.decline("the kernel needs a static, nonzero number of "
                        "channels, and this has the shape {0}",
                        describeSizes(type.getShape()));
  Value result = GroupNormOp::create(
      b, type, norm.input(), groups, APFloat(epsilon.getValueAsDouble()),
      /*channels_last=*/false,
      getDynamicSizes(b, type, getSizes(b, norm.input())));
  return scaleAndShift(b, norm, result, 1);
}

static Value expandGroupNorm(ImplicitLocOpBuilder &b, Composite norm) {
  auto groups = norm.get<IntegerAttr>("num_groups");
  return groups ? normalizeGroups(b, norm, groups.getInt())
                : norm.declineWithout("num_groups");
}

static Value expandInstanceNorm(ImplicitLocOpBuilder &b, Composite norm) {
  if (!norm.flag("use_input_stats"))
    return norm.decline("the kernel computes its input's statistics, and this "
                        "uses running ones");
  return normalizeGroups(b, norm, typeOf(norm.input()).getDimSize(1));
}

static Expansion findExpansion(StringRef name) {
  return llvm::StringSwitch<Expansion>(name)
      .Case("aten.gelu.default", expandGelu)
      .Cases({"aten.softmax.int", "aten.log_softmax.int"}, expandSoftmax)
      .Cases({"aten.layer_norm.default", "aten.rms_norm.default"},
             expandLayerNorm)
      .Case("aten.group_norm.default", expandGroupNorm)
      .Case("aten.instance_norm.default", expandInstanceNorm)
      .Case("aten.scaled_dot_product_attention.default", expandAttention)
      .Default(findSamplingExpansion(name));
}

static Value expandInF32(ImplicitLocOpBuilder &b, CompositeOp op,
                         Expansion expansion, Expanding &expanding,
                         Type half = {}) {
  Composite composite(op, expanding, half);
  // These take more types, and check them themselves.
  if (findSamplingExpansion(op.getName()))
    return expansion(b, composite);
  SmallVector<Type> types = {composite.type()};
  llvm::copy_if(op.getOperandTypes(), std::back_inserter(types), [](Type type) {
    return isa<FloatType>(getElementTypeOrSelf(type));
  });
  for (Type type : types)
    if (std::string misfit = findTypeMisfit("the kernel", type);
        !misfit.empty())
      return composite.decline("{0}", misfit);
  return expansion(b, composite);
}

/// The bodies of these composites compute in f32 too.
static Value expandBetweenConversions(ImplicitLocOpBuilder &b, CompositeOp op,
                                      Expansion expansion,
                                      Expanding &expanding) {
  Type half = getElementTypeOrSelf(op.getResult(0));
  IRMapping widened;
  for (Value input : op.getInputs()) {
    if (!isHalf(getElementTypeOrSelf(input)))
      continue;
    widened.map(input, createConversion(b, input, b.getF32Type()));
    // Taps read an element several times, which would have it stored as f32.
    if (findSamplingExpansion(op.getName()))
      markWidening(widened.lookup(input).getDefiningOp());
  }
  auto wide = cast<CompositeOp>(b.clone(*op, widened));
  wide->getResult(0).setType(withElement(op.getResult(0), b.getF32Type()));
  Value result = expandInF32(b, wide, expansion, expanding, half);
  wide.erase();
  return result ? createConversion(b, result, half) : Value();
}

/// Null if `op` has no kernel, or its kernel declines.
static Value expand(CompositeOp op, Expanding &expanding) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  if (op.getName() == "lowering.fourier" && !expanding.isForGpu)
    return expandFourier(b, op, expanding);
  Expansion quantization = findQuantizationExpansion(op.getName());
  Expansion expansion = findExpansion(op.getName());
  if (!quantization && !expansion)
    return {};
  Composite composite(op, expanding);
  // Version 2 of these has a model's own roundings, which only the body knows.
  if (op.getVersion() == 2 &&
      (expansion == expandGelu || expansion == expandLayerNorm))
    return {};
  unsigned newest = expansion == expandAttention ? 2 : 1;
  if (op.getVersion() < 1 || op.getVersion() > newest)
    return composite.decline("the kernel is for {0}, and this is version {1}",
                             newest == 1 ? "version 1" : "versions 1 and 2",
                             op.getVersion());
  if (op.getNumResults() != 1 || op.getInputs().empty())
    return composite.decline(
        "the kernel has operands and 1 result, and this has {0} and {1}",
        op.getInputs().size(), op.getNumResults());
  if (quantization)
    return quantization(b, composite);
  bool onlyMoves = op.getName().contains("upsample_nearest");
  return isHalf(composite.type().getElementType()) && !onlyMoves
             ? expandBetweenConversions(b, op, expansion, expanding)
             : expandInF32(b, op, expansion, expanding);
}

/// Returns the composites that the body brings with it.
static SmallVector<CompositeOp> inlineBody(CompositeOp op, func::FuncOp body) {
  OpBuilder b(op);
  IRMapping copies;
  copies.map(body.getArguments(), op.getInputs());
  SmallVector<CompositeOp> nested;
  for (Operation &original : body.front().without_terminator()) {
    Operation *copy = b.clone(original, copies);
    copy->walk([&](Operation *inner) {
      Location own = inner->getLoc();
      inner->setLoc(isa<UnknownLoc>(own) ? op.getLoc()
                                         : CallSiteLoc::get(own, op.getLoc()));
      if (auto composite = dyn_cast<CompositeOp>(inner))
        nested.push_back(composite);
    });
  }
  for (auto [result, returned] :
       llvm::zip(op.getResults(), body.front().back().getOperands()))
    result.replaceAllUsesWith(copies.lookup(returned));
  op.erase();
  return nested;
}

namespace {
struct ExpandComposites : impl::ExpandCompositesBase<ExpandComposites> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    Expanding expanding = {Declines(getOperation()), gpu};
    SmallVector<CompositeOp> pending;
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.isPublic())
        function.walk([&](CompositeOp op) { pending.push_back(op); });

    while (!pending.empty()) {
      CompositeOp op = pending.pop_back_val();
      if (Value result = expand(op, expanding)) {
        if (auto branch = result.getDefiningOp<scf::IfOp>())
          branch.walk([&](CompositeOp inner) { pending.push_back(inner); });
        ImplicitLocOpBuilder b(op.getLoc(), op);
        replaceOp(b, op, result);
        continue;
      }
      auto body = symbols.lookup<func::FuncOp>(op.getDecomposition());
      if (!body || body.isExternal()) {
        op.emitError() << "the composite " << op.getName()
                       << " has neither a kernel nor a body";
        return signalPassFailure();
      }
      llvm::append_range(pending, inlineBody(op, body));
    }
  }
};
} // namespace

} // namespace mlir::lowering
