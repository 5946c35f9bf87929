#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/Constants.h"
#include "support/ControlFlow.h"
#include "support/FlatDims.h"
#include "support/Kernels.h"
#include "support/Reductions.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "graph/Passes.h.inc"

/// Fewer elements are not worth a second kernel.
constexpr int64_t kFewestElements = 65536;

/// The terms in a part of a row, and of a column. A prefetcher follows only so
/// many rows.
constexpr int64_t kRowPart = 4096, kColumnPart = 16, kLongestColumn = 128;

/// True for a gather, or an elementwise op on one.
static bool isGathered(Value tensor, int64_t depth = 2) {
  auto map = tensor.getDefiningOp<linalg::GenericOp>();
  if (!map || isRoot(map) || depth == 0)
    return false;
  return hasLabel(map, "gather") ||
         llvm::any_of(map.getInputs(), [&](Value input) {
           return isGathered(input, depth - 1);
         });
}

namespace {

/// A reduction of some dimensions of one tensor, which is rewritten in steps.
class Reduction {
public:
  Reduction(ImplicitLocOpBuilder &b, arith::AtomicRMWKind kind, Value source,
            ArrayRef<bool> isReduced)
      : b(b), kind(kind), source(source), isReduced(isReduced) {}

  /// True if that has changed anything.
  bool improve() {
    Value original = source;
    mergeRows();
    // A dynamic size would never look small enough.
    if (split() && typeOf(source).hasStaticShape())
      improve();
    else if (source != original)
      mergeRows();
    return source != original;
  }

  Value finish(Value init) { return reduce(isReduced, init); }

private:
  ArrayRef<int64_t> getShape() { return typeOf(source).getShape(); }

  /// Makes one of the trailing reduced dimensions, so that rows are long.
  void mergeRows() {
    int64_t flat = countFlatDims(source, *b.getInsertionBlock());
    int64_t count = 0;
    while (count < flat && isReduced.end()[-1 - count])
      ++count;
    if (llvm::count_if(getShape().take_back(count),
                       [](int64_t size) { return size != 1; }) < 2)
      return;
    Sizes sizes = getSizes(b, source);
    Size row = product(b, ArrayRef(sizes).take_back(count));
    sizes.pop_back_n(count);
    sizes.push_back(row);
    source = createReshape(b, source, sizes);
    isReduced.resize(sizes.size());
  }

  bool split() {
    if (typeOf(source).hasStaticShape() &&
        typeOf(source).getNumElements() < kFewestElements)
      return false;
    SmallVector<int64_t> kept, reduced;
    for (auto [dim, size] : llvm::enumerate(getShape()))
      if (size != 1)
        (isReduced[dim] ? reduced : kept).push_back(int64_t(dim));
    if (reduced.empty())
      return false;
    return kept.empty() || kept.back() < reduced.back()
               ? splitRows(kept, reduced)
               : splitColumns(reduced);
  }

  int64_t estimate(ArrayRef<int64_t> dims) {
    return estimateElements(llvm::map_to_vector(
        dims, [&](int64_t dim) { return getShape()[dim]; }));
  }

  /// The first step keeps as many reduced dimensions as make enough tasks.
  bool splitRows(SmallVector<int64_t> kept, ArrayRef<int64_t> reduced) {
    if (estimate(kept) >= kLeastTasks)
      return false;
    while (reduced.size() > 1 && estimate(kept) < kLeastTasks)
      kept.push_back(reduced.consume_front());
    if (estimate(kept) >= kLeastTasks)
      reduceFirst(reduced);
    else
      reduceFirst(cut(reduced.back(), kRowPart));
    return true;
  }

  bool splitColumns(ArrayRef<int64_t> reduced) {
    bool isStatic = llvm::all_of(reduced, [&](int64_t dim) {
      return ShapedType::isStatic(getShape()[dim]);
    });
    // What is gathered in a dynamic number is mostly a short window.
    if (isStatic ? estimate(reduced) <= 2 * kLongestColumn : isGathered(source))
      return false;
    int64_t last = reduced.back();
    if (reduced.size() > 1 && estimate(last) <= kLongestColumn)
      reduceFirst(last);
    else if (last == 0 && hasFlatRowsOfAnyWidth())
      reduceBundles();
    else
      reduceFirst(cut(last, kColumnPart));
    return true;
  }

  bool hasFlatRowsOfAnyWidth() {
    return !ShapedType::isStaticShape(getShape().drop_front()) &&
           llvm::count(isReduced, true) == 1 &&
           countFlatDims(source, *b.getInsertionBlock()) ==
               int64_t(getShape().size());
  }

  /// Rows may be shorter than a vector, so several are read as one. Reduces
  /// parts of the columns of those.
  void reduceBundles() {
    constexpr int64_t kLongRow = 64;
    Sizes sizes = getSizes(b, source);
    Size height = sizes[0], width = product(b, ArrayRef(sizes).drop_front());
    auto atLeastOne = [&](Size size) {
      Value one = toValue(b, b.getIndexAttr(1));
      return b.createOrFold<arith::MaxUIOp>(toValue(b, size), one);
    };
    auto divide = [&](Size size, Size divisor) {
      Value dividend = toValue(b, size);
      return b.createOrFold<arith::DivUIOp>(dividend, atLeastOne(divisor));
    };
    Size rows = atLeastOne(divide(b.getIndexAttr(kLongRow), width));
    Size perPart = multiply(b, rows, kColumnPart);
    Size parts = divide(add(b, add(b, height, perPart), -1), perPart);
    Sizes bundled = {parts, b.getIndexAttr(kColumnPart),
                     multiply(b, rows, width)};
    source = createReshape(b, source, multiply(b, height, width));
    padTo(product(b, bundled));
    source = createReshape(b, source, bundled);
    isReduced = {true, true, false};
    reduceFirst(1);
    source = createReshape(b, source, {multiply(b, parts, rows), width});
  }

  void padTo(ArrayRef<Size> sizes) {
    Type element = getElementTypeOrSelf(source);
    Value filler = arith::ConstantOp::create(
        b, DenseElementsAttr::get(
               RankedTensorType::get({}, element),
               arith::getIdentityValueAttr(kind, element, b, b.getLoc())));
    source =
        createPad(b, source, filler, sizes, SmallVector<int64_t>(sizes.size()));
  }

  Value createIdentity() {
    return arith::getIdentityValue(kind, getElementTypeOrSelf(source), b,
                                   b.getLoc());
  }

  /// Makes two dimensions of `dim`, and returns the second, of size `length`.
  int64_t cut(int64_t dim, int64_t length) {
    Sizes sizes = getSizes(b, source);
    Size parts = divideCeil(b, sizes[dim], length);
    sizes[dim] = multiply(b, parts, length);
    padTo(sizes);
    sizes[dim] = parts;
    sizes.insert(sizes.begin() + dim + 1, b.getIndexAttr(length));
    SmallVector<AffineExpr> index = getLoops(b.getContext(), sizes.size());
    index[dim + 1] = index[dim] * length + index[dim + 1];
    index.erase(index.begin() + dim);
    source = createView(b, sizes, {source, index});
    isReduced.insert(isReduced.begin() + dim, true);
    return dim + 1;
  }

  void reduceFirst(ArrayRef<int64_t> dims) {
    SmallVector<bool> isFirst(isReduced.size());
    for (int64_t dim : llvm::reverse(dims)) {
      isFirst[dim] = true;
      isReduced.erase(isReduced.begin() + dim);
    }
    source = reduce(isFirst, createIdentity());
  }

  Value reduce(ArrayRef<bool> dims, Value init) {
    Sizes sizes;
    Input input = {source, {}};
    auto next = int64_t(llvm::count(dims, false));
    for (auto [isGone, size] : llvm::zip_equal(dims, getSizes(b, source))) {
      input.index.push_back(b.getAffineDimExpr(isGone ? next++ : sizes.size()));
      if (!isGone)
        sizes.push_back(size);
    }
    return createReduction(b, sizes, init, llvm::count(dims, true), input,
                           [&](ImplicitLocOpBuilder &b, ValueRange x) {
                             return arith::getReductionOp(kind, b, b.getLoc(),
                                                          x[1], x[0]);
                           })
        .getResult(0);
  }

  ImplicitLocOpBuilder &b;
  arith::AtomicRMWKind kind;
  Value source;
  SmallVector<bool> isReduced;
};

} // namespace

static void splitReduction(linalg::GenericOp op) {
  auto term = isRoot(op) ? matchTerm(op) : std::nullopt;
  auto init = op.getOutputs().front().getDefiningOp<linalg::FillOp>();
  if (!term || !init || op.getNumDpsInputs() != 1 ||
      term->first != op.getRegionInputArgs().front())
    return;
  AffineMap map = op.getIndexingMapsArray().front();
  Type element = term->first.getType();
  // A narrower float would be rounded once more.
  if (!map.isPermutation() ||
      !(element.isInteger() || element.isF32() || element.isF64()))
    return;
  SmallVector<bool> isReduced;
  SmallVector<unsigned> kept;
  for (unsigned dim = 0; dim < map.getNumResults(); ++dim) {
    isReduced.push_back(map.getDimPosition(dim) >= op.getNumParallelLoops());
    if (!isReduced.back())
      kept.push_back(map.getDimPosition(dim));
  }
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Reduction reduction(b, term->second, op.getInputs().front(), isReduced);
  if (llvm::is_sorted(kept) && reduction.improve())
    replaceOp(b, op,
              createReshape(b, reduction.finish(init.getInputs().front()),
                            getSizes(b, op.getResult(0))));
}

/// True for a few rows times a tall matrix that changes with each call. Its
/// columns are best summed in parts, where they lie.
static bool sumsLongColumns(MatmulOp op, Constants &constants) {
  Value rhs = op.getRhs();
  Operation *producer = getUnderlying(rhs).getDefiningOp();
  int64_t depth = typeOf(rhs).getDimSize(op.getBatchRank());
  return hasFewRows(op) && !constants.contains(rhs) &&
         op.getType().getShape().back() != 1 &&
         (ShapedType::isDynamic(depth) || depth > 2 * kLongestColumn) &&
         isa<FloatType>(op.getType().getElementType()) &&
         !matchTranspose(producer) && !isa_and_present<DecodeOp>(producer) &&
         !op.getLhs().getDefiningOp<DecodeOp>();
}

static void spellOut(MatmulOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Sizes sizes = getSizes(b, op), all = getSizes(b, op.getLhs());
  all.push_back(sizes.back());
  SmallVector<AffineExpr> loops = getLoops(b.getContext(), all.size());
  Input left = {op.getLhs(), {loops.begin(), loops.end() - 1}};
  Input right = {op.getRhs(), getLoops(b.getContext(), op.getBatchRank())};
  right.index.append(loops.end() - 2, loops.end());
  Type element = op.getType().getElementType();
  linalg::GenericOp products =
      createMap(b, all, element, {left, right},
                [](ImplicitLocOpBuilder &b, ValueRange x) {
                  return arith::MulFOp::create(b, x[0], x[1]).getResult();
                });
  setLabel(products, "matmul");
  SmallVector<bool> isReduced(all.size());
  isReduced.end()[-2] = true;
  Reduction reduction(b, arith::AtomicRMWKind::addf, products.getResult(0),
                      isReduced);
  reduction.improve();
  replaceOp(b, op, reduction.finish(createFloat(b, element, 0)));
}

namespace {
struct SplitReductions : impl::SplitReductionsBase<SplitReductions> {
  void runOnOperation() override {
    if (getOperation().isExternal())
      return;
    Block &body = getOperation().front();
    llvm::for_each(getGraphOps<linalg::GenericOp>(body), splitReduction);
    Constants constants(getOperation());
    llvm::for_each(llvm::filter_to_vector(getGraphOps<MatmulOp>(body),
                                          [&](MatmulOp op) {
                                            return sumsLongColumns(op,
                                                                   constants);
                                          }),
                   spellOut);
  }
};
} // namespace

} // namespace mlir::lowering
