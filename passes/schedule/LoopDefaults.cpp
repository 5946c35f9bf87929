#include "schedule/Defaults.h"

#include "support/Builders.h"
#include "support/Kernels.h"

namespace mlir::lowering {

/// Independent vectors that a chain of additions needs to hide their latency.
constexpr int64_t kChains = 4;

RowScheduleAttr selectRows(Operation *root, TargetAttr target) {
  int64_t length = typeOf(root->getResult(0)).getShape().back();
  int64_t lanes = getFloatLanes(target);
  // A dynamic row ends in single elements, fewer with a short vector.
  if (length >= kChains * lanes)
    lanes *= kChains;
  int64_t elements = std::max<int64_t>(estimateElements(length), 1);
  return RowScheduleAttr::get(root->getContext(),
                              llvm::divideCeilSigned(kTaskElements, elements),
                              lanes);
}

/// How many trailing dimensions of `tensor` every op that computes it inside
/// `body` walks as if they were one.
static int64_t countFlatDims(Value tensor, Block &body,
                             DenseMap<Value, int64_t> &known) {
  int64_t rank = typeOf(tensor).getRank(), flat = rank;
  Operation *op = tensor.getDefiningOp();
  if (!op || op->getBlock() != &body || isLiteral(op))
    return rank;
  if (auto found = known.find(tensor); found != known.end())
    return found->second;

  if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    Value source = reshape.getSource();
    if (countFlatDims(source, body, known) < typeOf(source).getRank())
      flat = 0;
  } else if (auto generic = dyn_cast<linalg::GenericOp>(op);
             generic && !isRoot(op) && !generic.hasIndexSemantics()) {
    SmallVector<AffineExpr> loops = getLoops(op->getContext(), rank);
    for (OpOperand *input : generic.getDpsInputOperands()) {
      // The input either follows those dimensions or ignores them.
      AffineMap map = generic.getMatchingIndexingMap(input);
      int64_t followed = 0, ignored = 0;
      for (auto [index, loop] :
           llvm::zip(llvm::reverse(map.getResults()), llvm::reverse(loops))) {
        if (index != loop)
          break;
        ++followed;
      }
      while (ignored < rank && !map.isFunctionOfDim(rank - 1 - ignored))
        ++ignored;
      followed = std::min(followed, countFlatDims(input->get(), body, known));
      flat = std::min(flat, std::max(followed, ignored));
    }
  } else {
    flat = 0;
  }
  return known[tensor] = flat;
}

bool reducesAlongRows(linalg::GenericOp op) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    ArrayRef<int64_t> shape = typeOf(input->get()).getShape();
    AffineMap map = op.getMatchingIndexingMap(input);
    int64_t dim = int64_t(shape.size()) - 1;
    while (dim >= 0 && shape[dim] == 1)
      --dim;
    auto loop = dyn_cast_if_present<AffineDimExpr>(
        dim < 0 ? nullptr : map.getResult(dim));
    if (dim >= 0 && (!loop || loop.getPosition() < op.getNumParallelLoops()))
      return false;
  }
  return true;
}

int64_t countFlatLoops(Operation *root) {
  Block &body = *root->getBlock();
  SmallVector<int64_t> shape = getLoopShape(root);
  DenseMap<Value, int64_t> known;
  auto scatter = dyn_cast<ScatterOp>(root);
  if (!scatter)
    return countFlatDims(root->getResult(0), body, known);
  // A window is contiguous as far as it spans the result, and one further.
  int64_t contiguous = 1;
  for (auto [window, size] : llvm::zip_equal(
           llvm::reverse(shape), llvm::reverse(scatter.getType().getShape()))) {
    if (ShapedType::isDynamic(size) || window != size)
      break;
    ++contiguous;
  }
  return std::min(contiguous, countFlatDims(scatter.getUpdates(), body, known));
}

/// How many results along `dim` to reduce together. That pays where they share
/// an input, such as a filter.
static int64_t countRows(linalg::GenericOp op, int64_t dim) {
  constexpr int64_t kMostRows = 7, kFewestRows = 3;
  auto isShared = [&](OpOperand *input) {
    AffineMap map = op.getMatchingIndexingMap(input);
    return !map.isFunctionOfDim(dim) &&
           map.isFunctionOfDim(op.getNumParallelLoops());
  };
  int64_t size = typeOf(op.getResult(0)).getDimSize(dim);
  if (size < kFewestRows || op.getNumResults() > 1 ||
      llvm::none_of(op.getDpsInputOperands(), isShared))
    return 1;
  // The last group repeats some rows, and each loads about two rows' worth
  // more.
  auto cost = [&](int64_t rows) {
    return llvm::divideCeilSigned(size, rows) * (rows + 2);
  };
  int64_t best = kFewestRows;
  for (int64_t rows = best; rows <= std::min(kMostRows, size); ++rows)
    best = cost(rows) < cost(best) ? rows : best;
  return best;
}

static bool permutesLanes(Block &body) {
  auto look = [](Operation *op) {
    return getGentleSlope(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return body.walk(look).wasInterrupted();
}

LoopScheduleAttr selectLoops(Operation *root, TargetAttr target) {
  Block &body = *root->getBlock();
  SmallVector<int64_t> shape = getLoopShape(root);
  int64_t rank = shape.size();
  int64_t merged = std::max<int64_t>(countFlatLoops(root), 1);
  while (merged < rank &&
         estimateElements(ArrayRef(shape).take_back(merged)) == 1)
    ++merged;
  if (auto concat = dyn_cast<ConcatOp>(root))
    merged = std::min<int64_t>(merged, rank - concat.getAxis());
  merged = std::min(merged, rank);
  ArrayRef<int64_t> trailing = ArrayRef(shape).take_back(merged);
  int64_t inner = ShapedType::isDynamicShape(trailing)
                      ? ShapedType::kDynamic
                      : ShapedType::getNumElements(trailing);
  shape.resize(rank - merged);
  shape.push_back(inner);

  int64_t lanes = getFloatLanes(target), reductionLanes = 1, work = 1;
  auto reduction = dyn_cast<linalg::GenericOp>(root);
  if (reduction && isRoot(root)) {
    SmallVector<int64_t> ranges = reduction.getStaticLoopRanges();
    work = std::max<int64_t>(
        estimateElements(ArrayRef(ranges).drop_front(rank)), 1);
    if (inner == 1 || reducesAlongRows(reduction)) {
      reductionLanes =
          ranges.back() >= kChains * lanes ? kChains * lanes : lanes;
      lanes = 1;
    }
  }
  if (auto matmul = dyn_cast<MatmulOp>(root))
    work = std::max<int64_t>(
        estimateElements(matmul.getLhs().getType().getShape().back()), 1);
  if (std::optional<int64_t> axis = getSerialAxis(root)) {
    work = std::max<int64_t>(
        estimateElements(typeOf(root->getResult(0)).getDimSize(*axis)), 1);
    if (isa<ArgsortOp>(root) || *axis >= rank - merged)
      lanes = 1;
  }
  int64_t rows = 1;
  if (reduction && isRoot(root) && lanes > 1 && shape.size() > 1)
    rows = countRows(reduction, int64_t(shape.size()) - 2);
  if (rows > 1) {
    shape.end()[-2] = llvm::divideCeilSigned(shape.end()[-2], rows);
    work *= rows;
    // Each row keeps a sum and an input in registers.
    if (target.getRegisters() >= 32 && inner >= 2 * lanes)
      lanes *= 2;
  }
  // Wider vectors share the scalar work on addresses and hide latency, but no
  // instruction permutes them.
  if (rows == 1 && lanes > 1 && inner >= 2 * lanes && !permutesLanes(body))
    lanes *= work > 1 && inner >= kChains * lanes ? kChains : 2;

  // From the inside out, a task takes whole dimensions until it has enough.
  SmallVector<int64_t> tile(shape.size(), 1);
  for (int64_t dim = shape.size() - 1; dim >= 0; --dim) {
    int64_t wanted = llvm::divideCeilSigned(kTaskElements, work);
    if (dim + 1 == int64_t(shape.size()))
      wanted = llvm::divideCeilSigned(wanted, lanes) * lanes;
    bool isWhole = ShapedType::isStatic(shape[dim]) && shape[dim] <= wanted;
    tile[dim] = isWhole || needsOneTask(root) ? 0 : wanted;
    work *= std::clamp<int64_t>(estimateElements(shape[dim]), 1, wanted);
  }
  MLIRContext *context = root->getContext();
  return LoopScheduleAttr::get(context, DenseI64ArrayAttr::get(context, tile),
                               lanes, reductionLanes, rows, /*order=*/{});
}

} // namespace mlir::lowering
