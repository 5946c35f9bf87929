#include "graph/Passes.h"

#include "graph/ResizeCosts.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_DEFERRESIZES
#include "graph/Passes.h.inc"

/// True if each pixel of the result is a sum over the channels of its own.
static bool mixesOnlyChannels(ConvolutionOp op) {
  auto allAre = [](ArrayRef<int64_t> values, int64_t wanted) {
    return llvm::count(values, wanted) == int64_t(values.size());
  };
  RankedTensorType filter = op.getFilter().getType();
  return op.getGroups() == 1 && filter.hasStaticShape() &&
         (filter.getElementType().isF32() || filter.getElementType().isF64()) &&
         op.getInputOrder() == op.getResultOrder() && allAre(op.getLow(), 0) &&
         allAre(op.getHigh(), 0) && allAre(op.getStrides(), 1) &&
         allAre(op.getInputDilations(), 1) &&
         llvm::all_of(op.getFilterOrder().drop_back(2),
                      [&](int64_t dim) { return filter.getDimSize(dim) == 1; });
}

/// The resize that gives `piece`, if it costs less after `op`.
static ResizeOp findEnlargement(ConvolutionOp op, Value piece) {
  // Writing an element of a resize takes about as long as so many FMAs.
  constexpr double kElementCost = 24;
  auto resize = piece.getDefiningOp<ResizeOp>();
  int64_t axis = op.getInputOrder().back();
  if (!resize || !piece.hasOneUse() ||
      llvm::is_contained(resize.getAxes(), axis))
    return {};
  auto in = double(typeOf(piece).getDimSize(axis));
  auto out =
      double(op.getFilter().getType().getDimSize(op.getFilterOrder().back()));
  double spared = 1 - guessRatio(resize, resize.getAxes().size());
  // The resized sums are also added to the others.
  return spared >= 0.5 &&
                 in * (spared * out + kElementCost) > 2 * kElementCost * out
             ? resize
             : ResizeOp();
}

namespace {
/// Adds up the convolutions of the input's stretches of channels, in order.
class Parts {
public:
  explicit Parts(ConvolutionOp op)
      : op(op), b(op.getLoc(), op), axis(op.getInputOrder().back()) {}

  void addPlain(ValueRange pieces) {
    if (pieces.empty())
      return;
    Value input = pieces.front();
    if (pieces.size() > 1) {
      int64_t channels = 0;
      for (Value piece : pieces)
        channels += typeOf(piece).getDimSize(axis);
      auto [type, sizes] = withChannels(input, channels);
      input = ConcatOp::create(b, type, pieces, axis, sizes);
      input.getDefiningOp()->setLoc(op.getInput().getLoc());
    }
    plain.push_back(convolve(input));
  }

  void addResized(ResizeOp resize) {
    Value sums = convolve(resize.getSource());
    auto [type, sizes] = withChannels(resize, typeOf(sums).getDimSize(axis));
    auto later = cast<ResizeOp>(b.clone(*resize));
    later.getSourceMutable().assign(sums);
    later.getSizesMutable().assign(sizes);
    later.getResult().setType(type);
    resized.push_back(later);
  }

  void replace() {
    // The sums are then the epilogue of a convolution, if there is one.
    Value total;
    for (Value part : llvm::concat<Value>(plain, resized))
      total = total
                  ? createBinary<arith::AddFOp>(
                        b, total, broadcastInput(part, op.getType().getRank()))
                  : part;
    replaceOp(b, op, total);
  }

private:
  std::pair<RankedTensorType, SmallVector<Value>>
  withChannels(Value image, int64_t channels) {
    Sizes sizes = getSizes(b, image);
    sizes[axis] = b.getIndexAttr(channels);
    RankedTensorType type = getTensorType(sizes, getElementTypeOrSelf(image));
    return {type, getDynamicSizes(b, type, sizes)};
  }

  Value convolve(Value input) {
    RankedTensorType whole = op.getFilter().getType();
    int64_t in = op.getFilterOrder().end()[-2];
    SmallVector<int64_t> shape(whole.getShape());
    shape[in] = typeOf(input).getDimSize(axis);
    Sizes offsets(shape.size(), b.getIndexAttr(0));
    offsets[in] = b.getIndexAttr(std::exchange(done, done + shape[in]));
    Value filter = SliceOp::create(
        b, whole.clone(shape), op.getFilter(), toValues(b, offsets),
        toValues(b, Sizes(shape.size(), b.getIndexAttr(1))), ValueRange());
    Value sums = cloneOnto(b, op, {input, filter});
    sums.setType(withChannels(input, shape[op.getFilterOrder().back()]).first);
    return sums;
  }

  ConvolutionOp op;
  ImplicitLocOpBuilder b;
  int64_t axis, done = 0;
  SmallVector<Value> plain, resized;
};
} // namespace

static void deferResizes(ConvolutionOp op) {
  SmallVector<Value> pieces = {op.getInput()};
  int64_t axis = op.getInputOrder().back();
  if (auto concat = op.getInput().getDefiningOp<ConcatOp>();
      concat && concat->hasOneUse() && int64_t(concat.getAxis()) == axis)
    pieces = concat.getInputs();
  auto hasChannels = [&](Value piece) {
    return typeOf(piece).getDimSize(axis) > 0;
  };
  if (!mixesOnlyChannels(op) || !llvm::all_of(pieces, hasChannels) ||
      llvm::none_of(pieces,
                    [&](Value piece) { return findEnlargement(op, piece); }))
    return;

  Parts parts(op);
  SmallVector<Value> others;
  for (Value piece : pieces) {
    if (ResizeOp resize = findEnlargement(op, piece)) {
      parts.addPlain(std::exchange(others, {}));
      parts.addResized(resize);
    } else {
      others.push_back(piece);
    }
  }
  parts.addPlain(others);
  parts.replace();
}

namespace {
struct DeferResizes : impl::DeferResizesBase<DeferResizes> {
  void runOnOperation() override {
    if (getOperation().isExternal())
      return;
    getOperation().walk(deferResizes);
    eraseDeadOps(getOperation().front());
  }
};
} // namespace

} // namespace mlir::lowering
