// A 3x3 convolution by Winograd's method. A task transforms a block of patches
// into its scratch, multiplies them by one panel of the transformed filter, and
// transforms the sums back.

#include "cpu/Emitters.h"

#include "cpu/Dots.h"
#include "cpu/Tile.h"
#include "emit/Reducer.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/Winograd.h"

namespace mlir::lowering {

namespace {

class Patches {
public:
  Patches(Code &code, Elements &elements, ConvOp op,
          WinogradScheduleAttr schedule)
      : code(code), b(code.b), elements(elements), op(op),
        packing(getPacking(op, schedule.getTiles())),
        tile(code, schedule.getTiles(), packing.withReadyWeights()),
        transforms(b, schedule.getPatch(), packing.isInteger()),
        side(schedule.getPatch()), reach(side + 2), factorCount(reach * reach),
        lanes(schedule.getTiles().getLanes()),
        perBlock(tile.rows * tile.perTask),
        channels(op.getFilter().getType().getShape().end()[-2]),
        paddedChannels(op.getTransformed().getType().getShape().end()[-2]),
        parts(packing.isInteger()
                  ? Winograd::splitChannels(side, channels).first
                  : 1),
        pixelStride(int64_t(llvm::alignTo(paddedChannels, kLineFloats))),
        factorStride(perBlock * pixelStride + kLineFloats * packing.dot),
        sumStride(perBlock * tile.columns + kLineFloats),
        input(elements.getShape(op.getInput())), output(elements.getShape(op)),
        patches({output[0], code.indices.divideCeil(output[1], side),
                 code.indices.divideCeil(output[2], side)}) {}

  void emit() {
    int64_t factorsAt = kLineFloats + tile.rows * tile.columns;
    int64_t sumsAt = factorsAt + factorCount * factorStride / packing.dot;
    int64_t pixelsAt = sumsAt + parts * factorCount * sumStride;
    int64_t paddedAt =
        pixelsAt +
        int64_t(llvm::alignTo(side * side, tile.rows)) * tile.columns;
    // The loops of any tile schedule, with one group.
    Indices grid = {1, tile.countBlocks(product(patches)),
                    code.indices.divideCeil(output.back(), tile.columns)};
    auto task = [&](ArrayRef<Index> point, const Address &scratch) {
      tile.scratch = scratch + kLineFloats;
      factors =
          code.reinterpret(scratch + factorsAt, getOperandType(b, packing));
      sums = code.reinterpret(scratch + sumsAt, tile.getSumType());
      pixels = code.reinterpret(scratch + pixelsAt, tile.getSumType());
      padded = scratch + paddedAt;
      const Index &block = point[1], &panel = point[2];
      // A thread tends to get a block's panels one after the other.
      code.unlessHeld(scratch, block, [&] {
        visitPatches(block, [&](const Index &row, ArrayRef<Index> corner) {
          transformInput(row, corner);
        });
      });
      multiply(block, panel);
      visitPatches(block, [&](const Index &row, ArrayRef<Index> corner) {
        transformOutput(row);
        if (!packing.isInteger())
          code.when(isSpoilt(corner), [&] { sumDirectly(corner, panel); });
        storePatch(corner, panel);
      });
    };
    code.parallel(grid, paddedAt + factorCount * channels, task,
                  tile.getOrder());
  }

private:
  /// Visits each patch's row in the block, and its first output pixel.
  void visitPatches(const Index &block,
                    function_ref<void(const Index &, ArrayRef<Index>)> visit) {
    Span span = code.getChunk(block, perBlock, product(patches));
    code.loop(span, [&](const Index &number) {
      Indices at = code.indices.delinearize(number, patches);
      for (auto [coordinate, size] : llvm::zip_equal(at, patches))
        coordinate = code.indices.pin(coordinate, size);
      visit(number - span.begin, {at[0], at[1] * side, at[2] * side});
    });
  }

  /// The input index of channel 0 at `offset` from the start of `pixel`'s
  /// window.
  Indices getSource(ArrayRef<Index> pixel, ArrayRef<Index> offset) {
    return {pixel[0], pixel[1] + offset[0] - op.getLow()[0],
            pixel[2] + offset[1] - op.getLow()[1], 0};
  }

  Value isInImage(ArrayRef<Index> source, Value also = {}) {
    return code.isWithin(source[1], input[1],
                         code.isWithin(source[2], input[2], also));
  }

  Address getPixel(ArrayRef<Index> source) {
    return elements.getAddress(op.getInput()) + linearize(source, input);
  }

  /// The input at `source`, where `channel` may have lanes.
  Value loadOrZero(ArrayRef<Index> source, const Index &channel) {
    Address pixel = getPixel(source);
    Type type =
        withLanes(getElementTypeOrSelf(pixel.buffer), channel.getLanes());
    return code.branch(
        isInImage(source), type,
        [&]() -> Values { return {code.load(pixel + channel)}; },
        [&]() -> Values {
          return {packing.lhs ? createInteger(b, type, packing.getStoredZero())
                              : createFloat(b, type, 0)};
        })[0];
  }

  /// Copies a patch's input, as it is stored or else `asOperands`.
  Address copyWithPadding(ArrayRef<Index> corner, bool asOperands) {
    Type stored =
        getElementTypeOrSelf(elements.getAddress(op.getInput()).buffer);
    Address to = asOperands ? padded : code.reinterpret(padded, stored);
    code.loopNest({reach, reach}, {}, [&](ArrayRef<Index> at, ValueRange) {
      code.vectorLoop(
          Span::whole(channels), lanes * packing.dot,
          [&](const Index &channel) {
            Value x = loadOrZero(getSource(corner, at), channel);
            code.store(asOperands ? convertRow(b, packing, x) : x,
                       to + ((at[0] * reach + at[1]) * channels + channel));
          });
      return Values();
    });
    return to;
  }

  void transformInput(const Index &row, ArrayRef<Index> corner) {
    Indices first = getSource(corner, {0, 0});
    auto describe = [&](const Address &start, const Index &width) -> Values {
      return {start.buffer, code.indices.emit(start.offset),
              code.indices.emit(width * channels)};
    };
    Address inPlace = getPixel(first);
    Values where = code.branch(
        isInImage(getSource(corner, {reach - 1, reach - 1}), isInImage(first)),
        {inPlace.buffer.getType(), b.getIndexType(), b.getIndexType()},
        [&] { return describe(inPlace, input[2]); },
        [&] {
          return describe(copyWithPadding(corner, /*asOperands=*/false), reach);
        });
    Address start = {where[0], code.indices.get(where[1])};
    Index lineStride = code.indices.get(where[2]);

    // The factors of added channels are left as they are: their weights are 0.
    code.vectorLoop(
        Span::whole(channels), lanes * packing.dot, [&](const Index &channel) {
          Values square;
          for (int64_t i = 0; i < factorCount; ++i)
            square.push_back(convertRow(
                b, packing,
                code.load(start + (lineStride * (i / reach) +
                                   i % reach * channels + channel))));
          for (auto [i, factor] :
               llvm::enumerate(transforms.transformInput(square)))
            code.store(factor, factors + (row * pixelStride + channel +
                                          int64_t(i) * factorStride));
        });
  }

  void multiply(const Index &block, const Index &panel) {
    Index count = product(patches), first = block * perBlock;
    int64_t depth = paddedChannels / parts;
    code.loopNest(
        {factorCount, parts}, {}, [&](ArrayRef<Index> at, ValueRange) {
          const Index &factor = at[0], &part = at[1];
          Address weights = elements.getAddress(op.getTransformed()) +
                            ((panel * factorCount + factor) * parts + part) *
                                depth * tile.columns;
          tile.visitTiles(block, count, [&](const Index &number) {
            tile.panels.prefetchAfter(weights, depth,
                                      number - block * tile.perTask);
            Address rows = factors + (factor * factorStride + part * depth -
                                      first * pixelStride);
            tile.spill(tile.multiplyRows(number, rows, count, pixelStride,
                                         weights, depth),
                       sums + (part * factorCount + factor) * sumStride +
                           (number * tile.rows - first) * tile.columns,
                       tile.columns);
          });
          return Values();
        });
  }

  void transformOutput(const Index &row) {
    auto addPart = [&](const Index &part, bool isFirst) {
      Address own =
          sums + (part * factorCount * sumStride + row * tile.columns);
      code.vectorLoop(
          Span::whole(tile.columns), lanes, [&](const Index &column) {
            Values square;
            for (int64_t i = 0; i < factorCount; ++i)
              square.push_back(code.load(own + (column + i * sumStride)));
            for (auto [i, pixel] :
                 llvm::enumerate(transforms.transformOutput(square))) {
              Address place = pixels + (column + int64_t(i) * tile.columns);
              code.store(
                  isFirst ? pixel
                          : arith::AddIOp::create(b, code.load(place), pixel),
                  place);
            }
          });
    };
    addPart(0, /*isFirst=*/true);
    code.loop({1, parts, parts},
              [&](const Index &part) { addPart(part, /*isFirst=*/false); });
  }

  using PixelStep =
      function_ref<Values(ArrayRef<Index>, const Address &, ValueRange)>;

  /// Visits the patch's pixels that are in the result, each with its sums.
  Values visitPixels(ArrayRef<Index> corner, ValueRange carried,
                     PixelStep step) {
    auto getSpan = [&](int64_t dim) -> Span {
      return {corner[dim], code.indices.min(corner[dim] + side, output[dim]),
              output[dim]};
    };
    return code.loop(
        getSpan(1), carried, [&](const Index &y, ValueRange above) {
          return code.loop(
              getSpan(2), above, [&](const Index &x, ValueRange before) {
                Index number = (y - corner[1]) * side + x - corner[2];
                return step({corner[0], y, x}, pixels + number * tile.columns,
                            before);
              });
        });
  }

  /// The transforms spread rounding errors, NaN and infinity over the patch. So
  /// it is spoilt if a pixel is not finite, or tiny beside the others.
  Value isSpoilt(ArrayRef<Index> corner) {
    // Of the sum of a channel's magnitudes to the least. It is 170 for noise.
    constexpr double kLargestRatio = 4096;
    Type type = withLanes(b.getF32Type(), lanes);
    auto step = [&](ArrayRef<Index>, const Address &pixel,
                    ValueRange carried) -> Values {
      Value size;
      for (int64_t first = 0; first < tile.columns; first += lanes) {
        Value more = math::AbsFOp::create(
            b, code.load(pixel + (first + code.indices.getLaneNumber(lanes))));
        size = size ? arith::AddFOp::create(b, size, more) : more;
      }
      Value isLess =
          arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, size, carried[1]);
      return {arith::AddFOp::create(b, carried[0], size),
              arith::SelectOp::create(b, isLess, size, carried[1])};
    };
    Values totalAndLeast = visitPixels(
        corner, {createFloat(b, type, 0), createFloat(b, type, INFINITY)},
        step);
    Value excess = createMultiplyAdd(b, totalAndLeast[1],
                                     createFloat(b, type, -kLargestRatio),
                                     totalAndLeast[0]);
    excess = Reducer(code, Reducer::Kind::addf, b.getF32Type(), lanes)
                 .finish(excess);
    return arith::CmpFOp::create(b, arith::CmpFPredicate::UGT, excess,
                                 createFloat(b, b.getF32Type(), 0));
  }

  /// Fills `pixels` again, from the plain filter.
  void sumDirectly(ArrayRef<Index> corner, const Index &panel) {
    constexpr int64_t kTaps = 3;
    int64_t depth = kTaps * channels;
    copyWithPadding(corner, /*asOperands=*/true);
    Tile direct(code, tile.getSchedule(), packing);
    direct.scratch = tile.scratch;
    code.loop(
        Span::whole(llvm::divideCeilSigned(side * side, tile.rows)),
        [&](const Index &number) {
          auto addLine = [&](const Index &line, ValueRange sums) {
            SmallVector<Address> rows;
            for (int64_t row = 0; row < tile.rows; ++row) {
              Indices at = code.indices.delinearize(
                  tile.getRow(number, row, side * side), {side, side});
              rows.push_back(padded +
                             ((at[0] + line) * reach + at[1]) * channels);
            }
            Address weights = elements.getAddress(op.getFilter()) +
                              (panel * kTaps + line) * depth * tile.columns;
            return direct.accumulate(sums, rows, weights, depth);
          };
          tile.spill(code.loop(Span::whole(kTaps), tile.start(), addLine),
                     pixels + number * tile.rows * tile.columns, tile.columns);
        });
  }

  void storePatch(ArrayRef<Index> corner, const Index &panel) {
    visitPixels(corner, {},
                [&](ArrayRef<Index> pixel, const Address &sums, ValueRange) {
                  tile.drainRow(sums, panel, output.back(),
                                [&](const Index &column, Value sum) {
                                  elements.store(op, join(pixel, column), sum);
                                });
                  return Values();
                });
  }

  Code &code;
  ImplicitLocOpBuilder &b;
  Elements &elements;
  ConvOp op;
  Packing packing;
  Tile tile;
  Winograd transforms;

  /// A patch has `side` pixels each way, and its windows cover `reach`.
  const int64_t side, reach, factorCount, lanes, perBlock, channels;
  /// Integers are summed in `parts` of the channels. An extra line in a stride
  /// keeps the matrices of a patch out of each other's cache sets.
  const int64_t paddedChannels, parts, pixelStride, factorStride, sumStride;
  Indices input, output, patches;

  /// The parts of the current task's scratch: `[factor, patch, channel]`,
  /// `[factor, patch, column]`, one patch's results, and one patch's input.
  Address factors, sums, pixels, padded;
};

} // namespace

void emitWinograd(Code &code, Elements &elements, ConvOp op,
                  WinogradScheduleAttr schedule) {
  Patches(code, elements, op, schedule).emit();
}

} // namespace mlir::lowering
