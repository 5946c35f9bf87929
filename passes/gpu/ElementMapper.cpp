// Kernels that only move and map elements. Their loads and stores are
// coalesced.

#include "gpu/Mappers.h"

#include "gpu/ThreadBlock.h"

namespace mlir::lowering {

void mapElements(Code &code, Elements &elements, Operation *root,
                 ThreadScheduleAttr schedule) {
  ThreadBlock::launchOver(
      code, elements.getShape(root->getResult(0)), schedule.getThreads(),
      schedule.getLanes(),
      [&](ArrayRef<Index> index) { elements.store(root, index); });
}

/// Each input has blocks of its own, which compute it into its place.
void mapConcat(Code &code, Elements &elements, ConcatOp op,
               ThreadScheduleAttr schedule) {
  // A launch has room for only so many arguments.
  constexpr size_t kInputsPerLaunch = 32;
  auto countBlocks = [&](Value input) {
    return code.indices.divideCeil(product(elements.getShape(input)),
                                   schedule.getThreads() * schedule.getLanes());
  };
  auto inputs = elements.placePieces(op);
  llvm::erase_if(
      inputs, [&](const auto &piece) { return countBlocks(piece.first) == 0; });

  auto copy = [&](ThreadBlock &block, const Index &number, Value input,
                  ArrayRef<Index> start) {
    block.visitShare(number, elements.getShape(input), schedule.getLanes(),
                     [&](ArrayRef<Index> index) {
                       elements.store(op, shift(index, start),
                                      elements.get(input, index));
                     });
  };
  for (size_t done = 0; done < inputs.size(); done += kInputsPerLaunch) {
    auto group = ArrayRef(inputs).drop_front(done).take_front(kInputsPerLaunch);
    Index blocks;
    for (const auto &member : group)
      blocks = blocks + countBlocks(member.first);
    auto inBlock = [&](ThreadBlock &block, ArrayRef<Index> point) {
      Index number = point[0];
      for (const auto &member : group) {
        Index own = countBlocks(member.first);
        Guard(code).within(number, own).run([&] {
          copy(block, code.indices.pin(number, own), member.first,
               member.second);
        });
        number = number - own;
      }
    };
    ThreadBlock::launch(code, blocks, schedule.getThreads(), inBlock);
  }
}

/// A warp reads a column of the square, and writes a row.
void mapSquares(Code &code, Elements &elements, Operation *root,
                SquareScheduleAttr schedule) {
  constexpr int64_t kSide = kWarpSize, kWarps = 8;
  // An odd stride puts a column in as many banks as a row.
  constexpr int64_t kStride = kSide + 1;
  Value result = root->getResult(0);
  Indices shape = elements.getShape(result);
  ArrayRef<Index> outer = ArrayRef(shape).take_front(schedule.getAlong());
  ArrayRef<Index> later = ArrayRef(shape).drop_front(outer.size() + 1);
  Index height = shape[outer.size()], width = product(later);

  auto inBlock = [&](ThreadBlock &block, ArrayRef<Index> point) {
    Address square = block.allocate(code.b.getF32Type(), kSide * kStride);
    auto visit =
        [&](const Index &down, const Index &across,
            function_ref<void(ArrayRef<Index>, const Address &)> move) {
          Index row = point[outer.size()] * kSide + down;
          Index column = point.back() * kSide + across;
          Guard(code).within(row, height).within(column, width).run([&] {
            move(join(join(point.drop_back(2), row),
                      code.indices.delinearize(column, later)),
                 square + (down * kStride + across));
          });
        };
    Indices place = splitNumber(code, block.thread, {kWarps, kWarpSize});
    for (int64_t line = 0; line < kSide; line += kWarps)
      visit(place[1], place[0] + line,
            [&](ArrayRef<Index> index, const Address &shared) {
              code.store(elements.get(result, index), shared);
            });
    block.barrier();
    for (int64_t line = 0; line < kSide; line += kWarps)
      visit(place[0] + line, place[1],
            [&](ArrayRef<Index> index, const Address &shared) {
              elements.store(root, index, code.load(shared));
            });
  };
  ThreadBlock::launch(code,
                      join(outer, {code.indices.divideCeil(height, kSide),
                                   code.indices.divideCeil(width, kSide)}),
                      kWarps * kWarpSize, inBlock);
}

} // namespace mlir::lowering
