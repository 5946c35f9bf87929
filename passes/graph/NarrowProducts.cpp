#include "graph/Passes.h"

#include "graph/NarrowFactors.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "support/Builders.h"
#include "support/Constants.h"
#include "support/ControlFlow.h"
#include "support/Declines.h"
#include "support/Encodings.h"
#include "support/Kernels.h"
#include "support/SmallFloats.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_NARROWPRODUCTS
#include "graph/Passes.h.inc"

/// A block of a weight fills whole words of nibbles.
constexpr int64_t kBlockUnit = 8;

static void narrowForGpu(Operation *product) {
  MutableArrayRef<OpOperand> operands =
      product->getOpOperands().take_front(1 + getPanelOperands(product).size());
  SmallVector<Value> sources;
  for (OpOperand &operand : operands) {
    std::optional<NarrowFactor> factor = traceFactor(operand.get());
    if (!factor)
      return;
    sources.push_back(factor->source);
  }
  Type half = getElementTypeOrSelf(sources.front());
  if (!isHalf(half) || llvm::any_of(sources, [&](Value source) {
        return getElementTypeOrSelf(source) != half;
      }))
    return;
  product->setOperands(0, sources.size(), sources);
  product->setAttr(LoweringDialect::HalfAttrHelper::getNameStr(),
                   TypeAttr::get(half));
}

/// How many elements `blocks`, a zero or a scale or null, has along `dims`.
static int64_t countBlocks(Value blocks, int64_t first, int64_t dims) {
  if (!blocks)
    return 1;
  ArrayRef<int64_t> shape = typeOf(blocks).getShape().slice(first, dims);
  return ShapedType::isDynamicShape(shape) ? INT64_MAX
                                           : llvm::product_of(shape);
}

/// As `lowering.decode` says, a zero point that is known to is an i16.
static bool fitsByte(Value zero) {
  return !zero || getElementTypeOrSelf(zero).isInteger(16);
}

/// Whether no sum of `depth` products of such integers can overflow an i32.
static bool fitsSum(const NarrowFactor &lhs, const NarrowFactor &rhs,
                    int64_t depth) {
  auto getLargest = [](const NarrowFactor &factor) {
    auto [least, greatest] = getByteRange(factor.encoding);
    std::optional<int64_t> zero = getLiteralZero(factor.zero);
    // One that is not a literal may be any byte, of either sign.
    return std::max(zero.value_or(255) - least, greatest - zero.value_or(-128));
  };
  return 0 <= depth && depth <= INT32_MAX / (getLargest(lhs) * getLargest(rhs));
}

namespace {

/// A matmul, or a convolution of either kind, whose factors are being narrowed.
class Product {
public:
  explicit Product(Operation *op)
      : b(op->getLoc(), op), op(op), matmul(dyn_cast<MatmulOp>(op)),
        result(op->getResult(0)), rank(typeOf(result).getRank()),
        shape(typeOf(op->getOperand(1)).getShape()),
        firstDepthDim(matmul ? int64_t(matmul.getBatchRank())
                             : int64_t(isa<ConvOp>(op))),
        depthDims(int64_t(shape.size()) - firstDepthDim - 1) {}

  /// Returns why a quantized weight cannot be read as it is, or nothing.
  std::string narrow() {
    std::optional<NarrowFactor> rhs = traceFactor(op->getOperand(1));
    if (!rhs)
      return "";
    if (std::string misfit = findWeightMisfit(*rhs); !misfit.empty())
      return isInteger(rhs->encoding) ? misfit : "";
    std::optional<NarrowFactor> lhs = traceFactor(op->getOperand(0));
    bool isWhole = lhs && multipliesIntegers(*lhs, *rhs);
    bool isWindowed = isa<linalg::GenericOp>(op);
    if (isWindowed && !isWhole)
      return "";

    bool hasBlocks = countWeightBlocks(*rhs) > 1;
    Value rowScale = isWhole ? std::exchange(lhs->scale, {}) : Value();
    Value columnScale = hasBlocks ? Value() : std::exchange(rhs->scale, {});
    if (rhs->scale)
      rhs->scale = createConversion(b, rhs->scale, b.getF32Type());
    if (isWhole || (lhs && !isInteger(lhs->encoding) && !lhs->scale))
      op->setOperand(0, lhs->decode(b, !isWindowed));
    op->setOperand(1, rhs->decode(b, !isWindowed));
    scaleSums(isWhole && !hasBlocks && !isWindowed, rowScale, columnScale);
    return "";
  }

private:
  int64_t countWeightBlocks(const NarrowFactor &rhs) {
    return std::max(countBlocks(rhs.scale, firstDepthDim, depthDims),
                    countBlocks(rhs.zero, firstDepthDim, depthDims));
  }

  int64_t getDepth() {
    ArrayRef<int64_t> dims = shape.slice(firstDepthDim, depthDims);
    return ShapedType::isDynamicShape(dims) ? ShapedType::kDynamic
                                            : llvm::product_of(dims);
  }

  std::string findWeightMisfit(const NarrowFactor &rhs) {
    if (!fitsByte(rhs.zero))
      return "the kernel takes zero points of 8 bits, or all zeros, so this "
             "weight is dequantized whole";
    int64_t blocks = countWeightBlocks(rhs), depth = getDepth();
    if (blocks == 1 || (matmul && depth > 0 && blocks < depth &&
                        depth / blocks % kBlockUnit == 0))
      return "";
    return "the kernel takes one scale for each output channel, or in a matmul "
           "for each group of a multiple of 8 inputs, so this weight is "
           "dequantized whole";
  }

  bool multipliesIntegers(const NarrowFactor &lhs, const NarrowFactor &rhs) {
    if (!isInteger(lhs.encoding) || !isInteger(rhs.encoding) ||
        !fitsByte(lhs.zero) || !fitsSum(lhs, rhs, getDepth()))
      return false;
    if (matmul)
      return countBlocks(lhs.scale, rank - 1, 1) == 1 &&
             countBlocks(lhs.zero, rank - 1, 1) == 1;
    // A convolution's padding is a byte that holds the zero point.
    std::optional<int64_t> zero = getLiteralZero(lhs.zero);
    auto [least, greatest] = getByteRange(lhs.encoding);
    return countBlocks(lhs.scale, 0, rank) == 1 && zero >= least &&
           zero <= greatest;
  }

  /// Reads the scale of the right factor at each element of the result.
  Input readColumns(Value scale) {
    SmallVector<AffineExpr> index = getLoops(b.getContext(), firstDepthDim);
    index.append(depthDims, b.getAffineConstantExpr(0));
    index.push_back(b.getAffineDimExpr(rank - 1));
    if (isa<ConvOp>(op)) {
      // One row of all groups' scales keeps the loads contiguous.
      int64_t channels = typeOf(result).getShape().back();
      index.front() = b.getAffineDimExpr(0).floorDiv(shape.back());
      index.back() = b.getAffineDimExpr(0) % shape.back();
      return broadcastInput(createView(b, Size(b.getIndexAttr(channels)),
                                       readBlocks(scale, shape, index)),
                            rank);
    }
    return readBlocks(scale, shape, index);
  }

  void scaleSums(bool areIntegers, Value rowScale, Value columnScale) {
    if (!areIntegers && !rowScale && !columnScale)
      return;
    Type f32 = b.getF32Type();
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(result.getUses()));
    if (areIntegers)
      result.setType(withElement(result, b.getI32Type()));
    b.setInsertionPointAfter(op);
    for (Value *scale : {&rowScale, &columnScale})
      if (*scale)
        *scale = createConversion(b, *scale, f32);
    // A literal and a weight's scales are multiplied once, in advance.
    if (rowScale && columnScale && countBlocks(rowScale, 0, rank) == 1 &&
        matchPattern(rowScale, m_Constant()))
      columnScale = createBinary<arith::MulFOp>(
          b, columnScale,
          {std::exchange(rowScale, {}),
           SmallVector<AffineExpr>(rank, b.getAffineConstantExpr(0))});
    Value scaled = createConversion(b, result, f32);
    if (rowScale)
      scaled = createBinary<arith::MulFOp>(
          b, scaled,
          readBlocks(rowScale, typeOf(op->getOperand(0)).getShape(),
                     getLoops(b.getContext(), rank)));
    if (columnScale)
      scaled = createBinary<arith::MulFOp>(b, scaled, readColumns(columnScale));
    // A bias may join the last product in one FMA.
    scaled.getDefiningOp()->walk([](arith::MulFOp product) {
      product.setFastmath(arith::FastMathFlags::contract);
    });
    for (OpOperand *use : uses)
      use->set(scaled);
  }

  ImplicitLocOpBuilder b;
  Operation *op;
  MatmulOp matmul;
  Value result;
  int64_t rank;
  /// Of the right factor: `[batch.., depth.., column]`.
  ArrayRef<int64_t> shape;
  int64_t firstDepthDim, depthDims;
};

/// Packing would cost more than such a product, so its loops widen each
/// element.
bool isReadInPlace(MatmulOp op, Constants &constants) {
  return hasFewRows(op) && !constants.contains(op.getRhs());
}

struct NarrowProducts : impl::NarrowProductsBase<NarrowProducts> {
  using Base::Base;

  void runOnOperation() override {
    Declines declines(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.isExternal())
        continue;
      Constants constants(function);
      for (Operation *op : getGraphOps(function.front()))
        if (auto matmul = dyn_cast<MatmulOp>(op);
            gpu || !matmul || !isReadInPlace(matmul, constants))
          narrow(op, declines);
      eraseDeadOps(function.front());
    }
  }

  void narrow(Operation *op, Declines &declines) {
    if (gpu) {
      if (isa<MatmulOp, ConvOp, AttentionOp>(op))
        narrowForGpu(op);
      return;
    }
    if ((!isa<MatmulOp, ConvOp>(op) && !hasLabel(op, "window_conv")) ||
        !getElementTypeOrSelf(op->getResult(0)).isF32())
      return;
    if (std::string misfit = Product(op).narrow(); !misfit.empty())
      declines.add(op->getLoc(), isa<MatmulOp>(op) ? "matmul" : "convolution",
                   misfit);
  }
};

} // namespace

} // namespace mlir::lowering
