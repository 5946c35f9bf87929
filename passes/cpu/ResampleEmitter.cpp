// All lanes of a resample share their taps. Along the last dimension, a task
// therefore transposes a stretch of some rows, so that each has a lane.

#include "cpu/Emitters.h"

#include "cpu/Taps.h"
#include "emit/Buffers.h"
#include "emit/Shuffles.h"

namespace mlir::lowering {

static Index getLength(Code &code, const Span &span) {
  return code.indices.getSize(code.indices.emit(span.end - span.begin));
}

/// Visits vectors that cover `span`. They may reach past its end, and the last
/// of a row overlaps what is before it, so that no tail is left.
static void cover(Code &code, const Span &span, int64_t lanes,
                  Code::Visit visit) {
  std::optional<int64_t> size = span.size.getConstant();
  if (size)
    lanes = int64_t(
        llvm::bit_floor<uint64_t>(std::clamp<int64_t>(*size, 1, lanes)));
  IndexBuilder &indices = code.indices;
  auto inVectors = [&]() -> Values {
    Index count = indices.divideCeil(getLength(code, span), lanes);
    code.loop(Span::whole(count), [&](const Index &i) {
      Index first = indices.min(span.begin + i * lanes, span.size - lanes);
      visit(indices.pin(first, span.size - (lanes - 1)) +
            indices.getLaneNumber(lanes));
    });
    return {};
  };
  if (size) {
    inVectors();
    return;
  }
  code.branch(code.isWithin(lanes - 1, span.size), {}, inVectors, [&] {
    code.loop(span, visit);
    return Values();
  });
}

namespace {

/// A resample along the last dimension. Its scratch has a `tile` of rows, the
/// `sums` for each position, and the `columns` of the source that they read.
class AcrossRows {
public:
  AcrossRows(Code &code, Elements &elements, ResampleOp op,
             RowScheduleAttr schedule, Value bits);

  void emit();

private:
  /// The tile's rows have room before them for a vector that overlaps.
  static constexpr int64_t kTileWidth = 512, kMargin = 64;
  static constexpr int64_t kPitch = kTileWidth + kMargin;

  void emitBlock(const Span &rows, const Span &positions);
  void readColumns(const Span &rows, const Span &read);
  void writeSums(const Span &rows, const Span &positions, const Index &channel);
  /// Transposes `lanes` rows of at least `count` elements, whole runs of them.
  void transpose(const Address &from, int64_t fromPitch, const Address &to,
                 int64_t toPitch, const Index &count);
  Address locateColumn(const Address &first, const Index &column);

  Code &code;
  IndexBuilder &indices;
  Elements &elements;
  ResampleOp op;
  Value bits;
  /// The elements of a run, and the rows that are computed together.
  int64_t side, lanes, groupsPerTask;
  /// The dimensions that number the rows, and those of one row of the source.
  Indices outer, inner;
  Index channels = 1, length;
  Address tile, sums, columns;
};

} // namespace

AcrossRows::AcrossRows(Code &code, Elements &elements, ResampleOp op,
                       RowScheduleAttr schedule, Value bits)
    : code(code), indices(code.indices), elements(elements), op(op), bits(bits),
      side(getRunLength(op.getType())),
      lanes(std::max(side, schedule.getLanes())),
      groupsPerTask(llvm::divideCeilSigned(schedule.getRowsPerTask(), lanes)),
      outer(elements.getShape(op.getSource())),
      length(elements.getShape(op).back()) {
  if (op.getInterleaved())
    inner.push_back(channels = outer.pop_back_val());
  inner.insert(inner.begin(), outer.pop_back_val());
}

void AcrossRows::transpose(const Address &from, int64_t fromPitch,
                           const Address &to, int64_t toPitch,
                           const Index &count) {
  code.loop(Span::whole(indices.divideCeil(count, side)), [&](const Index &n) {
    Values vectors = loadColumns(code, from + n * side, fromPitch, lanes);
    for (int64_t i = 0; i < side; ++i)
      code.store(vectors[i], to + ((n * side + i) * toPitch +
                                   indices.getLaneNumber(lanes)));
  });
}

Address AcrossRows::locateColumn(const Address &first, const Index &column) {
  return first + (column * lanes + indices.getLaneNumber(lanes));
}

void AcrossRows::readColumns(const Span &rows, const Span &read) {
  Index count = getLength(code, read);
  code.loop(
      Span::whole(indices.divideCeil(count, kTileWidth)), [&](const Index &n) {
        Index begin = read.begin + n * kTileWidth;
        Span part = {begin, indices.min(begin + kTileWidth, read.end),
                     read.size};
        code.loop(rows, [&](const Index &row) {
          Indices at = indices.delinearize(row, outer);
          Address line = tile + ((row - rows.begin) * kPitch - begin);
          cover(code, part, lanes, [&](const Index &i) {
            code.store(elements.get(op.getSource(),
                                    join(at, indices.delinearize(i, inner))),
                       line + i);
          });
        });
        transpose(tile, kPitch, columns + n * kTileWidth * lanes, lanes,
                  getLength(code, part));
      });
}

void AcrossRows::writeSums(const Span &rows, const Span &positions,
                           const Index &channel) {
  code.loop(Span::whole(indices.divideCeil(getLength(code, positions), lanes)),
            [&](const Index &n) {
              transpose(sums + n * lanes * lanes, lanes, tile + n * lanes,
                        kPitch, lanes);
            });
  code.loop(rows, [&](const Index &row) {
    Indices at = indices.delinearize(row, outer);
    if (op.getInterleaved())
      at.insert(at.begin() + 1, channel);
    Address line = tile + ((row - rows.begin) * kPitch - positions.begin);
    cover(code, positions, lanes, [&](const Index &i) {
      elements.store(op, join(at, i), code.load(line + i));
    });
  });
}

void AcrossRows::emitBlock(const Span &rows, const Span &positions) {
  auto findTaps = [&](const Index &position) {
    return Taps(code, elements, op, position, bits);
  };
  Index first = findTaps(positions.begin).getFirst();
  Index end = findTaps(positions.end - 1).getLast() + 1;
  readColumns(rows, {first * channels, end * channels, product(inner)});
  code.loop(Span::whole(channels), [&](const Index &channel) {
    code.loop(positions, [&](const Index &position) {
      Value sum = findTaps(position).sum(lanes, [&](const Index &i) {
        return code.load(
            locateColumn(columns, (i - first) * channels + channel));
      });
      code.store(sum, locateColumn(sums, position - positions.begin));
    });
    writeSums(rows, positions, channel);
  });
}

void AcrossRows::emit() {
  // A block's columns should stay in the cache while each channel reads them.
  constexpr int64_t kBlockElements = 4096, kLongestBlock = 256;
  int64_t block = std::clamp<int64_t>(
      llvm::bit_floor<uint64_t>(kBlockElements /
                                channels.getConstant().value_or(1)),
      lanes, kLongestBlock);
  Index rows = product(outer), groups = indices.divideCeil(rows, lanes);
  Index room = (product(inner) + side + block + kPitch) * lanes;
  auto task = [&](ArrayRef<Index> point, const Address &scratch) {
    Address all = code.reinterpret(scratch, op.getType().getElementType());
    tile = all + kMargin;
    sums = all + kPitch * lanes;
    columns = sums + block * lanes;
    // The last block has at least a vector, which `writeSums` needs.
    Span positions = code.getChunk(point[1], block, length);
    positions.begin = indices.pin(
        indices.min(positions.begin, length - indices.min(length, lanes)),
        length);
    code.loop(code.getChunk(point[0], groupsPerTask, groups),
              [&](const Index &group) {
                emitBlock(code.getChunk(group, lanes, rows), positions);
              });
  };
  code.parallel({indices.divideCeil(groups, groupsPerTask),
                 indices.divideCeil(length, block)},
                indices.divideCeil(room * getElementBytes(op.getType()), 4),
                task);
}

static void emitAlongRows(Code &code, Elements &elements, ResampleOp op,
                          RowScheduleAttr schedule, Value bits) {
  Indices shape = elements.getShape(op);
  Index length = shape.pop_back_val(), rows = product(shape);
  auto emitRow = [&](const Index &row) {
    Indices outer = code.indices.delinearize(row, shape);
    Taps taps(code, elements, op, outer[op.getAxis()], bits);
    cover(code, Span::whole(length), schedule.getLanes(), [&](const Index &i) {
      Indices at = join(outer, i);
      Value sum = taps.sum(i.getLanes(), [&](const Index &tap) {
        at[op.getAxis()] = tap;
        return elements.get(op.getSource(), at);
      });
      elements.store(op, join(outer, i), sum);
    });
  };
  int64_t rowsPerTask = schedule.getRowsPerTask();
  code.parallel(code.indices.divideCeil(rows, rowsPerTask), 0,
                [&](ArrayRef<Index> task, const Address &) {
                  code.loop(code.getChunk(task[0], rowsPerTask, rows), emitRow);
                });
}

void emitResample(Code &code, Elements &elements, ResampleOp op,
                  RowScheduleAttr schedule) {
  Value bits = op.getBits() ? elements.get(op.getBits(), {}) : Value();
  if (int64_t(op.getAxis()) == op.getType().getRank() - 1)
    return AcrossRows(code, elements, op, schedule, bits).emit();
  emitAlongRows(code, elements, op, schedule, bits);
}

} // namespace mlir::lowering
