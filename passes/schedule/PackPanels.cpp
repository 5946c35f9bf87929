#include "schedule/Passes.h"

#include "schedule/Prologue.h"
#include "support/Builders.h"
#include "support/Constants.h"
#include "support/ControlFlow.h"
#include "support/Encodings.h"
#include "support/Kernels.h"
#include "support/Packing.h"
#include "support/Schedules.h"
#include "support/Winograd.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_PACKPANELS
#include "schedule/Passes.h.inc"

/// `matrix` with zeros after its last dimensions, up to multiples of `units`.
static Value padToMultiples(ImplicitLocOpBuilder &b, Value matrix,
                            ArrayRef<int64_t> units) {
  Sizes sizes = getSizes(b, matrix);
  for (auto [size, unit] :
       llvm::zip_equal(MutableArrayRef(sizes).take_back(units.size()), units))
    size = multiply(b, divideCeil(b, size, unit), unit);
  return createPad(b, matrix, createZero(b, getElementTypeOrSelf(matrix)),
                   sizes, SmallVector<int64_t>(sizes.size(), 0));
}

/// The sizes of `[batch.., depth.., n]` as `[batch.., panel, depth..,
/// columns]`.
static Sizes getPanelSizes(ImplicitLocOpBuilder &b, Value matrix,
                           int64_t batchRank, int64_t columns) {
  Sizes sizes = getSizes(b, matrix);
  Size panels = divideCeil(b, sizes.back(), columns);
  sizes.back() = b.getIndexAttr(columns);
  sizes.insert(sizes.begin() + batchRank, panels);
  return sizes;
}

static Value createPanels(ImplicitLocOpBuilder &b, Value matrix,
                          int64_t batchRank, int64_t columns) {
  Sizes sizes = getPanelSizes(b, matrix, batchRank, columns);
  Value padded = padToMultiples(b, matrix, columns);
  SmallVector<AffineExpr> index = getLoops(b.getContext(), sizes.size());
  index.back() = index[batchRank] * columns + index.back();
  index.erase(index.begin() + batchRank);
  return createView(b, sizes, {padded, index});
}

/// `[batch.., depth.., n]` as `[batch.., depth, n]`.
static Value mergeDepth(ImplicitLocOpBuilder &b, Value matrix,
                        int64_t batchRank) {
  Sizes sizes = getSizes(b, matrix),
        merged(sizes.begin(), sizes.begin() + batchRank);
  merged.append({product(b, ArrayRef(sizes).drop_front(batchRank).drop_back()),
                 sizes.back()});
  return createReshape(b, matrix, merged);
}

/// `[batch.., depth, n]` as `[batch.., panel, word, columns, dot, byte]`. Only
/// an element that holds nibbles has several bytes.
static Value createWords(ImplicitLocOpBuilder &b, Value matrix,
                         const Packing &packing, int64_t columns) {
  int64_t batchRank = typeOf(matrix).getRank() - 2, dot = packing.dot;
  int64_t terms = packing.getWordTerms(), steps = packing.getStepsPerWord();
  Sizes sizes = getPanelSizes(b, matrix, batchRank, columns);
  int64_t unit = packing.getDepthUnit();
  sizes[batchRank + 1] =
      multiply(b, divideCeil(b, sizes[batchRank + 1], unit), unit / terms);
  sizes.append({b.getIndexAttr(dot), b.getIndexAttr((steps + 1) / 2)});
  SmallVector<AffineExpr> own = getLoops(b.getContext(), 5, batchRank);
  Input low = {padToMultiples(b, matrix, {unit, columns}),
               getLoops(b.getContext(), batchRank)};
  low.index.append({own[1] * terms + own[3] + own[4] * (2 * dot),
                    own[0] * columns + own[2]});
  if (steps == 1)
    return createView(b, sizes, low);
  Input high = low;
  high.index[batchRank] = high.index[batchRank] + dot;
  auto join = [](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
    Type i8 = b.getI8Type();
    Value first = arith::AndIOp::create(b, x[0], createInteger(b, i8, 0xf));
    return arith::OrIOp::create(
        b, first, arith::ShLIOp::create(b, x[1], createInteger(b, i8, 4)));
  };
  return createMap(b, sizes, b.getI8Type(), {low, high}, join).getResult(0);
}

/// A decode's zero or scale as `[batch.., count, n]`.
static Value spreadBlocks(ImplicitLocOpBuilder &b, Value blocks, Value matrix,
                          int64_t count) {
  Sizes sizes = getSizes(b, matrix);
  SmallVector<int64_t> shape(typeOf(matrix).getShape());
  shape.end()[-2] = count;
  sizes.end()[-2] = b.getIndexAttr(count);
  blocks = mergeDepth(b, blocks, int64_t(shape.size()) - 2);
  return createView(
      b, sizes,
      readBlocks(blocks, shape, getLoops(b.getContext(), shape.size())));
}

/// `[batch.., depth, n]` of signed bytes as `[batch.., panel, block, columns]`,
/// with each block of the depth summed.
static Value sumColumns(ImplicitLocOpBuilder &b, Value bytes,
                        const Packing &packing, int64_t columns) {
  int64_t batchRank = typeOf(bytes).getRank() - 2;
  int64_t blocks = packing.countBlocks(),
          depth = typeOf(bytes).getShape()[batchRank];
  Sizes sizes = getPanelSizes(b, bytes, batchRank, columns);
  Value padded = padToMultiples(b, bytes, columns);
  Sizes split = getSizes(b, padded);
  if (blocks > 1)
    split[batchRank] = b.getIndexAttr(depth / blocks);
  split.insert(split.begin() + batchRank, b.getIndexAttr(blocks));
  sizes[batchRank + 1] = b.getIndexAttr(blocks);

  SmallVector<AffineExpr> own = getLoops(b.getContext(), 4, batchRank);
  Input weights = {createReshape(b, padded, split),
                   getLoops(b.getContext(), batchRank)};
  weights.index.append({own[1], own[3], own[0] * columns + own[2]});
  // They are read beside the weights, so their size counts.
  bool fitShorts =
      blocks > 1 && depth / blocks << packing.getWeightBits() <= 1 << 16;
  Type type = b.getIntegerType(fitShorts ? 16 : 32);
  auto add = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
    return arith::AddIOp::create(b, createConversion(b, x[0], type), x[1]);
  };
  return createReduction(b, sizes, createInteger(b, type, 0), 1, weights, add)
      .getResult(0);
}

namespace {

/// Packs one operand of a kernel's root, in kernels ahead of that kernel.
class Packer {
public:
  Packer(KernelOp kernel, PanelOperand panels)
      : b(panels.operand->getOwner()->getLoc(), kernel), kernel(kernel),
        prologue(b, kernel), operand(*panels.operand),
        batchRank(panels.batchRank),
        columns(getPanelColumns(kernel.getScheduleAttr())) {}

  void pack() {
    if (auto decode = operand.get().getDefiningOp<DecodeOp>())
      operand.set(packNarrow(decode));
    else
      operand.set(storePanels(prologue.getOutside(operand.get())));
    eraseDeadOps(kernel.getBody().front());
  }

private:
  Value store(Value tensor) { return prologue.store(tensor, "pack"); }

  Value storePanels(Value matrix) {
    return matrix ? store(createPanels(b, matrix, batchRank, columns))
                  : Value();
  }

  /// Winograd's method takes each tap's pairs of channels apart from the
  /// others'.
  Value padChannels(Value filter, const Packing &packing) {
    auto winograd = dyn_cast<WinogradScheduleAttr>(kernel.getScheduleAttr());
    if (!winograd || !packing.isInteger())
      return filter;
    auto [parts, length] = Winograd::splitChannels(
        winograd.getPatch(), typeOf(filter).getShape().end()[-2]);
    return padToMultiples(b, filter, {parts * length, 1});
  }

  Value packNarrow(DecodeOp op) {
    Operation *root = operand.getOwner();
    Packing packing = getPacking(root, getTiles(kernel.getScheduleAttr()));
    Value source = prologue.getOutside(op.getSource());
    Value matrix = mergeDepth(b, padChannels(source, packing), batchRank);
    auto spread = [&](Value blocks) {
      return blocks ? spreadBlocks(b, prologue.getOutside(blocks), matrix,
                                   packing.countBlocks())
                    : Value();
    };
    Value words = packing.getWordTerms() == 1
                      ? storePanels(source)
                      : store(createWords(b, matrix, packing, columns));
    Value sums = packing.needsColumnSums()
                     ? store(sumColumns(b, matrix, packing, columns))
                     : Value();
    Value scales = storePanels(spread(op.getScale()));
    Value zeros = storePanels(spread(op.getZero()));
    Sizes sizes = getPanelSizes(b, source, batchRank, columns);
    RankedTensorType type = getTensorType(sizes, b.getF32Type());
    SmallVector<Value> dynamic = getDynamicSizes(b, type, sizes);
    b.setInsertionPoint(root);
    return DecodeOp::create(b, type, words, op.getEncoding(), zeros, scales,
                            sums,
                            /*factor=*/true, /*packed=*/true, dynamic);
  }

  ImplicitLocOpBuilder b;
  KernelOp kernel;
  Prologue prologue;
  OpOperand &operand;
  int64_t batchRank, columns;
};

} // namespace

/// The packed filter as `[group, panel, 3, 3, in, columns]` of f32 or of bytes.
/// The last two dimensions of bytes are in the order of their words.
static Value getTaps(ImplicitLocOpBuilder &b, ConvOp conv) {
  auto decode = conv.getFilter().getDefiningOp<DecodeOp>();
  if (!decode)
    return conv.getFilter();
  Value stored = decode.getSource();
  SmallVector<int64_t> shape(decode.getType().getShape());
  if (isInteger(decode.getEncoding())) {
    // The words have more channels than the filter, if some were added.
    int64_t perChannel =
        llvm::product_of(ArrayRef(shape).drop_back(2)) * shape.back();
    shape.end()[-2] = typeOf(stored).getNumElements() / perChannel;
    return createReshape(b, stored,
                         getAsIndexOpFoldResult(b.getContext(), shape));
  }
  auto widen = [&](ImplicitLocOpBuilder &b, ValueRange x) {
    return widenElements(b, x[0], decode.getEncoding(), b.getF32Type());
  };
  Input input = {stored, getLoops(b.getContext(), shape.size())};
  return createMap(b, getSizes(b, stored), b.getF32Type(), input, widen)
      .getResult(0);
}

static void transformFilter(KernelOp kernel, ConvOp conv, int64_t patch,
                            bool isConstant) {
  ImplicitLocOpBuilder b(conv.getLoc(), kernel);
  auto store = [&](Value tensor, StringRef label) {
    auto belongs = llvm::IsaPred<tensor::EmptyOp, linalg::GenericOp, ReshapeOp>;
    return createKernel(b, tensor, belongs, label).getResult(0);
  };
  Value taps = getTaps(b, conv);
  bool isInteger = !getElementTypeOrSelf(taps).isF32();
  Winograd method(b, patch, isInteger);
  Value marks = isInteger ? Value() : store(method.markCounts(taps), "pack");
  // Where time does not count, each weight is rounded once.
  Type arithmetic = isInteger    ? Type(b.getI16Type())
                    : isConstant ? b.getF64Type()
                                 : Type(b.getF32Type());
  conv.getTransformedMutable().assign(
      store(method.transformFilter(taps, marks, arithmetic), "pack_winograd"));
}

namespace {
struct PackPanels : impl::PackPanelsBase<PackPanels> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.isExternal())
        continue;
      Constants constants(function);
      for (KernelOp kernel : getGraphOps<KernelOp>(function.front())) {
        Operation *root = getRoot(kernel.getBody().front());
        int64_t columns = getPanelColumns(kernel.getScheduleAttr());
        if (columns == 0 || root->hasAttr("packed"))
          continue;
        bool isConstant = constants.contains(root->getOperand(1));
        for (PanelOperand panels : getPanelOperands(root))
          Packer(kernel, panels).pack();
        root->setAttr("packed", UnitAttr::get(&getContext()));
        if (auto winograd =
                dyn_cast<WinogradScheduleAttr>(kernel.getScheduleAttr()))
          transformFilter(kernel, cast<ConvOp>(root), winograd.getPatch(),
                          isConstant);
      }
      eraseDeadOps(function.front());
    }
  }
};
} // namespace

} // namespace mlir::lowering
