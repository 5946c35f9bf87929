// A map whose input is contiguous along another dimension than its result. Both
// are still read and written in whole vectors, a square at a time.

#include "cpu/Emitters.h"

namespace mlir::lowering {

/// Interleaving the first half of the rows with the second rotates the bits of
/// each element's position by one. Enough rotations swap its row and column.
static void transposeSquare(Code &code, const Address &square, int64_t side) {
  Index lane = code.indices.getLaneNumber(side);
  Values rows;
  for (int64_t row = 0; row < side; ++row)
    rows.push_back(code.load(square + (row * side + lane)));
  for (int64_t rotated = 1; rotated < side; rotated *= 2) {
    Values next;
    for (int64_t row = 0; row < side; ++row) {
      SmallVector<int64_t> mask;
      for (int64_t i = 0; i < side; ++i)
        mask.push_back(row % 2 * side / 2 + i / 2 + i % 2 * side);
      next.push_back(vector::ShuffleOp::create(code.b, rows[row / 2],
                                               rows[(row + side) / 2], mask));
    }
    rows = next;
  }
  for (int64_t row = 0; row < side; ++row)
    code.store(rows[row], square + (row * side + lane));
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

  auto visitSquares = [&](const Index &task, int64_t length, const Index &size,
                          function_ref<void(const Span &)> visit) {
    code.loop(code.getChunk(task, length / lanes,
                            code.indices.divideCeil(size, lanes)),
              [&](const Index &n) { visit(code.getChunk(n, lanes, size)); });
  };
  auto task = [&](ArrayRef<Index> point, const Address &scratch) {
    Address square = code.reinterpret(scratch, getElementTypeOrSelf(result));
    auto locate = [&](const Index &row, const Index &column) {
      return join(join(point.drop_back(2), row),
                  code.indices.delinearize(column, later));
    };
    visitSquares(point[outer.size()], tile[0], height, [&](const Span &down) {
      visitSquares(point.back(), tile[1], width, [&](const Span &across) {
        code.loop(across, [&](const Index &column) {
          code.vectorLoop(down, lanes, [&](const Index &row) {
            code.store(
                elements.get(result, locate(row, column)),
                square + ((column - across.begin) * lanes + row - down.begin));
          });
        });
        transposeSquare(code, square, lanes);
        code.loop(down, [&](const Index &row) {
          code.vectorLoop(across, lanes, [&](const Index &column) {
            Index offset = (row - down.begin) * lanes + column - across.begin;
            elements.store(root, locate(row, column),
                           code.load(square + offset));
          });
        });
      });
    });
  };
  code.parallel(join(outer, {code.indices.divideCeil(height, tile[0]),
                             code.indices.divideCeil(width, tile[1])}),
                lanes * lanes, task);
}

} // namespace mlir::lowering
