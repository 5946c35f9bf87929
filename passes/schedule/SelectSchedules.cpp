#include "schedule/Passes.h"

#include "schedule/Overrides.h"
#include "support/Builders.h"
#include "support/Kernels.h"
#include "support/Schedules.h"
#include "support/Target.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_SELECTSCHEDULES
#include "schedule/Passes.h.inc"

/// A task should read about this many elements, to be worth waking a thread.
constexpr int64_t kTaskElements = 8192;

/// Independent vectors that a chain of additions needs to hide their latency.
constexpr int64_t kChains = 4;

/// Each row of a tile needs a general register for its address.
constexpr int64_t kMostTileRows = 8;

/// Fewer tasks than this cannot keep the threads of a small machine level.
constexpr int64_t kLeastTasks = 16;

static int64_t getFloatLanes(TargetAttr target) {
  return target.getVectorBits() / 32;
}

//===----------------------------------------------------------------------===//
// Register tiles
//===----------------------------------------------------------------------===//

namespace {
/// A product of `rows` by `depth` and `depth` by `columns` matrices.
struct Product {
  int64_t batch, rows, columns, depth;
};
} // namespace

static Product describeProduct(Operation *root) {
  PanelOperand panels = getPanelOperands(root).front();
  ArrayRef<int64_t> rhs = typeOf(panels.operand->get()).getShape();
  ArrayRef<int64_t> result = typeOf(root->getResult(0)).getShape().drop_back();
  if (!isa<ConvOp>(root))
    result = result.drop_front(panels.batchRank);
  auto count = [](ArrayRef<int64_t> shape) {
    return std::max<int64_t>(estimateElements(shape), 1);
  };
  return {count(rhs.take_front(panels.batchRank)), count(result),
          count(rhs.back()),
          count(rhs.drop_front(panels.batchRank).drop_back())};
}

/// The cycles for one step along the depth of the whole product, on a core that
/// starts two FMAs and two loads a cycle and finishes an FMA in four.
static double estimateCycles(const Product &product, int64_t rows,
                             int64_t vectors, int64_t lanes) {
  double fmas = rows * vectors / 2.0, loads = (rows + vectors) / 2.0;
  // Latency and loads never hide completely, least of all those of the panel.
  double step = std::max({fmas, loads, 4.5}) + 0.1 * loads + 0.2 * vectors;
  return step * llvm::divideCeilSigned(product.rows, rows) *
         llvm::divideCeilSigned(product.columns, vectors * lanes);
}

/// How many elements a row reads that the row before it did not. The windows of
/// a convolution overlap.
static int64_t countInputsPerRow(Operation *root, const Product &product) {
  auto conv = dyn_cast<ConvOp>(root);
  if (!conv)
    return product.depth;
  int64_t channels =
      estimateElements(typeOf(conv.getInput()).getShape().back());
  return std::clamp<int64_t>(channels * llvm::product_of(conv.getStrides()), 1,
                             product.depth);
}

static TileScheduleAttr selectTiles(Operation *root, TargetAttr target) {
  Product product = describeProduct(root);
  // Attention's tile also multiplies the scores by the values.
  bool isAttention = isa<AttentionOp>(root);
  Product weighing = {
      product.batch, product.rows,
      estimateElements(typeOf(root->getResult(0)).getShape().back()),
      product.columns};

  int64_t lanes = getFloatLanes(target), rows = 1, vectors = 1;
  double best = INFINITY;
  for (int64_t width : {1, 2, 4}) {
    for (int64_t height = 1; height <= kMostTileRows; ++height) {
      // x86 broadcasts into one spare register; NEON loads a row into each.
      int64_t spare = target.getVectorBits() == 128 ? height : 1;
      if (height * width + width + spare > target.getRegisters())
        break;
      double cycles = estimateCycles(product, height, width, lanes);
      if (isAttention)
        cycles =
            cycles * product.depth +
            estimateCycles(weighing, height, width, lanes) * weighing.depth;
      if (cycles < best)
        std::tie(best, rows, vectors) = std::tuple(cycles, height, width);
    }
  }

  // A task's rows stay in the cache while the panels pass by.
  int64_t tiles = llvm::divideCeilSigned(product.rows, rows);
  int64_t tileBytes =
      rows * countInputsPerRow(root, product) * int64_t{sizeof(float)};
  int64_t panels =
      isAttention ? 1
                  : llvm::divideCeilSigned(product.columns, vectors * lanes);
  int64_t blocks = std::max(
      llvm::divideCeilSigned(tiles * tileBytes, target.getCacheBytes() / 2),
      llvm::divideCeilSigned(kLeastTasks, product.batch * panels));
  int64_t leastTiles =
      llvm::divideCeilSigned(kTaskElements, product.depth * rows * vectors);
  int64_t tilesPerTask = std::min(
      std::max(llvm::divideCeilSigned(tiles, blocks), leastTiles), tiles);

  // Weights that do not stay in the cache arrive while the task before runs.
  int64_t weightBytes =
      product.depth * product.columns * int64_t{sizeof(float)};
  int64_t prefetch = panels > 1 && weightBytes > target.getCacheBytes() / 2
                         ? llvm::divideCeilSigned(vectors * lanes, tilesPerTask)
                         : 0;
  return TileScheduleAttr::get(root->getContext(), rows, vectors, lanes,
                               /*unroll=*/4, tilesPerTask, prefetch,
                               /*order=*/{});
}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

static RowScheduleAttr selectRows(Operation *root, TargetAttr target) {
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

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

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

/// True if neighbours along `op`'s last loop are neighbours in an input, while
/// neighbouring results read elements that are far apart.
static bool reducesAlongRows(linalg::GenericOp op) {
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

/// How many trailing dimensions of `shape`, that of `root`'s loops, are flat.
static int64_t countFlatLoops(Operation *root, ArrayRef<int64_t> shape,
                              Block &body) {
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

static LoopScheduleAttr selectLoops(Block &body, Operation *root,
                                    TargetAttr target) {
  SmallVector<int64_t> shape = getLoopShape(root);
  int64_t rank = shape.size();
  int64_t merged = std::max<int64_t>(countFlatLoops(root, shape, body), 1);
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
  // Wider vectors share the scalar work on addresses and hide latency.
  if (lanes > 1 && inner >= 2 * lanes)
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
                               lanes, reductionLanes, /*order=*/{});
}

static Attribute selectDefault(KernelOp kernel, StringRef algorithm,
                               TargetAttr target) {
  Block &body = kernel.getBody().front();
  Operation *root = getRoot(body);
  if (algorithm == TileScheduleAttr::getMnemonic())
    return selectTiles(root, target);
  if (algorithm == RowScheduleAttr::getMnemonic())
    return selectRows(root, target);
  return selectLoops(body, root, target);
}

/// Null after an error.
static Attribute selectSchedule(KernelOp kernel, DictionaryAttr changes,
                                TargetAttr target) {
  Operation *root = getRoot(kernel.getBody().front());
  SmallVector<StringRef> algorithms = getAlgorithms(root);
  if (!changes)
    return selectDefault(kernel, algorithms.front(), target);

  auto refuse = [&] {
    return emitError(kernel.getLoc()) << "the schedule for the kernel "
                                      << kernel.getName() << " is illegal: ";
  };
  StringRef algorithm = algorithms.front();
  if (Attribute chosen = changes.get(kAlgorithmField))
    algorithm =
        isa<StringAttr>(chosen) ? cast<StringAttr>(chosen).strref() : "";
  if (!llvm::is_contained(algorithms, algorithm)) {
    refuse() << "its algorithm must be " << llvm::join(algorithms, " or ");
    return {};
  }
  Attribute schedule =
      changeSchedule(selectDefault(kernel, algorithm, target), changes, refuse);
  std::string misfit = schedule ? findMisfit(root, schedule) : "";
  if (misfit.empty())
    return schedule;
  refuse() << misfit;
  return {};
}

namespace {
struct SelectSchedules : impl::SelectSchedulesBase<SelectSchedules> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<TargetAttr> target = getTarget(getOperation());
    if (failed(target))
      return signalPassFailure();
    FailureOr<Overrides> chosen =
        overrides.empty() ? Overrides() : readOverrides(overrides, *target);
    if (failed(chosen))
      return signalPassFailure();
    getOperation().walk([&](KernelOp kernel) {
      if (kernel.getSchedule())
        return;
      DictionaryAttr changes = chosen->lookup(kernel.getStructure());
      if (Attribute schedule = selectSchedule(kernel, changes, *target))
        kernel.setScheduleAttr(schedule);
      else
        signalPassFailure();
    });
  }
};
} // namespace

} // namespace mlir::lowering
