#include "support/FlatDims.h"

#include "support/Builders.h"
#include "support/Kernels.h"

namespace mlir::lowering {

namespace {
struct FlatDims {
  Block &block;
  DenseMap<Value, int64_t> known;

  int64_t count(Value tensor, int64_t depth) {
    int64_t rank = typeOf(tensor).getRank(), flat = 0;
    Operation *op = tensor.getDefiningOp();
    if (!op || op->getBlock() != &block || depth > kDeepestKernel ||
        !isa<linalg::GenericOp, ReshapeOp, SliceOp, PadOp>(op) || isRoot(op))
      return rank;
    if (auto found = known.find(tensor); found != known.end())
      return found->second;
    if (auto reshape = dyn_cast<ReshapeOp>(op)) {
      Value source = reshape.getSource();
      if (count(source, depth + 1) == typeOf(source).getRank())
        flat = rank;
    } else if (auto map = dyn_cast<linalg::GenericOp>(op);
               map && !map.hasIndexSemantics()) {
      flat = rank;
      for (OpOperand *input : map.getDpsInputOperands())
        flat = std::min(flat, countInInput(map, input, depth + 1));
    }
    return known[tensor] = flat;
  }

  /// The input either follows those dimensions or ignores them.
  int64_t countInInput(linalg::GenericOp op, OpOperand *input, int64_t depth) {
    AffineMap map = op.getMatchingIndexingMap(input);
    int64_t rank = op.getNumLoops(), followed = 0, ignored = 0;
    SmallVector<AffineExpr> loops = getLoops(op.getContext(), rank);
    for (auto [index, loop] :
         llvm::zip(llvm::reverse(map.getResults()), llvm::reverse(loops))) {
      if (index != loop)
        break;
      ++followed;
    }
    while (ignored < rank && !map.isFunctionOfDim(rank - 1 - ignored))
      ++ignored;
    return std::max(std::min(followed, count(input->get(), depth)), ignored);
  }
};
} // namespace

int64_t countFlatDims(Value tensor, Block &block) {
  return FlatDims{block, DenseMap<Value, int64_t>()}.count(tensor, 0);
}

} // namespace mlir::lowering
