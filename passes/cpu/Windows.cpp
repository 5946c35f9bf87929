#include "cpu/Windows.h"

#include "emit/Buffers.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::lowering {

/// A buffer of channels that stand for zero, to be read in place of a
/// pixel outside the image.
Value Windows::getZeros() {
  ImplicitLocOpBuilder &b = code.b;
  auto module = op->getParentOfType<ModuleOp>();
  Type element = getElementTypeOrSelf(image.buffer);
  auto tensor = RankedTensorType::get({channels}, element);
  TypedAttr value = b.getZeroAttr(tensor);
  std::string name = "zeros_" + std::to_string(channels);
  if (element.isF64()) {
    name += "_f64";
  } else if (!element.isF32()) {
    APInt bits(element.getIntOrFloatBitWidth(),
               uint8_t(tile.packing.getStoredZero()));
    value = DenseElementsAttr::get(tensor, bits);
    name += llvm::formatv("_{0}_{1}", element, bits.getZExtValue());
  }
  auto type = MemRefType::get({channels}, element);
  if (!module.lookupSymbol(name)) {
    auto top = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), module.getBody());
    memref::GlobalOp::create(top, name, b.getStringAttr("private"), type, value,
                             /*constant=*/true, IntegerAttr());
  }
  return memref::CastOp::create(b, getBufferType(type),
                                memref::GetGlobalOp::create(b, type, name));
}

Windows::Windows(Code &code, Elements &elements, ConvOp op, Tile &tile)
    : code(code), op(op), tile(tile), image(elements.getAddress(op.getInput())),
      input(elements.getShape(op.getInput())), pixels(elements.getShape(op)) {
  pixels.pop_back();
  ArrayRef<int64_t> filter = op.getFilter().getType().getShape();
  window.assign(filter.begin() + 2, filter.end() - 2);
  channels = filter[filter.size() - 2];
}

bool Windows::isPointwise() {
  return product(window) == 1 &&
         ArrayRef(input).drop_back() == ArrayRef(pixels) &&
         llvm::all_of(op.getStrides(), [](int64_t s) { return s == 1; }) &&
         llvm::all_of(op.getLow(), [](int64_t low) { return low == 0; });
}

bool Windows::hasContiguousLines() {
  return op.getDilations().back() == 1 && input.back() == channels;
}

Indices Windows::getPixel(const Index &number) {
  Indices pixel = code.indices.delinearize(number, pixels);
  for (auto [coordinate, size] : llvm::zip_equal(pixel, pixels))
    coordinate = code.indices.pin(coordinate, size);
  return pixel;
}

/// The input index of channel 0 under `tap` of `pixel`'s window.
Indices Windows::getSource(ArrayRef<Index> pixel, ArrayRef<Index> tap) {
  Indices source = {pixel[0]};
  for (size_t i = 0; i < window.size(); ++i)
    source.push_back(pixel[i + 1] * op.getStrides()[i] - op.getLow()[i] +
                     (i < tap.size() ? tap[i] : 0) * op.getDilations()[i]);
  return join(source, Index(0));
}

Value Windows::isInImage(ArrayRef<Index> source, Value also) {
  for (size_t dim = 1; dim <= window.size(); ++dim)
    also = code.isWithin(source[dim], input[dim], also);
  return also;
}

/// The pixel at `source`, or `zeros` if that is outside the image.
Address Windows::getPixelOr(Value zeros, const Address &first,
                            ArrayRef<Index> source) {
  ImplicitLocOpBuilder &b = code.b;
  Value inside = isInImage(source);
  Value offset = code.indices.emit(first.offset + linearize(source, input));
  offset = arith::SelectOp::create(b, inside, offset, code.indices.emit(0));
  return {arith::SelectOp::create(b, inside, first.buffer, zeros),
          code.indices.get(offset)};
}

static Indices moveRight(ArrayRef<Index> pixel, int64_t count) {
  return join(pixel.drop_back(), pixel.back() + count);
}

static Indices getLast(ArrayRef<Index> shape) {
  return llvm::map_to_vector<4>(shape,
                                [](const Index &size) { return size - 1; });
}

/// Whether `count` pixels are on one line, with all their windows in the image.
Value Windows::isInterior(ArrayRef<Index> pixel, int64_t count) {
  Indices last = moveRight(pixel, count - 1);
  Value inside = code.isWithin(last.back(), pixels.back());
  inside = isInImage(getSource(pixel, {}), inside);
  return isInImage(getSource(last, getLast(window)), inside);
}

//===----------------------------------------------------------------------===//
// In place
//===----------------------------------------------------------------------===//

Values Windows::sum(const Index &group, const Index &number,
                    const Address &panel) {
  Address first = image + group * channels;
  if (isPointwise())
    return tile.multiplyRows(number, first, product(pixels), input.back(),
                             panel, channels);
  Indices pixel = getPixel(tile.getRow(number, 0, product(pixels)));
  Values zeros = tile.start();
  return code.branch(
      isInterior(pixel, tile.rows), ValueRange(zeros).getTypes(),
      [&] { return sumInterior(first, pixel, panel); },
      [&] { return sumAtEdge(first, number, panel); });
}

Values Windows::sumInterior(const Address &first, ArrayRef<Index> pixel,
                            const Address &panel) {
  // Where a line of the window is contiguous, it is one long inner loop.
  ArrayRef<Index> taps = ArrayRef(window).drop_back(hasContiguousLines());
  Index depth = hasContiguousLines() ? window.back() * channels : channels;
  return code.loopNest(
      taps, tile.start(), [&](ArrayRef<Index> tap, ValueRange sums) {
        SmallVector<Address> rows;
        for (int64_t row = 0; row < tile.rows; ++row)
          rows.push_back(
              first + linearize(getSource(moveRight(pixel, row), tap), input));
        Index done = linearize(tap, taps) * depth;
        return tile.accumulate(sums, rows, panel + done * tile.columns, depth);
      });
}

Values Windows::sumAtEdge(const Address &first, const Index &number,
                          const Address &panel) {
  Value zeros = getZeros();
  SmallVector<Indices, 0> rowPixels;
  for (int64_t row = 0; row < tile.rows; ++row)
    rowPixels.push_back(getPixel(tile.getRow(number, row, product(pixels))));
  auto step = [&](ArrayRef<Index> tap, ValueRange sums) {
    SmallVector<Address> rows;
    for (const Indices &pixel : rowPixels)
      rows.push_back(getPixelOr(zeros, first, getSource(pixel, tap)));
    Index done = linearize(tap, window) * channels;
    return tile.accumulate(sums, rows, panel + done * tile.columns, channels);
  };
  return code.loopNest(window, tile.start(), step);
}

//===----------------------------------------------------------------------===//
// Staged
//===----------------------------------------------------------------------===//

void Windows::stage(const Index &group, const Index &row, const Address &to) {
  Address first = image + group * channels;
  if (isPointwise())
    return tile.stage(first + row * input.back(), to, channels);

  // Whole vectors run over a line's end, where the next line then overwrites
  // them.
  ArrayRef<Index> taps = ArrayRef(window).drop_back(hasContiguousLines());
  Index length = hasContiguousLines() ? window.back() * channels : channels;
  Index rounded =
      code.indices.divideCeil(length, Tile::kStagedLanes) * Tile::kStagedLanes;
  Indices pixel = getPixel(row);
  Value isInside = isInterior(pixel, 1);
  if (rounded != length)
    isInside = code.isWithin(
        first.offset + linearize(getSource(pixel, getLast(taps)), input) +
            (rounded - 1),
        product(input), isInside);
  auto stageLine = [&](ArrayRef<Index> tap, ValueRange) {
    tile.stage(first + linearize(getSource(pixel, tap), input),
               to + linearize(tap, taps) * length, rounded);
    return Values();
  };
  code.branch(
      isInside, {}, [&] { return code.loopNest(taps, {}, stageLine); },
      [&] {
        stageAtEdge(first, pixel, to);
        return Values();
      });
}

void Windows::stageAtEdge(const Address &first, ArrayRef<Index> pixel,
                          const Address &to) {
  Value zeros = getZeros();
  code.loopNest(window, {}, [&](ArrayRef<Index> tap, ValueRange) {
    tile.stage(getPixelOr(zeros, first, getSource(pixel, tap)),
               to + linearize(tap, window) * channels, channels);
    return Values();
  });
}

} // namespace mlir::lowering
