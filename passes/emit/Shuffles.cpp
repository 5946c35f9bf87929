#include "emit/Shuffles.h"

#include "emit/Buffers.h"

namespace mlir::lowering {

int64_t getRunLength(Type type) {
  constexpr int64_t kRunBytes = 16;
  return kRunBytes / getElementBytes(type);
}

Value pickLanes(ImplicitLocOpBuilder &b, Value first, Value second,
                int64_t lanes, function_ref<int64_t(int64_t)> pick) {
  return vector::ShuffleOp::create(b, first, second,
                                   llvm::map_to_vector(llvm::seq(lanes), pick));
}

Value concatenate(ImplicitLocOpBuilder &b, ValueRange vectors) {
  size_t half = vectors.size() / 2;
  if (half == 0)
    return vectors.front();
  Value first = concatenate(b, vectors.take_front(half));
  return pickLanes(b, first, concatenate(b, vectors.drop_front(half)),
                   2 * countLanes(first), [](int64_t i) { return i; });
}

Value interleave(ImplicitLocOpBuilder &b, Value first, Value second,
                 int64_t half) {
  int64_t lanes = countLanes(first);
  int64_t run = getRunLength(first.getType());
  return pickLanes(b, first, second, lanes, [&](int64_t i) {
    return i - i % run + half * run / 2 + i % run / 2 + i % 2 * lanes;
  });
}

Values loadColumns(Code &code, const Address &corner, int64_t pitch,
                   int64_t lanes) {
  int64_t side = getRunLength(corner.buffer.getType());
  Values vectors;
  for (int64_t first = 0; first < side; ++first) {
    Values runs;
    for (int64_t row = first; row < lanes; row += side)
      runs.push_back(
          code.load(corner + (row * pitch + code.indices.getLaneNumber(side))));
    vectors.push_back(concatenate(code.b, runs));
  }
  // Interleaving the first half of a square's rows with the second rotates the
  // bits of each element's position by one. Enough swap its row and column.
  for (int64_t rotated = 1; rotated < side; rotated *= 2)
    vectors = llvm::map_to_vector(llvm::seq(side), [&](int64_t i) {
      return interleave(code.b, vectors[i / 2], vectors[(i + side) / 2], i % 2);
    });
  return vectors;
}

} // namespace mlir::lowering
