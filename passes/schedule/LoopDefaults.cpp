#include "schedule/Defaults.h"

#include "support/Builders.h"
#include "support/FlatDims.h"
#include "support/Kernels.h"

namespace mlir::lowering {

/// Independent vectors that a chain of additions needs to hide their latency.
constexpr int64_t kChains = 4;

static int64_t estimateWork(ArrayRef<int64_t> sizes) {
  return std::max<int64_t>(estimateElements(sizes), 1);
}

RowScheduleAttr selectRows(Operation *root, TargetAttr target) {
  int64_t length = getLoopShape(root).back();
  int64_t lanes = getFloatLanes(target);
  int64_t elements = estimateWork(
      typeOf(root->getResult(0)).getShape().take_back(getRowRank(root)));
  if (auto fourier = dyn_cast<FourierOp>(root)) {
    // Signals are longer than most rows.
    constexpr int64_t kTypicalSignal = 512;
    int64_t roots = fourier.getRoots().getType().getDimSize(1);
    elements =
        ShapedType::isDynamic(roots) ? kTypicalSignal : estimateWork(roots);
    lanes = target.getVectorBits() / fourier.getType().getElementTypeBitWidth();
  } else if (ShapedType::isDynamic(length) || length >= kChains * lanes) {
    lanes *= kChains;
  }
  return RowScheduleAttr::get(root->getContext(),
                              llvm::divideCeilSigned(kTaskElements, elements),
                              lanes);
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
  auto scatter = dyn_cast<ScatterOp>(root);
  if (!scatter)
    return isRoot(root) ? 0 : countFlatDims(root->getResult(0), body);
  // A window is contiguous as far as it spans the result, and one further.
  int64_t contiguous = 1;
  for (auto [window, size] : llvm::zip_equal(
           llvm::reverse(shape), llvm::reverse(scatter.getType().getShape()))) {
    if (ShapedType::isDynamic(size) || window != size)
      break;
    ++contiguous;
  }
  return std::min(contiguous, countFlatDims(scatter.getUpdates(), body));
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
  if (ShapedType::isDynamic(size))
    size = kMostRows;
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
    bool hasWindow =
        op->hasAttr(LoweringDialect::WindowAttrHelper::getNameStr());
    return hasWindow || getGentleSlope(op) ? WalkResult::interrupt()
                                           : WalkResult::advance();
  };
  return body.walk(look).wasInterrupted();
}

bool prefersLoops(MatmulOp op, Constants &constants) {
  constexpr int64_t kLongRow = 64;
  if (op.getType().getShape().back() == 1)
    return estimateElements(op.getLhs().getType().getShape().back()) >=
           kLongRow;
  return hasFewRows(op) && !constants.contains(op.getRhs());
}

namespace {

class LoopChoice {
public:
  LoopChoice(Operation *root, TargetAttr target)
      : root(root), target(target), lanes(getFloatLanes(target)),
        reduction(isRoot(root) ? dyn_cast<linalg::GenericOp>(root) : nullptr),
        shape(getLoopShape(root)), rank(int64_t(shape.size())) {}

  LoopScheduleAttr select() {
    mergeLoops();
    if (reduction)
      considerReduction();
    if (auto matmul = dyn_cast<MatmulOp>(root))
      considerProduct(matmul);
    if (std::optional<int64_t> axis = getSerialAxis(root))
      considerAxis(*axis);
    if (reduction && lanes > 1 && shape.size() > 1)
      groupRows();
    if (rows == 1 && lanes > 1)
      widen();
    MLIRContext *context = root->getContext();
    return LoopScheduleAttr::get(context,
                                 DenseI64ArrayAttr::get(context, selectTile()),
                                 lanes, reductionLanes, rows, /*order=*/{});
  }

private:
  /// Makes one loop of the last dimensions.
  void mergeLoops() {
    int64_t merged = std::max<int64_t>(countFlatLoops(root), 1);
    while (merged < rank &&
           estimateElements(ArrayRef(shape).take_back(merged)) == 1)
      ++merged;
    if (auto concat = dyn_cast<ConcatOp>(root))
      merged = interleavesPieces(root)
                   ? 2
                   : std::min<int64_t>(merged, rank - concat.getAxis());
    merged = std::min(merged, rank);
    ArrayRef<int64_t> trailing =
        ArrayRef(shape).take_back(merged).drop_back(interleavesPieces(root));
    inner = estimateElements(trailing);
    bool isStatic = ShapedType::isStaticShape(trailing);
    shape.resize(rank - merged);
    shape.push_back(isStatic ? inner : ShapedType::kDynamic);
  }

  void considerReduction() {
    SmallVector<int64_t> ranges = reduction.getStaticLoopRanges();
    work = estimateWork(ArrayRef(ranges).drop_front(rank));
    if (inner != 1 && !reducesAlongRows(reduction))
      return;
    bool isLong = estimateWork(ranges.back()) >= kChains * lanes;
    reductionLanes = isLong ? kChains * lanes : lanes;
    lanes = 1;
  }

  void considerProduct(MatmulOp op) {
    work = estimateWork(op.getLhs().getType().getShape().back());
    if (findContiguousDim(op.getRhs(), *op->getBlock()) != op.getBatchRank())
      return;
    reductionLanes = kChains * lanes;
    lanes = 1;
  }

  void considerAxis(int64_t axis) {
    work = estimateWork(typeOf(root->getOperand(0)).getDimSize(axis));
    if (isa<OrderOp>(root))
      reductionLanes = 2 * lanes;
    if (!isa<ScanOp>(root) || axis >= int64_t(shape.size()) - 1)
      lanes = 1;
  }

  void groupRows() {
    int64_t &size = shape.end()[-2];
    rows = countRows(reduction, int64_t(shape.size()) - 2);
    if (rows == 1)
      return;
    if (ShapedType::isStatic(size))
      size = llvm::divideCeilSigned(size, rows);
    work *= rows;
    // Each row keeps a sum and an input in registers.
    if (target.getRegisters() >= 32 && shape.back() >= 2 * lanes)
      lanes *= 2;
  }

  /// Wider vectors share the scalar work on addresses and hide latency, but no
  /// instruction permutes them. A row that is shorter takes single elements.
  void widen() {
    constexpr int64_t kSurelyLong = 1024, kMostLanes = 64;
    bool mayBeShort =
        ShapedType::isDynamic(shape.back()) && inner < kSurelyLong;
    if (permutesLanes(*root->getBlock()) || interleavesPieces(root))
      return;
    // A scatter would find its place anew for each vector, and a product walks
    // down its right side for each.
    if (isa<ScatterOp, MatmulOp>(root) && shape.back() >= kMostLanes)
      lanes = kMostLanes;
    else if (work > 1 && inner >= kChains * lanes)
      lanes *= kChains;
    else if (inner >= 2 * lanes && !mayBeShort)
      lanes *= 2;
  }

  /// From the inside out, a task takes whole dimensions until it has enough.
  SmallVector<int64_t> selectTile() {
    constexpr int64_t kLongestPixel = 2048;
    SmallVector<int64_t> tile(shape.size(), 1);
    int64_t last = int64_t(shape.size()) - 1;
    for (int64_t dim = last; dim >= 0; --dim) {
      int64_t wanted = llvm::divideCeilSigned(kTaskElements, work);
      if (dim == last)
        wanted = llvm::divideCeilSigned(wanted, lanes) * lanes;
      // Windows that take whole pixels read and write memory in order.
      if (dim == last && rows > 1)
        wanted = std::max(wanted, kLongestPixel);
      bool isWhole = ShapedType::isStatic(shape[dim]) && shape[dim] <= wanted;
      tile[dim] = isWhole || needsOneTask(root) ? 0 : wanted;
      work *= std::clamp<int64_t>(
          dim == last ? inner : estimateElements(shape[dim]), 1, wanted);
    }
    // The rows take turns on a part of the right side, while it is cached.
    if (auto matmul = dyn_cast<MatmulOp>(root); matmul && hasFewRows(matmul))
      for (int64_t dim = matmul.getBatchRank(); dim < last; ++dim)
        tile[dim] = 0;
    if (std::optional<int64_t> shared = getSharedWindows(root)) {
      SmallVector<int64_t> others(
          cast<ScatterOp>(root).getStarts().getType().getShape().drop_back());
      others[*shared] = 1;
      tile.insert(
          tile.begin(),
          llvm::divideCeilSigned(kTaskElements, work * estimateWork(others)));
    }
    return tile;
  }

  Operation *root;
  TargetAttr target;
  int64_t lanes, reductionLanes = 1, rows = 1;
  linalg::GenericOp reduction;
  SmallVector<int64_t> shape;
  int64_t rank;
  /// Estimates of the last loop's length, and of the elements behind a result.
  int64_t inner = 1, work = 1;
};

} // namespace

LoopScheduleAttr selectLoops(Operation *root, TargetAttr target) {
  return LoopChoice(root, target).select();
}

} // namespace mlir::lowering
