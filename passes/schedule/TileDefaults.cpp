// Register tiles, chosen by an estimate of their cycles on a core that starts
// two FMAs and two loads a cycle, and finishes an FMA in four.

#include "schedule/Defaults.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "support/Attention.h"
#include "support/Kernels.h"
#include "support/Packing.h"
#include "support/Sizes.h"
#include "support/Target.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::lowering {

/// Each row of a tile needs a general register for its address.
constexpr int64_t kMostTileRows = 8;

namespace {

/// `batch` products of `rows` by `depth` and `depth` by `columns` matrices.
struct Product {
  int64_t batch, rows, columns, depth;
  Packing packing = {};

  int64_t countWeightBytes() const {
    return depth * columns * packing.getWeightBits() / 8;
  }
};

struct TileShape {
  int64_t rows, vectors, lanes;

  int64_t countTiles(const Product &product) const {
    return llvm::divideCeilSigned(product.rows, rows);
  }

  int64_t countPanels(const Product &product) const {
    return llvm::divideCeilSigned(product.columns, vectors * lanes);
  }
};

/// A schedule and the cycles that it should take.
template <typename Attr> struct Estimate {
  Attr schedule;
  double cycles;
};

} // namespace

static int64_t countElements(ArrayRef<int64_t> shape) {
  return std::max<int64_t>(estimateElements(shape), 1);
}

/// The most terms that one of the target's instructions takes.
static Packing selectPacking(Operation *root, const Product &product,
                             TargetAttr target) {
  // A smaller product would be mostly the padding of AMX's registers.
  constexpr int64_t kLeastAmxTerms = 4096;
  int64_t rows = product.rows;
  // Only AMD's bf16 instruction is faster than the FMAs that it stands for.
  bool isAmd = hasFeature(target, "sse4a");
  SmallVector<int64_t> dots = getLegalDots(root);
  for (int64_t dot : llvm::reverse(dots)) {
    Packing packing(root, dot, target);
    if (packing.isForAmx) {
      if (hasFeature(target, "amx-bf16") && hasFeature(target, "avx512bf16") &&
          rows > 1 &&
          product.depth * product.columns >=
              kLeastAmxTerms / std::min(rows, kAmxSide))
        return packing;
      continue;
    }
    // One row waits for memory, so it is spared the sums of each block.
    if (rows == 1 && packing.countBlocks() > 1 && packing.needsColumnSums() &&
        findDotInstruction({root, 2, target}, getFloatLanes(target)))
      continue;
    if (findDotInstruction(packing, getFloatLanes(target)) &&
        (packing.isInteger() || isAmd) && (dot != kMatrixDot || rows > 1))
      return packing;
  }
  return {root, dots.front(), target};
}

static Product describeProduct(Operation *root, TargetAttr target) {
  PanelOperand panels = getPanelOperands(root).front();
  ArrayRef<int64_t> rhs = typeOf(panels.operand->get()).getShape();
  ArrayRef<int64_t> result = typeOf(root->getResult(0)).getShape().drop_back();
  if (auto op = dyn_cast<CorrelateOp>(root)) {
    int64_t depth = int64_t(op.getLines()) * countElements(rhs.end()[-2]);
    return {countElements(result.take_front(2)),
            countElements(result.drop_front(2)), rhs.back(),
            std::min(depth, countElements(rhs.drop_front().drop_back())),
            Packing(root, 1, target)};
  }
  if (!isa<ConvOp>(root))
    result = result.drop_front(panels.batchRank);
  Product product = {
      countElements(rhs.take_front(panels.batchRank)), countElements(result),
      countElements(rhs.back()),
      countElements(rhs.drop_front(panels.batchRank).drop_back())};
  product.packing = selectPacking(root, product, target);
  return product;
}

static int64_t countSumLanes(const Packing &packing, TargetAttr target) {
  return getFloatLanes(target) / packing.countSumWords();
}

static double estimateCycles(const Product &product, const TileShape &tile,
                             TargetAttr target) {
  double fmas = tile.rows * tile.vectors / 2.0;
  double loads = (tile.rows + tile.vectors) / 2.0;
  // Latency and loads never hide completely, least of all those of the panel.
  double step = std::max({fmas, loads, 4.5}) + 0.1 * loads + 0.2 * tile.vectors;
  // Each vector of weights takes an instruction or two to widen.
  const Packing &packing = product.packing;
  if (packing.getWeightBits() < packing.getOperandBits())
    step += 0.4 * tile.vectors;
  // AMX takes a row's step in a cycle, and waits as long for its loads.
  if (packing.isForAmx)
    step = 2.0 * double(tile.rows * tile.vectors) / kAmxDot;
  else if (findDotInstruction(packing, tile.lanes))
    step /= double(packing.dot);
  // Many chips split a 512-bit FMA in two, and run narrower ones no slower.
  if (tile.lanes < countSumLanes(packing, target))
    step *= 0.7;
  return step * tile.countTiles(product) * tile.countPanels(product) *
         product.depth * product.batch;
}

static int64_t countRegisters(const TileShape &tile, const Packing &packing,
                              TargetAttr target) {
  int64_t sums = tile.rows * tile.vectors;
  // A square takes half a vector's columns, and two rows.
  if (packing.dot == kMatrixDot)
    return sums + 2 * tile.vectors + tile.rows / 2;
  // x86 broadcasts into one spare register; NEON loads a row into each, and
  // spills unless it can load ahead too.
  int64_t spare = target.getVectorBits() == 128 ? tile.rows + 2 : 1;
  // A product of pairs is added apart, and a word of nibbles serves more steps.
  if (packing.isInteger() && packing.dot == 2)
    ++spare;
  else if (packing.getStepsPerWord() > 1)
    spare += tile.vectors + 1;
  return sums + tile.vectors + spare;
}

/// The shape that takes the fewest cycles for all of `products`.
static TileShape selectShape(ArrayRef<Product> products, TargetAttr target) {
  const Packing &packing = products.front().packing;
  if (packing.isForAmx)
    return {kAmxSide * (products.front().rows > kAmxSide ? 2 : 1),
            products.front().columns > kAmxSide ? 2 : 1, kAmxSide};
  SmallVector<int64_t> widths = {countSumLanes(packing, target)};
  if (target.getVectorBits() == 512 && hasFeature(target, "avx512vl"))
    widths.push_back(widths.front() / 2);
  // One row gets its other vectors from other streams.
  int64_t mostVectors =
      products.size() == 1 && products.front().rows == 1 ? 2 : 4;
  int64_t rowUnit = packing.dot == kMatrixDot ? 2 : 1;
  TileShape best = {rowUnit, 1, widths.front()};
  double least = INFINITY;
  for (int64_t lanes : widths) {
    for (int64_t vectors = 1; vectors <= mostVectors; ++vectors) {
      // Attention's softmax takes a row of the tile as one vector.
      if (products.size() > 1 && !llvm::isPowerOf2_64(vectors))
        continue;
      for (int64_t rows = rowUnit; rows <= kMostTileRows; rows += rowUnit) {
        if (countRegisters({rows, vectors, lanes}, packing, target) >
            target.getRegisters())
          break;
        double cycles = 0;
        for (const Product &product : products)
          cycles += estimateCycles(product, {rows, vectors, lanes}, target);
        if (cycles < least)
          std::tie(least, best) =
              std::pair(cycles, TileShape{rows, vectors, lanes});
      }
    }
  }
  return best;
}

static TileScheduleAttr getSchedule(const TileShape &tile, int64_t tilesPerTask,
                                    bool prefetches, const Packing &packing,
                                    int64_t streams = 1, int64_t group = 0,
                                    ArrayRef<int64_t> order = {}) {
  MLIRContext *context = packing.target.getContext();
  int64_t prefetch =
      prefetches
          ? llvm::divideCeilSigned(tile.vectors * tile.lanes, tilesPerTask)
          : 0;
  return TileScheduleAttr::get(
      context, tile.rows, tile.vectors, tile.lanes, /*unroll=*/4, tilesPerTask,
      prefetch,
      order.empty() ? nullptr : DenseI64ArrayAttr::get(context, order),
      packing.isForAmx ? kAmxDot : packing.dot, streams, group);
}

/// How many elements a row reads that the row before it did not. The windows of
/// a convolution overlap.
static int64_t countInputsPerRow(Operation *root, const Product &product) {
  auto conv = dyn_cast<ConvOp>(root);
  if (!conv || !product.packing.isLhsReady() || product.packing.isForAmx)
    return product.depth;
  int64_t channels =
      estimateElements(typeOf(conv.getInput()).getShape().back());
  return std::clamp<int64_t>(channels * llvm::product_of(conv.getStrides()), 1,
                             product.depth);
}

/// Several for a matmul that may have one row.
static int64_t countStreams(Operation *root, const Product &product,
                            const TileShape &tile, TargetAttr target) {
  constexpr int64_t kMostStreams = 4;
  auto matmul = dyn_cast<MatmulOp>(root);
  if (!matmul || llvm::any_of(matmul.getType()
                                  .getShape()
                                  .drop_front(matmul.getBatchRank())
                                  .drop_back(),
                              [](int64_t size) { return size > 1; }))
    return 1;
  int64_t sums = tile.vectors * (product.packing.dot == kMatrixDot ? 2 : 1);
  return std::clamp<int64_t>(
      std::min(target.getRegisters() / 2 / sums, tile.countPanels(product)), 1,
      kMostStreams);
}

/// Not 0 where packing the keys ahead might cost as much as using them: with
/// few queries, or with keys that a mask may mostly hide, as in a cache.
static int64_t selectGroup(Operation *root, Constants &constants) {
  constexpr int64_t kLargestGroup = 8;
  auto op = dyn_cast<AttentionOp>(root);
  if (!op || constants.contains(op.getKey()))
    return 0;
  int64_t group = kLargestGroup, sharing = countSharingHeads(op);
  while (sharing % group != 0)
    --group;
  Size queries = getStatedShape(op.getQuery()).end()[-2];
  std::optional<int64_t> count = getConstantIntValue(queries);
  bool hasOwnKeys = queries == getStatedShape(op.getKey()).back();
  bool mayBeFew = !count || *count <= countFewQueries(group);
  return !hasOwnKeys && (mayBeFew || !op.getTerms().empty()) ? group : 0;
}

/// True for a convolution whose groups each have a short stretch of every
/// pixel, and whose weights all stay in the cache. Its groups best take turns
/// on a few pixels.
static bool sharesLines(Operation *root, const Product &product,
                        TargetAttr target) {
  constexpr int64_t kShortStretch = 32;
  return isa<ConvOp>(root) && product.batch > 1 &&
         product.columns <= kShortStretch &&
         product.batch * product.countWeightBytes() <= target.getCacheBytes();
}

TileScheduleAttr selectTiles(Operation *root, Constants &constants,
                             TargetAttr target) {
  Product product = describeProduct(root, target);
  SmallVector<Product> products = {product};
  // Attention's tile also multiplies the scores by the values.
  bool isAttention = isa<AttentionOp>(root);
  if (isAttention)
    products.push_back(
        {product.batch, product.rows,
         estimateElements(typeOf(root->getResult(0)).getShape().back()),
         product.columns});
  TileShape tile = selectShape(products, target);

  // A task's rows stay in the cache while the panels pass by.
  int64_t tiles = tile.countTiles(product);
  int64_t tileBytes = tile.rows * countInputsPerRow(root, product) *
                      product.packing.getOperandBits() / 8;
  int64_t panels = isAttention ? 1 : tile.countPanels(product);
  // Every chip with AMX has four times the cache that a target states.
  bool isForAmx = product.packing.isForAmx;
  int64_t cache = target.getCacheBytes() * (isForAmx ? 4 : 1);
  int64_t blocks =
      std::max(llvm::divideCeilSigned(tiles * tileBytes, cache / 2),
               llvm::divideCeilSigned(kLeastTasks, product.batch * panels));
  int64_t leastTiles = llvm::divideCeilSigned(
      kTaskElements, product.depth * tile.rows * tile.vectors);
  int64_t tilesPerTask = std::min(
      std::max(llvm::divideCeilSigned(tiles, blocks), leastTiles), tiles);

  // Weights that do not stay in the cache arrive while the task before runs.
  // With those that do, short tasks write a large result nearly in order.
  constexpr int64_t kShortTask = 6, kNearestCacheShare = 8192;
  int64_t shortTask =
      product.countWeightBytes() <= kNearestCacheShare ? 1 : kShortTask;
  // A correlation's result may be far larger than its factors.
  bool isCorrelation = isa<CorrelateOp>(root);
  bool streams = product.countWeightBytes() > target.getCacheBytes() / 2 &&
                 !(isCorrelation && product.depth < product.rows);
  if (!streams && panels > 1 && !product.packing.hasNarrowFactor() &&
      product.rows * product.columns > 2 * kTaskElements)
    tilesPerTask = std::min(tilesPerTask, shortTask);
  // AMX is so fast that its staged rows are best read from the nearest cache.
  if (!streams && isForAmx)
    tilesPerTask = std::clamp<int64_t>(2 * kNearestCacheShare / tileBytes, 1,
                                       std::min(tilesPerTask, kShortTask));
  // A call may have far fewer rows than the guess, and still needs its tasks.
  if (!streams && !isAttention && !typeOf(root->getResult(0)).hasStaticShape())
    tilesPerTask = std::min(tilesPerTask, std::max(leastTiles, 4 * kShortTask));
  if (sharesLines(root, product, target))
    return getSchedule(tile, std::min(tilesPerTask, kShortTask),
                       /*prefetches=*/false, product.packing, /*streams=*/1,
                       /*group=*/0, /*order=*/{1, 0, 2});
  // A part reads only a stretch of each panel.
  bool prefetches = panels > 1 && streams && !isCorrelation;
  return getSchedule(tile, tilesPerTask, prefetches, product.packing,
                     countStreams(root, product, tile, target),
                     selectGroup(root, constants));
}

/// Adds the wait for weights that come from memory, which mostly overlaps.
static double addStreaming(double cycles, const Product &product) {
  constexpr double kBytesPerCycle = 6;
  double waiting =
      double(product.batch * product.countWeightBytes()) / kBytesPerCycle;
  return std::max(cycles, waiting) + 0.25 * std::min(cycles, waiting);
}

static Estimate<WinogradScheduleAttr> estimateWinograd(ConvOp op, int64_t patch,
                                                       bool filterChanges,
                                                       TargetAttr target) {
  constexpr int64_t kLeastPatches = 24;
  constexpr double kCyclesPerTransformedVector = 3;
  ArrayRef<int64_t> shape = op.getType().getShape();
  auto countPatches = [&](int64_t size) {
    return llvm::divideCeilSigned(countElements(size), patch);
  };
  // Images are seldom in batches as large as the guess at a dynamic size.
  int64_t images =
      ShapedType::isDynamic(shape[0]) ? 1 : countElements(shape[0]);
  Product product = {
      (patch + 2) * (patch + 2),
      images * countPatches(shape[1]) * countPatches(shape[2]),
      countElements(shape[3]),
      countElements(op.getFilter().getType().getShape().end()[-2])};
  product.packing =
      Packing(op, getLegalDots(op).front(), target).withReadyWeights();
  TileShape tile = selectShape(product, target);

  // Small tasks keep their factors and sums near. Weights that do not stay in
  // the cache need more patches to be worth their loading.
  bool streams =
      product.batch * product.countWeightBytes() > target.getCacheBytes();
  int64_t tilesPerTask = 1;
  if (streams)
    tilesPerTask = llvm::divideCeilSigned(
        tile.countTiles(product),
        std::max<int64_t>(product.rows / kLeastPatches, 1));
  TileScheduleAttr schedule =
      getSchedule(tile, tilesPerTask, streams, product.packing);

  int64_t vectors =
      llvm::divideCeilSigned(product.depth, tile.lanes * product.packing.dot) +
      tile.countPanels(product) * tile.vectors;
  double transforms =
      kCyclesPerTransformedVector * vectors * product.rows * product.batch;
  // Each call then transforms it, at about two cycles for an element.
  if (filterChanges)
    transforms += 2 * double(product.batch * product.depth * product.columns);
  return {WinogradScheduleAttr::get(op.getContext(), patch, schedule),
          transforms +
              addStreaming(estimateCycles(product, tile, target), product)};
}

static Estimate<WinogradScheduleAttr>
estimateWinograd(ConvOp op, Constants &constants, TargetAttr target) {
  bool changes = !constants.contains(op.getFilter());
  // The smaller patch rounds less, and its weights take less memory.
  auto small = estimateWinograd(op, 2, changes, target),
       large = estimateWinograd(op, 4, changes, target);
  // In training, rounding flips the signs and maxima that gate gradients.
  return !changes && large.cycles < 0.9 * small.cycles ? large : small;
}

WinogradScheduleAttr selectWinograd(ConvOp op, Constants &constants,
                                    TargetAttr target) {
  return estimateWinograd(op, constants, target).schedule;
}

std::string findWinogradLoss(ConvOp op, Constants &constants,
                             TargetAttr target) {
  constexpr double kLargestShare = 0.8;
  Product product = describeProduct(op, target);
  if (op.getType().isDynamicDim(0))
    product.rows = countElements(op.getType().getShape().slice(1, 2));
  double direct = addStreaming(
      estimateCycles(product, selectShape(product, target), target), product);
  double cycles = estimateWinograd(op, constants, target).cycles;
  if (cycles < kLargestShare * direct)
    return "";
  return llvm::formatv("Winograd's method must take under {0:P0} of the direct "
                       "method's time, and here is estimated at {1:P0}",
                       kLargestShare, cycles / direct);
}

} // namespace mlir::lowering
