// Matmul and convolution. A convolution is a product whose rows are output
// pixels and whose depth runs over the window and the input channels. Rows are
// read in place if they are stored as the tile's instruction takes them. Else a
// task stages its own in its scratch, for all the panels that follow.

#include "cpu/Emitters.h"

#include "cpu/Amx.h"
#include "cpu/Dots.h"
#include "cpu/Windows.h"
#include "support/Sizes.h"

namespace mlir::lowering {

namespace {
/// `count` products of `height` by `depth` and `depth` by `width` matrices.
struct Products {
  Index count, height, depth, width;
  /// How many of a row's terms lie together in memory, at least.
  Index run;
  Address panels;
  /// The sums of one tile, given the product's and the tile's number.
  function_ref<Values(const Index &, const Index &, const Address &)> sum;
  /// Stages a row of a product.
  function_ref<void(const Index &, const Index &, const Address &)> stage;
  /// The root's index for a product, a row and a column.
  function_ref<Indices(const Index &, const Index &, const Index &)> locate;
  /// How many products share each right factor. They come one after the other.
  Index parts = 1;
};

/// The rows of one task, as the operands of its tile.
class StagedRows {
public:
  StagedRows(Code &code, Tile &tile, const Products &products,
             const Index &depth)
      : code(code), tile(tile), products(products), depth(depth),
        perLine(kLineBits / tile.packing.getOperandBits()),
        stride(chooseStride()) {}

  /// The floats of a task's scratch: a tag, the tile's sums, and the rows.
  Index countScratch() {
    Index tiles = code.indices.min(
        code.indices.divideCeil(products.height, tile.rows), tile.perTask);
    return code.indices.divideCeil(
               tiles * stride * tile.rows + Tile::kStagedLanes, perLine) *
               kLineFloats +
           getRowsOffset();
  }

  void open(const Address &scratch, const Index &which, const Index &block) {
    Type type = getOperandType(code.b, tile.packing);
    tile.scratch = scratch + kLineFloats;
    first = code.reinterpret(scratch + getRowsOffset(), type) +
            block * stride * (-tile.rows * tile.perTask);
    Index height = products.height;
    // A thread tends to get a block's panels one after the other.
    code.unlessHeld(scratch, which * tile.countBlocks(height) + block, [&] {
      Index padded = code.indices.divideCeil(height, tile.rows) * tile.rows;
      code.loop(
          code.getChunk(block, tile.rows * tile.perTask, padded),
          [&](const Index &row) {
            Address to = first + row * stride;
            products.stage(
                which,
                code.indices.pin(code.indices.min(row, height - 1), height),
                to);
            code.loop({products.depth, depth, depth}, [&](const Index &k) {
              code.store(
                  arith::ConstantOp::create(code.b, code.b.getZeroAttr(type)),
                  to + k);
            });
          });
    });
  }

  Values sum(const Index &number, const Address &panel) {
    SmallVector<Address> rows;
    for (int64_t row = 0; row < tile.rows; ++row)
      rows.push_back(first + (number * tile.rows + row) * stride);
    return tile.multiply(rows, panel, depth);
  }

  void sumWithAmx(const Index &number, const Address &panel) {
    multiplyWithAmx(code, tile, first + number * tile.rows * stride, stride,
                    panel, depth);
  }

private:
  int64_t getRowsOffset() {
    return kLineFloats +
           int64_t(llvm::alignTo(tile.rows * tile.columns * tile.streams,
                                 kLineFloats));
  }

  /// Rows that are many lines apart would crowd into few of the cache's sets.
  Index chooseStride() {
    constexpr int64_t kCrowdingLines = 16;
    Index rounded =
        code.indices.divideCeil(depth, Tile::kStagedLanes) * Tile::kStagedLanes;
    bool crowds =
        rounded.getConstant().value_or(1) % (kCrowdingLines * perLine) == 0;
    return rounded + (crowds ? perLine : 0);
  }

  Code &code;
  Tile &tile;
  const Products &products;
  Index depth;
  int64_t perLine;
  Index stride;
  /// Where row 0 of the product would be.
  Address first;
};
} // namespace

/// The left factor's zero point in the row of the root's `index`, or null.
static Value getZero(Code &code, Elements &elements, const Packing &packing,
                     Indices index) {
  if (!packing.lhs || !packing.lhs.getZero())
    return {};
  Value zero = packing.lhs.getZero();
  for (auto [position, count, size] : llvm::zip_equal(
           index, typeOf(zero).getShape(), packing.lhs.getType().getShape()))
    if (count == 1 || count != size)
      position = count == 1 ? 0 : code.indices.divide(position, size / count);
  return elements.get(zero, index);
}

static void emitProducts(Code &code, Elements &elements, Operation *root,
                         Tile &tile, const Products &products) {
  int64_t terms = tile.packing.getDepthUnit();
  auto roundUp = [&](const Index &size) {
    return code.indices.divideCeil(size, terms) * terms;
  };
  Index depth = roundUp(products.depth);
  std::optional<StagedRows> staged;
  // AMX reads rows that are evenly apart, and all of a tile's.
  if (tile.usesAmx() || !tile.packing.isLhsReady() ||
      roundUp(products.run) != products.run)
    staged.emplace(code, tile, products, depth);

  Index panels = code.indices.divideCeil(products.width, tile.columns);
  // In this order, neighbouring tasks have the same rows, which stay in the
  // cache.
  Indices grid = {products.count, tile.countBlocks(products.height),
                  code.indices.divideCeil(panels, tile.streams)};
  auto task = [&](ArrayRef<Index> point, const Address &scratch) {
    const Index &which = point[0], &block = point[1], &panel = point[2];
    tile.scratch = tile.packing.isDouble
                       ? code.reinterpret(scratch, tile.getSumType())
                       : scratch;
    if (staged)
      staged->open(scratch, which, block);
    Index first = code.indices.divide(which, products.parts) * panels;
    tile.panels.open(elements, first, panel, panels, depth);
    Address weights = products.panels + (first + panel) * depth * tile.columns;
    tile.visitTiles(block, products.height, [&](const Index &number) {
      tile.panels.prefetchAfter(weights, depth, number - block * tile.perTask);
      tile.setZeros([&](int64_t row) {
        Index at = tile.getRow(number, row, products.height);
        return getZero(code, elements, tile.packing,
                       products.locate(which, at, 0));
      });
      auto store = [&](const Index &row, const Index &column, Value sum) {
        elements.store(root, products.locate(which, row, column), sum);
      };
      if (tile.usesAmx()) {
        staged->sumWithAmx(number, weights);
        return tile.drain(number, panel, products.height, products.width,
                          store);
      }
      Values sums = tile.finish(staged ? staged->sum(number, weights)
                                       : products.sum(which, number, weights));
      tile.drain(sums, number, panel, products.height, products.width, store);
    });
  };
  code.parallel(grid,
                staged ? staged->countScratch()
                       : tile.rows * tile.columns * tile.streams *
                             tile.packing.countSumWords(),
                task, tile.getOrder());
}

/// Computes nothing if `runs` is 0 and not 1.
static void emitMatmulIf(Code &code, Elements &elements, MatmulOp op,
                         TileScheduleAttr schedule, const Index &runs) {
  if (runs == 0)
    return;
  Indices shape = elements.getShape(op);
  ArrayRef<Index> batch = ArrayRef(shape).take_front(op.getBatchRank());
  ArrayRef<Index> rows = ArrayRef(shape).drop_front(batch.size()).drop_back();
  Index height = product(rows), depth = elements.getShape(op.getLhs()).back();
  Tile tile(code, schedule, getPacking(op, schedule));
  auto getMatrix = [&](const Index &which) {
    return elements.getAddress(op.getLhs()) + which * height * depth;
  };
  auto sum = [&](const Index &which, const Index &number,
                 const Address &panel) {
    return tile.multiplyRows(number, getMatrix(which), height, depth, panel,
                             depth);
  };
  auto locate = [&](const Index &which, const Index &row, const Index &column) {
    Indices outer = code.indices.delinearize(which, batch);
    return join(join(outer, code.indices.delinearize(row, rows)), column);
  };
  auto stage = [&](const Index &which, const Index &row, const Address &to) {
    tile.stage(getMatrix(which) + row * depth, to, depth,
               getZero(code, elements, tile.packing, locate(which, row, 0)));
  };
  emitProducts(code, elements, op, tile,
               {product(batch) * runs, height, depth, shape.back(), depth,
                elements.getAddress(op.getRhs()), sum, stage, locate});
}

void emitMatmul(Code &code, Elements &elements, MatmulOp op,
                TileScheduleAttr schedule) {
  if (schedule.getStreams() == 1)
    return emitMatmulIf(code, elements, op, schedule, 1);
  Indices shape = elements.getShape(op);
  Index height =
      product(ArrayRef(shape).drop_front(op.getBatchRank()).drop_back());
  Index isOneRow = code.isAtMost(height, 1);
  auto derive = [&](int64_t rows, int64_t prefetch, int64_t streams) {
    return TileScheduleAttr::get(
        op.getContext(), rows, schedule.getVectors(), schedule.getLanes(),
        schedule.getUnroll(), schedule.getTilesPerTask(), prefetch,
        schedule.getOrder(), schedule.getDot(), streams, /*group=*/0);
  };
  emitMatmulIf(code, elements, op,
               derive(schedule.getDot() == kMatrixDot ? 2 : 1, /*prefetch=*/0,
                      schedule.getStreams()),
               isOneRow);
  emitMatmulIf(code, elements, op,
               derive(schedule.getRows(), schedule.getPrefetch(), 1),
               1 - isOneRow);
}

void emitConv(Code &code, Elements &elements, ConvOp op,
              TileScheduleAttr schedule) {
  Tile tile(code, schedule, getPacking(op, schedule));
  Windows windows(code, elements, op, tile);
  int64_t groups = op.getFilter().getType().getDimSize(0);
  Index width = code.indices.divide(elements.getShape(op).back(), groups);
  auto sum = [&](const Index &group, const Index &number,
                 const Address &panel) {
    return windows.sum(group, number, panel);
  };
  auto stage = [&](const Index &group, const Index &row, const Address &to) {
    windows.stage(group, row, to);
  };
  auto locate = [&](const Index &group, const Index &row, const Index &column) {
    return join(code.indices.delinearize(row, windows.getPixels()),
                group * width + column);
  };
  emitProducts(code, elements, op, tile,
               {groups, product(windows.getPixels()), windows.getDepth(), width,
                windows.getChannels(), elements.getAddress(op.getFilter()), sum,
                stage, locate});
}

void emitCorrelate(Code &code, Elements &elements, CorrelateOp op,
                   TileScheduleAttr schedule) {
  Tile tile(code, schedule, getPacking(op, schedule));
  Indices shape = elements.getShape(op),
          image = elements.getShape(op.getInput());
  Indices factor = elements.getShape(op.getFactor());
  ArrayRef<Index> rows = ArrayRef(shape).drop_front(2).drop_back();
  ArrayRef<Index> places = ArrayRef(factor).drop_front(2).drop_back();
  Index height = product(rows), lines = product(places.drop_back());
  Indices counts = {shape[1], shape[0]};
  tile.termStride = image.back() * op.getStrides().back();
  // Of a pixel that is `steps` times as far as `point`, in the first image.
  auto findOffset = [&](ArrayRef<Index> point, ArrayRef<int64_t> steps) {
    Index offset = 0;
    for (auto [i, step] : llvm::enumerate(steps))
      offset = offset * image[i + 1] + point[i] * step;
    return offset * image.back();
  };
  auto sum = [&](const Index &which, const Index &number,
                 const Address &panel) {
    Indices product = code.indices.delinearize(which, counts);
    SmallVector<Address> taps;
    for (int64_t row = 0; row < tile.rows; ++row) {
      Indices tap =
          code.indices.delinearize(tile.getRow(number, row, height), rows);
      Index offset = findOffset(tap, op.getDilations()) +
                     product[0] * rows.back() + tap.back();
      taps.push_back(elements.getAddress(op.getInput()) + offset);
    }
    return code.loop(
        code.getChunk(product[1], int64_t(op.getLines()), lines), tile.start(),
        [&](const Index &line, ValueRange sums) {
          Indices place = code.indices.delinearize(line, places.drop_back());
          place.push_back(0);
          Index offset =
              place[0] * lowering::product(ArrayRef(image).drop_front()) +
              findOffset(ArrayRef(place).drop_front(), op.getStrides());
          SmallVector<Address> lhs = llvm::map_to_vector(
              taps, [&](const Address &tap) { return tap + offset; });
          return tile.accumulate(sums, lhs,
                                 panel + line * places.back() * tile.columns,
                                 places.back());
        });
  };
  auto locate = [&](const Index &which, const Index &row, const Index &column) {
    Indices product = code.indices.delinearize(which, counts);
    std::swap(product[0], product[1]);
    return join(join(product, code.indices.delinearize(row, rows)), column);
  };
  emitProducts(code, elements, op, tile,
               {product(counts), height, product(places), shape.back(),
                product(places), elements.getAddress(op.getFactor()), sum,
                /*stage=*/nullptr, locate, /*parts=*/shape[0]});
}

} // namespace mlir::lowering
