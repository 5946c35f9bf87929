// Matmul and convolution. A convolution is a product whose rows are output
// pixels and whose depth runs over the window and the input channels. Windows
// are read in place: there is no im2col buffer and no padded copy.

#include "cpu/Emitters.h"

#include "cpu/Tile.h"
#include "emit/Buffers.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::lowering {

namespace {
/// `count` products of `height` by `depth` and `depth` by `width` matrices.
struct Products {
  Index count, height, depth, width;
  Address panels;
  /// The sums of one tile, given the product's and the tile's number.
  function_ref<Values(const Index &, const Index &, const Address &)> sum;
  /// The root's index for a product, a row and a column.
  function_ref<Indices(const Index &, const Index &, const Index &)> locate;
};
} // namespace

static void emitProducts(Code &code, Elements &elements, Operation *root,
                         Tile &tile, const Products &products) {
  Index panels = code.indices.divideCeil(products.width, tile.columns);
  // In this order, neighbouring tasks have the same rows, which stay in the
  // cache.
  Indices grid = {products.count, tile.countBlocks(products.height), panels};
  auto task = [&](ArrayRef<Index> point, const Address &scratch) {
    const Index &which = point[0], &block = point[1], &panel = point[2];
    tile.scratch = scratch;
    Address weights = products.panels +
                      (which * panels + panel) * products.depth * tile.columns;
    tile.visitTiles(block, products.height, [&](const Index &number) {
      tile.prefetchAfter(weights, products.depth,
                         number - block * tile.perTask);
      tile.drain(products.sum(which, number, weights), number, panel,
                 products.height, products.width,
                 [&](const Index &row, const Index &column, Value sum) {
                   elements.store(root, products.locate(which, row, column),
                                  sum);
                 });
    });
  };
  code.parallel(grid, tile.rows * tile.columns, task, tile.getOrder());
}

/// Sums a tile of a matrix whose rows are `rowStride` elements apart.
static Values sumRows(Tile &tile, const Index &number, const Address &matrix,
                      const Index &height, const Index &rowStride,
                      const Address &panel, const Index &depth) {
  SmallVector<Address> rows;
  for (int64_t row = 0; row < tile.rows; ++row)
    rows.push_back(matrix + tile.getRow(number, row, height) * rowStride);
  return tile.multiply(rows, panel, depth);
}

void emitMatmul(Code &code, Elements &elements, MatmulOp op,
                TileScheduleAttr schedule) {
  Indices shape = elements.getShape(op);
  ArrayRef<Index> batch = ArrayRef(shape).take_front(op.getBatchRank());
  ArrayRef<Index> rows = ArrayRef(shape).drop_front(batch.size()).drop_back();
  Index height = product(rows), depth = elements.getShape(op.getLhs()).back();
  Tile tile(code, schedule);
  auto sum = [&](const Index &which, const Index &number,
                 const Address &panel) {
    Address matrix = elements.getAddress(op.getLhs()) + which * height * depth;
    return sumRows(tile, number, matrix, height, depth, panel, depth);
  };
  auto locate = [&](const Index &which, const Index &row, const Index &column) {
    Indices outer = code.indices.delinearize(which, batch);
    return join(join(outer, code.indices.delinearize(row, rows)), column);
  };
  emitProducts(code, elements, op, tile,
               {product(batch), height, depth, shape.back(),
                elements.getAddress(op.getRhs()), sum, locate});
}

/// A buffer of `count` zeros, which stands in for a pixel outside the image.
static Value getZeros(ImplicitLocOpBuilder &b, ModuleOp module, int64_t count) {
  std::string name = "zeros_" + std::to_string(count);
  auto type = MemRefType::get({count}, b.getF32Type());
  if (!module.lookupSymbol(name)) {
    auto top = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), module.getBody());
    memref::GlobalOp::create(
        top, name, b.getStringAttr("private"), type,
        b.getZeroAttr(RankedTensorType::get({count}, b.getF32Type())),
        /*constant=*/true, IntegerAttr());
  }
  return memref::CastOp::create(b, getBufferType(type),
                                memref::GetGlobalOp::create(b, type, name));
}

namespace {

/// Sums the tiles of one group of a convolution.
class Windows {
public:
  Windows(Code &code, Elements &elements, ConvOp op, Tile &tile)
      : code(code), op(op), tile(tile),
        image(elements.getAddress(op.getInput())),
        input(elements.getShape(op.getInput())), pixels(elements.getShape(op)) {
    pixels.pop_back();
    ArrayRef<int64_t> filter = op.getFilter().getType().getShape();
    window.assign(filter.begin() + 2, filter.end() - 2);
    channels = filter[filter.size() - 2];
  }

  ArrayRef<Index> getPixels() const { return pixels; }
  Index getDepth() const { return product(window) * channels; }

  Values sum(const Index &group, const Index &number, const Address &panel) {
    Address first = image + group * channels;
    if (isPointwise())
      return sumRows(tile, number, first, product(pixels), input.back(), panel,
                     channels);
    Indices pixel = getPixel(number, 0);
    Values zeros = tile.start();
    return code.branch(
        isInterior(pixel), ValueRange(zeros).getTypes(),
        [&] { return sumInterior(first, pixel, panel); },
        [&] { return sumAtEdge(first, number, panel); });
  }

private:
  bool isPointwise() {
    return product(window) == 1 &&
           ArrayRef(input).drop_back() == ArrayRef(pixels) &&
           llvm::all_of(op.getStrides(), [](int64_t s) { return s == 1; }) &&
           llvm::all_of(op.getLow(), [](int64_t low) { return low == 0; });
  }

  Indices getPixel(const Index &number, int64_t row) {
    Indices pixel = code.indices.delinearize(
        tile.getRow(number, row, product(pixels)), pixels);
    for (auto [coordinate, size] : llvm::zip_equal(pixel, pixels))
      coordinate = code.indices.pin(coordinate, size);
    return pixel;
  }

  /// The input index of channel 0 under `tap` of `pixel`'s window.
  Indices getSource(ArrayRef<Index> pixel, ArrayRef<Index> tap) {
    Indices source = {pixel[0]};
    for (size_t i = 0; i < window.size(); ++i)
      source.push_back(pixel[i + 1] * op.getStrides()[i] - op.getLow()[i] +
                       (i < tap.size() ? tap[i] : 0) * op.getDilations()[i]);
    return join(source, Index(0));
  }

  Value isInImage(ArrayRef<Index> source, Value also = {}) {
    for (size_t dim = 1; dim <= window.size(); ++dim)
      also = code.isWithin(source[dim], input[dim], also);
    return also;
  }

  Indices moveRight(ArrayRef<Index> pixel, int64_t count) {
    return join(pixel.drop_back(), pixel.back() + count);
  }

  /// Whether the tile's pixels are on one line, with all windows in the image.
  Value isInterior(ArrayRef<Index> pixel) {
    Indices last = moveRight(pixel, tile.rows - 1), lastTap;
    for (const Index &size : window)
      lastTap.push_back(size - 1);
    Value inside = code.isWithin(last.back(), pixels.back());
    inside = isInImage(getSource(pixel, {}), inside);
    return isInImage(getSource(last, lastTap), inside);
  }

  Values sumInterior(const Address &first, ArrayRef<Index> pixel,
                     const Address &panel) {
    // Where a line of the window is contiguous, it is one long inner loop.
    bool isContiguous =
        op.getDilations().back() == 1 && input.back() == channels;
    ArrayRef<Index> taps = ArrayRef(window).drop_back(isContiguous);
    Index depth = isContiguous ? window.back() * channels : channels;
    return code.loopNest(
        taps, tile.start(), [&](ArrayRef<Index> tap, ValueRange sums) {
          SmallVector<Address> rows;
          for (int64_t row = 0; row < tile.rows; ++row)
            rows.push_back(
                first +
                linearize(getSource(moveRight(pixel, row), tap), input));
          Index done = linearize(tap, taps) * depth;
          return tile.accumulate(sums, rows, panel + done * tile.columns,
                                 depth);
        });
  }

  Values sumAtEdge(const Address &first, const Index &number,
                   const Address &panel) {
    ImplicitLocOpBuilder &b = code.b;
    Value zeros = getZeros(b, op->getParentOfType<ModuleOp>(), channels);
    SmallVector<Indices, 0> rowPixels;
    for (int64_t row = 0; row < tile.rows; ++row)
      rowPixels.push_back(getPixel(number, row));
    auto step = [&](ArrayRef<Index> tap, ValueRange sums) {
      SmallVector<Address> rows;
      for (const Indices &pixel : rowPixels) {
        Indices source = getSource(pixel, tap);
        Value inside = isInImage(source);
        Value offset =
            code.indices.emit(first.offset + linearize(source, input));
        offset =
            arith::SelectOp::create(b, inside, offset, code.indices.emit(0));
        rows.push_back({arith::SelectOp::create(b, inside, first.buffer, zeros),
                        code.indices.get(offset)});
      }
      Index done = linearize(tap, window) * channels;
      return tile.accumulate(sums, rows, panel + done * tile.columns, channels);
    };
    return code.loopNest(window, tile.start(), step);
  }

  Code &code;
  ConvOp op;
  Tile &tile;
  Address image;
  Indices input, pixels, window;
  /// The input channels of one group.
  int64_t channels;
};

} // namespace

void emitConv(Code &code, Elements &elements, ConvOp op,
              TileScheduleAttr schedule) {
  Tile tile(code, schedule);
  Windows windows(code, elements, op, tile);
  int64_t groups = op.getFilter().getType().getDimSize(0);
  Index width = code.indices.divide(elements.getShape(op).back(), groups);
  auto sum = [&](const Index &group, const Index &number,
                 const Address &panel) {
    return windows.sum(group, number, panel);
  };
  auto locate = [&](const Index &group, const Index &row, const Index &column) {
    return join(code.indices.delinearize(row, windows.getPixels()),
                group * width + column);
  };
  emitProducts(code, elements, op, tile,
               {groups, product(windows.getPixels()), windows.getDepth(), width,
                elements.getAddress(op.getFilter()), sum, locate});
}

} // namespace mlir::lowering
