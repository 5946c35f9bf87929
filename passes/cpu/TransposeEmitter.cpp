// A map whose input is contiguous along another dimension than its result. Both
// are still read and written in whole vectors, through a block in the scratch.

#include "cpu/Emitters.h"

#include "emit/Buffers.h"
#include "emit/Shuffles.h"

namespace mlir::lowering {

/// A block fits in the first cache, beside what it is computed from.
constexpr int64_t kBlockBytes = 16384, kMostRows = 64;

namespace {
/// How one direction is cut into tasks, blocks and vectors.
struct Direction {
  Direction(const Index &size, int64_t tile, int64_t lanes, int64_t most)
      : size(size), lanes(lanes),
        block(
            std::clamp(int64_t(llvm::bit_floor(uint64_t(tile))), lanes, most)),
        blocksPerTask(llvm::divideCeilSigned(tile, block)) {}

  Index countTasks(Code &code) const {
    return code.indices.divideCeil(size, block * blocksPerTask);
  }

  void visitBlocks(Code &code, const Index &task,
                   function_ref<void(const Span &)> visit) const {
    code.loop(code.getChunk(task, blocksPerTask,
                            code.indices.divideCeil(size, block)),
              [&](const Index &n) { visit(code.getChunk(n, block, size)); });
  }

  Index size;
  int64_t lanes, block, blocksPerTask;
};
} // namespace

/// The rows of a run that begins at `corner`, for `lanes` columns.
static Values loadRows(Code &code, const Address &corner, int64_t pitch,
                       int64_t lanes) {
  int64_t side = getRunLength(corner.buffer.getType());
  if (lanes == 1)
    return llvm::map_to_vector(
        llvm::seq(side), [&](int64_t row) { return code.load(corner + row); });
  int64_t whole = std::max(side, int64_t(llvm::PowerOf2Ceil(lanes)));
  Values rows = loadColumns(code, corner, pitch, whole);
  if (whole > lanes)
    for (Value &row : rows)
      row = pickLanes(code.b, row, row, lanes, [](int64_t i) { return i; });
  return rows;
}

void emitTranspose(Code &code, Elements &elements, Operation *root,
                   TransposeScheduleAttr schedule) {
  Value result = root->getResult(0);
  Indices shape = elements.getShape(result);
  ArrayRef<Index> outer = ArrayRef(shape).take_front(schedule.getAlong());
  ArrayRef<Index> later = ArrayRef(shape).drop_front(outer.size() + 1);
  Index height = shape[outer.size()];
  IndexBuilder &indices = code.indices;
  int64_t bytes = getElementBytes(result.getType());
  int64_t side = getRunLength(result.getType()), lanes = schedule.getLanes();
  // Several vectors share the scalar work on a column, where that leaves no
  // long tail. Narrow elements fill as many bytes as floats do.
  int64_t rows = std::max(schedule.getTile()[0], side);
  Direction down(
      height, rows,
      height.getConstant()
          ? std::min(4 * lanes, int64_t(llvm::bit_floor(uint64_t(rows))))
          : lanes,
      kMostRows);
  Direction across(product(later), schedule.getTile()[1], lanes * 4 / bytes,
                   kBlockBytes / bytes / down.block);
  bool hasWholeRuns = height.getConstant().value_or(1) % side == 0;

  auto task = [&](ArrayRef<Index> point, const Address &scratch) {
    Address block = code.reinterpret(scratch, getElementTypeOrSelf(result));
    auto locate = [&](const Index &row, const Index &column) {
      return join(join(point.drop_back(2), row),
                  indices.delinearize(column, later));
    };
    auto emitBlock = [&](const Span &rows, const Span &columns) {
      auto hold = [&](const Index &row, const Index &column) {
        return block +
               ((column - columns.begin) * down.block + row - rows.begin);
      };
      code.loop(columns, [&](const Index &column) {
        code.vectorLoop(rows, down.lanes, [&](const Index &row) {
          code.store(elements.get(result, locate(row, column)),
                     hold(row, column));
        });
      });
      Span runs = {indices.divide(rows.begin, side),
                   indices.divideCeil(rows.end, side),
                   indices.divideCeil(height, side)};
      code.loop(runs, [&](const Index &run) {
        code.vectorLoop(columns, across.lanes, [&](const Index &column) {
          Values vectors =
              loadRows(code, hold(run * side, column.getFirstAndStep()->first),
                       down.block, column.getLanes());
          for (int64_t i = 0; i < side; ++i) {
            Index row = run * side + i;
            auto write = [&] {
              elements.store(root, locate(row, column), vectors[i]);
            };
            if (hasWholeRuns)
              write();
            else
              code.when(code.isWithin(row, height), write);
          }
        });
      });
    };
    down.visitBlocks(code, point[outer.size()], [&](const Span &rows) {
      across.visitBlocks(code, point.back(), [&](const Span &columns) {
        emitBlock(rows, columns);
      });
    });
  };
  // The last columns' runs reach beyond the block.
  code.parallel(join(outer, {down.countTasks(code), across.countTasks(code)}),
                (across.block + side) * down.block * bytes / 4, task);
}

} // namespace mlir::lowering
