// A map whose input is contiguous along another dimension than its result. Both
// are still read and written in whole vectors, a square at a time.

#include "cpu/Emitters.h"

#include "emit/Buffers.h"

namespace mlir::lowering {

/// Shuffles within 128 bits are the cheap ones. Interleaving half of some rows
/// with the other half rotates the bits of each element's position by one, so
/// enough rotations transpose squares of that width. Those then trade places.
static Values loadTransposed(Code &code, const Address &square, int64_t side) {
  constexpr int64_t kCheapBytes = 16;
  Index lane = code.indices.getLaneNumber(side);
  Values rows;
  for (int64_t row = 0; row < side; ++row)
    rows.push_back(code.load(square + (row * side + lane)));
  // `pick` gives the row and the column that an element comes from.
  auto shuffle = [&](auto pick) {
    rows = llvm::map_to_vector(llvm::seq(side), [&](int64_t row) -> Value {
      int64_t first = pick(row, 0).first, second = first;
      SmallVector<int64_t> mask;
      for (int64_t i = 0; i < side; ++i) {
        auto [from, column] = pick(row, i);
        second = from == first ? second : from;
        mask.push_back(from == first ? column : side + column);
      }
      return vector::ShuffleOp::create(code.b, rows[first], rows[second], mask);
    });
  };
  int64_t small =
      std::min(side, kCheapBytes / getElementBytes(square.buffer.getType()));
  for (int64_t rotated = 1; rotated < small; rotated *= 2)
    shuffle([&](int64_t row, int64_t i) {
      return std::pair(row - row % small + (row % small + i % 2 * small) / 2,
                       i - i % small + (i % small + row % 2 * small) / 2);
    });
  for (int64_t bit = small; bit < side; bit *= 2)
    shuffle([&](int64_t row, int64_t i) {
      int64_t flip = (row ^ i) & bit;
      return std::pair(row ^ flip, i ^ flip);
    });
  return rows;
}

void emitTranspose(Code &code, Elements &elements, Operation *root,
                   TransposeScheduleAttr schedule) {
  Value result = root->getResult(0);
  Indices shape = elements.getShape(result);
  ArrayRef<Index> outer = ArrayRef(shape).take_front(schedule.getAlong());
  ArrayRef<Index> later = ArrayRef(shape).drop_front(outer.size() + 1);
  Index height = shape[outer.size()], width = product(later);
  ArrayRef<int64_t> tile = schedule.getTile();
  int64_t lanes = schedule.getLanes();

  // The last square overlaps the one before, unless it is the only one.
  auto visitSquares = [&](const Index &task, int64_t length, const Index &size,
                          function_ref<void(const Index &)> visit) {
    Index starts = code.compute<arith::MaxSIOp>(size - (lanes - 1), 1);
    code.loop(code.getChunk(task, length / lanes,
                            code.indices.divideCeil(size, lanes)),
              [&](const Index &n) {
                Index first = code.indices.min(n * lanes, starts - 1);
                visit(first == n * lanes ? first
                                         : code.indices.pin(first, starts));
              });
  };
  auto task = [&](ArrayRef<Index> point, const Address &scratch) {
    Address square = code.reinterpret(scratch, getElementTypeOrSelf(result));
    auto locate = [&](const Index &row, const Index &column) {
      return join(join(point.drop_back(2), row),
                  code.indices.delinearize(column, later));
    };
    auto move = [&](const Index &top, const Index &left, const Index &rows,
                    const Index &columns) {
      code.loop(Span::whole(columns), [&](const Index &column) {
        code.vectorLoop(Span::whole(rows), lanes, [&](const Index &row) {
          code.store(elements.get(result, locate(top + row, left + column)),
                     square + (column * lanes + row));
        });
      });
      Index lane = code.indices.getLaneNumber(lanes);
      bool isWhole = rows == lanes && columns == lanes;
      for (auto [i, line] :
           llvm::enumerate(loadTransposed(code, square, lanes)))
        if (auto row = int64_t(i); isWhole)
          elements.store(root, locate(top + row, left + lane), line);
        else
          code.store(line, square + (row * lanes + lane));
      code.loop(Span::whole(isWhole ? 0 : rows), [&](const Index &row) {
        code.vectorLoop(Span::whole(columns), lanes, [&](const Index &column) {
          elements.store(root, locate(top + row, left + column),
                         code.load(square + (row * lanes + column)));
        });
      });
    };
    auto moveAll = [&](const Index &rows, const Index &columns) {
      visitSquares(point[outer.size()], tile[0], height, [&](const Index &top) {
        visitSquares(point.back(), tile[1], width, [&](const Index &left) {
          move(top, left, rows, columns);
        });
      });
      return Values();
    };
    Index rows = code.compute<arith::MinSIOp>(height, lanes);
    Index columns = code.compute<arith::MinSIOp>(width, lanes);
    if (rows.getConstant() && columns.getConstant())
      moveAll(rows, columns);
    else
      code.branch(
          code.isWithin(lanes * lanes - 1, rows * columns), {},
          [&] { return moveAll(lanes, lanes); },
          [&] { return moveAll(rows, columns); });
  };
  code.parallel(join(outer, {code.indices.divideCeil(height, tile[0]),
                             code.indices.divideCeil(width, tile[1])}),
                lanes * lanes, task);
}

} // namespace mlir::lowering
