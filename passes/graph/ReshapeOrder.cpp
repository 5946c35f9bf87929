#include "graph/ReshapeOrder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <set>

namespace mlir::lowering {

namespace {
/// A product of sizes, as a number times unknown factors.
struct Product {
  int64_t number = 1;
  std::multiset<const void *> unknown;

  void multiply(Size size) {
    if (std::optional<int64_t> constant = getConstantIntValue(size)) {
      number *= *constant;
    } else if (auto op = cast<Value>(size).getDefiningOp<arith::MulIOp>()) {
      multiply(op.getLhs());
      multiply(op.getRhs());
    } else {
      unknown.insert(size.getOpaqueValue());
    }
  }

  bool divides(const Product &other) const {
    return number > 0 && other.number % number == 0 &&
           llvm::includes(other.unknown, unknown);
  }
};
} // namespace

std::optional<SmallVector<int64_t>>
findOrderAfterReshape(ArrayRef<Size> from, ArrayRef<int64_t> order,
                      ArrayRef<Size> to) {
  // A cast learns or forgets one size, which the others then decide.
  auto differs = [&](size_t dim) {
    return !isEqualConstantIntOrValue(from[dim], to[dim]);
  };
  if (from.size() == to.size() &&
      llvm::count_if(llvm::seq(to.size()), differs) == 1)
    return SmallVector<int64_t>(order);

  // Dimensions of size 1 can lie anywhere, so they take no part.
  auto stored = llvm::filter_to_vector(
      order, [&](int64_t dim) { return !isOneInteger(from[dim]); });
  auto sources = stored;
  llvm::sort(sources);

  // Runs of dimensions with equal products correspond. Each dimension of the
  // result goes where the start of its run is stored.
  SmallVector<int64_t> place(to.size());
  const int64_t *source = sources.begin();
  Product read, written;
  int64_t start = -1, next = 0;
  for (auto [dim, size] : llvm::enumerate(to)) {
    bool startsRun = written.divides(read) && read.divides(written);
    written.multiply(size);
    for (; !written.divides(read); ++source, ++next, startsRun = false) {
      if (source == sources.end())
        return std::nullopt;
      int64_t position = llvm::find(stored, *source) - stored.begin();
      if (startsRun)
        start = next = position;
      if (position != next)
        return std::nullopt;
      read.multiply(from[*source]);
    }
    place[dim] = start;
  }
  if (source != sources.end() || !read.divides(written))
    return std::nullopt;

  auto result = llvm::to_vector(llvm::seq<int64_t>(to.size()));
  llvm::stable_sort(result,
                    [&](int64_t a, int64_t b) { return place[a] < place[b]; });
  return result;
}

} // namespace mlir::lowering
