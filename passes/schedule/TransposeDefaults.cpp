#include "schedule/Defaults.h"

#include "support/Builders.h"
#include "support/Target.h"

namespace mlir::lowering {

namespace {

/// Finds the dimension of a tensor along which a kernel that computes it reads
/// neighbouring elements. Without a clear answer, that is the last.
class Contiguity {
public:
  explicit Contiguity(Block &body) : body(body) {}

  int64_t findDim(Value tensor) {
    if (auto found = known.find(tensor); found != known.end())
      return found->second;
    int64_t dim = followProducer(tensor).value_or(findLastDim(tensor));
    return known[tensor] = dim;
  }

private:
  static int64_t findLastDim(Value tensor) {
    ArrayRef<int64_t> shape = typeOf(tensor).getShape();
    int64_t dim = int64_t(shape.size()) - 1;
    while (dim > 0 && shape[dim] == 1)
      --dim;
    return dim;
  }

  static int64_t countElementsAfter(Value tensor, int64_t dim) {
    return estimateElements(typeOf(tensor).getShape().drop_front(dim + 1));
  }

  std::optional<int64_t> followProducer(Value tensor) {
    Operation *op = tensor.getDefiningOp();
    if (!op || op->getBlock() != &body)
      return std::nullopt;
    if (isa<SliceOp, PadOp>(op))
      return findDim(op->getOperand(0));
    if (auto reshape = dyn_cast<ReshapeOp>(op))
      return followReshape(reshape);
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (generic && generic.getOps<tensor::ExtractOp>().empty())
      return followLargestInputs(generic);
    return std::nullopt;
  }

  std::optional<int64_t> followReshape(ReshapeOp op) {
    int64_t after = countElementsAfter(op.getSource(), findDim(op.getSource()));
    for (int64_t dim = 0; dim < op.getType().getRank(); ++dim)
      if (countElementsAfter(op, dim) == after)
        return dim;
    return std::nullopt;
  }

  std::optional<int64_t> followLargestInputs(linalg::GenericOp op) {
    std::optional<int64_t> agreed;
    int64_t most = 1;
    for (OpOperand *input : op.getDpsInputOperands()) {
      int64_t size = countElementsAfter(input->get(), -1);
      if (size < most || size == 1 || isFiller(input->get().getDefiningOp()))
        continue;
      AffineExpr index =
          op.getMatchingIndexingMap(input).getResult(findDim(input->get()));
      std::optional<int64_t> dim;
      for (int64_t loop = 0; loop < op.getNumLoops(); ++loop)
        if (index.isFunctionOfDim(loop))
          dim = loop;
      agreed = size > most || dim == agreed ? dim : std::nullopt;
      most = size;
    }
    // A broadcast is read as scalars, which costs nothing.
    return 2 * most >= countElementsAfter(op.getResult(0), -1) ? agreed
                                                               : std::nullopt;
  }

  Block &body;
  DenseMap<Value, int64_t> known;
};

} // namespace

int64_t findContiguousDim(Value tensor, Block &body) {
  return Contiguity(body).findDim(tensor);
}

static int64_t findContiguousDim(Operation *root) {
  return findContiguousDim(root->getResult(0), *root->getBlock());
}

static int64_t selectAlong(Operation *root) {
  return std::min(findContiguousDim(root),
                  typeOf(root->getResult(0)).getRank() - 2);
}

bool prefersTranspose(Operation *root, TargetAttr target) {
  ArrayRef<int64_t> shape = typeOf(root->getResult(0)).getShape();
  int64_t along = findContiguousDim(root);
  // A square that is mostly empty costs more than single loads.
  return 2 * std::min(estimateElements(shape[along]),
                      estimateElements(shape.drop_front(along + 1))) >=
         (isGpu(target) ? kWarpSize : getFloatLanes(target));
}

TransposeScheduleAttr selectTranspose(Operation *root, TargetAttr target) {
  // What a gather reads is mostly in the cache, so long writes count for more.
  auto gather = [](tensor::ExtractOp) { return WalkResult::interrupt(); };
  int64_t height = root->getBlock()->walk(gather).wasInterrupted() ? 32 : 64;
  MLIRContext *context = root->getContext();
  return TransposeScheduleAttr::get(
      context, selectAlong(root),
      DenseI64ArrayAttr::get(context, {height, kTaskElements / height}),
      getFloatLanes(target));
}

SquareScheduleAttr selectSquares(Operation *root) {
  return SquareScheduleAttr::get(root->getContext(), selectAlong(root));
}

} // namespace mlir::lowering
