#include "abi/Costs.h"

#include "emit/Buffers.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "support/Kernels.h"

namespace mlir::lowering {

namespace {
struct Count {
  Builder b;
  SmallVector<Attribute> terms;

  void add(int64_t factor, ArrayRef<Size> sizes) {
    SmallVector<int64_t> term = {factor};
    for (Size size : sizes) {
      if (std::optional<int64_t> constant = getConstantIntValue(size))
        term[0] = int64_t(uint64_t(term[0]) * *constant);
      else
        term.push_back(cast<BlockArgument>(cast<Value>(size)).getArgNumber());
    }
    if (term[0] != 0)
      terms.push_back(b.getDenseI64ArrayAttr(term));
  }
};
} // namespace

static Sizes shapeOf(Value tensor) {
  return getMixedValues(typeOf(tensor).getShape(), *getStatedSizes(tensor),
                        tensor.getContext());
}

static Sizes getRanges(linalg::GenericOp op) {
  Sizes all, ranges;
  for (Value operand : llvm::make_filter_range(op.getOperands(), isTensor))
    all.append(shapeOf(operand));
  for (AffineExpr range : op.getShapesToLoopsMap().getResults())
    ranges.push_back(all[cast<AffineDimExpr>(range).getPosition()]);
  return ranges;
}

static int64_t countFloatOps(Region &body) {
  return llvm::count_if(body.getOps(), [](Operation &op) {
    return op.hasTrait<OpTrait::Elementwise>() &&
           !isa<arith::SelectOp, CastOpInterface>(op) &&
           isa<FloatType>(op.getResult(0).getType());
  });
}

static void addFlops(Count &flops, Operation *op) {
  constexpr int64_t kPerRowElement = 5;
  Sizes points = shapeOf(op->getResult(0));
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    flops.add(countFloatOps(generic.getRegion()), getRanges(generic));
  } else if (auto matmul = dyn_cast<MatmulOp>(op)) {
    points.push_back(shapeOf(matmul.getLhs()).back());
    flops.add(2, points);
  } else if (auto conv = dyn_cast<ConvOp>(op)) {
    ArrayRef<int64_t> filter = conv.getFilter().getType().getShape();
    flops.add(2 * llvm::product_of(filter.drop_back().take_back(
                      conv.getStrides().size() + 1)),
              points);
  } else if (auto correlate = dyn_cast<CorrelateOp>(op)) {
    Sizes factor = shapeOf(correlate.getFactor());
    points.erase(points.begin());
    points.append(factor.end() - correlate.getStrides().size() - 2,
                  factor.end() - 1);
    flops.add(2, points);
  } else if (auto attention = dyn_cast<AttentionOp>(op)) {
    for (Sizes product : {points, shapeOf(attention.getQuery())}) {
      product.push_back(shapeOf(attention.getValue()).end()[-2]);
      flops.add(attention.getCausal() ? 1 : 2, product);
    }
  } else if (auto scatter = dyn_cast<ScatterOp>(op)) {
    flops.add(countFloatOps(scatter.getBody()), shapeOf(scatter.getUpdates()));
  } else if (auto scan = dyn_cast<ScanOp>(op)) {
    flops.add(countFloatOps(scan.getBody()), points);
  } else if (isa<SoftmaxOp, NormalizeOp>(op)) {
    flops.add(kPerRowElement, points);
  }
}

ArrayAttr countFlops(func::FuncOp kernel) {
  Count flops{Builder(kernel), {}};
  for (Operation &op : kernel.getOps())
    if (op.getNumResults() > 0 && isTensor(op.getResult(0)))
      addFlops(flops, &op);
  return flops.b.getArrayAttr(flops.terms);
}

/// The tensor with as many elements as the kernel reads of `tensor`. A slice or
/// a gather may read only a small part.
static Value findPartRead(Value tensor) {
  if (!tensor.hasOneUse())
    return tensor;
  Operation *user = *tensor.user_begin();
  if (isa<BindSizesOp, ReshapeOp, SliceOp>(user))
    return findPartRead(user->getResult(0));
  if (!isa<tensor::ExtractOp>(user) ||
      !isa<linalg::GenericOp>(user->getParentOp()))
    return tensor;
  Value gathered = user->getParentOp()->getResult(0);
  auto estimate = [](Value value) {
    return estimateElements(typeOf(value).getShape());
  };
  return estimate(gathered) < estimate(tensor) ? gathered : tensor;
}

/// Winograd's method reads the plain filter only for a spoilt patch.
static bool isSpareFilter(Value tensor) {
  if (tensor.hasOneUse() && isa<DecodeOp>(*tensor.user_begin()))
    tensor = tensor.user_begin()->getResult(0);
  auto conv =
      tensor.hasOneUse() ? dyn_cast<ConvOp>(*tensor.user_begin()) : nullptr;
  return conv && conv.getTransformed() && conv.getFilter() == tensor;
}

bool isSeldomRead(Value argument) {
  constexpr int64_t kSmallShare = 8;
  return isSpareFilter(argument) ||
         kSmallShare *
                 estimateElements(typeOf(findPartRead(argument)).getShape()) <
             estimateElements(typeOf(argument).getShape());
}

ArrayAttr countBytes(func::FuncOp kernel) {
  Count bytes{Builder(kernel), {}};
  for (Value argument :
       llvm::make_filter_range(kernel.getArguments(), isTensor))
    if (Value part = findPartRead(argument);
        getStatedSizes(part) && !isSpareFilter(argument))
      bytes.add(getElementBytes(argument.getType()), shapeOf(part));
  auto scatter = dyn_cast<ScatterOp>(getRoot(kernel.front()));
  for (Value result : kernel.front().getTerminator()->getOperands())
    bytes.add(getElementBytes(result.getType()),
              shapeOf(scatter ? scatter.getUpdates() : result));
  return bytes.b.getArrayAttr(bytes.terms);
}

} // namespace mlir::lowering
