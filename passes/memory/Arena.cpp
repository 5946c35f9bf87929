#include "memory/Arena.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::lowering {

/// A cache line, so that no vector straddles two.
constexpr int64_t kAlignment = 64;

static bool liveTogether(const Temporary &a, const Temporary &b) {
  return a.first <= b.last && b.first <= a.last;
}

/// The temporaries' numbers, from the bottom of the arena to its top. Largest
/// first, each takes the lowest gap in which it fits.
static SmallVector<size_t> stack(ArrayRef<Temporary> temporaries) {
  auto bySize = llvm::to_vector(llvm::seq(temporaries.size()));
  llvm::stable_sort(bySize, [&](size_t a, size_t b) {
    return temporaries[a].likelyBytes > temporaries[b].likelyBytes;
  });
  SmallVector<int64_t> offsets(temporaries.size());
  SmallVector<size_t> placed;
  for (size_t next : bySize) {
    int64_t offset = 0;
    for (size_t other : placed) {
      if (!liveTogether(temporaries[next], temporaries[other]))
        continue;
      if (offset + temporaries[next].likelyBytes <= offsets[other])
        break;
      offset =
          std::max(offset, offsets[other] + temporaries[other].likelyBytes);
    }
    offsets[next] = offset;
    auto isBelow = [&](size_t a, size_t b) { return offsets[a] < offsets[b]; };
    placed.insert(llvm::upper_bound(placed, next, isBelow), next);
  }
  return placed;
}

static Size max(ImplicitLocOpBuilder &b, Size lhs, Size rhs) {
  std::optional<int64_t> left = getConstantIntValue(lhs);
  std::optional<int64_t> right = getConstantIntValue(rhs);
  if (left && right)
    return *left > *right ? lhs : rhs;
  Value value = toValue(b, lhs);
  return b.createOrFold<arith::MaxUIOp>(value, toValue(b, rhs));
}

ArenaPlan planArena(ImplicitLocOpBuilder &b, ArrayRef<Temporary> temporaries) {
  ArenaPlan plan = {Sizes(temporaries.size()), b.getIndexAttr(0)};
  SmallVector<std::pair<size_t, Size>> ends;
  for (size_t next : stack(temporaries)) {
    Size offset = b.getIndexAttr(0);
    for (auto [below, end] : ends)
      if (liveTogether(temporaries[next], temporaries[below]))
        offset = max(b, offset, end);
    Size lines = divideCeil(b, temporaries[next].bytes, kAlignment);
    Size end = add(b, offset, multiply(b, lines, kAlignment));
    ends.emplace_back(next, end);
    plan.offsets[next] = offset;
    plan.bytes = max(b, plan.bytes, end);
  }
  return plan;
}

} // namespace mlir::lowering
