#include "emit/Sorting.h"

namespace mlir::lowering {

Index Sorting::countPasses() {
  return code.countBits(code.fromIndex(
      code.compute<arith::MaxSIOp>(length - 1, 0), b.getI64Type()));
}

Indices Sorting::at(ArrayRef<Index> row, const Index &position) {
  Indices index(row);
  index[op.getAxis()] = position;
  return index;
}

Value Sorting::precedes(ArrayRef<Index> row, Value first, Value second) {
  Values pairs;
  for (Value key : op.getKeys())
    for (Value position : {first, second})
      pairs.push_back(elements.get(key, at(row, code.indices.get(position))));
  return elements.apply(op.getBody(), pairs);
}

Sorting::Next Sorting::takeNext(ArrayRef<Index> row, const Index &left,
                                const Index &middle, const Index &right,
                                const Index &end,
                                function_ref<Value(const Index &)> load) {
  Value first = load(code.indices.min(left, end - 1));
  Value second = load(code.indices.min(right, end - 1));
  Value overtakes = code.isWithin(right, end, precedes(row, second, first));
  Value takesRight =
      arith::OrIOp::create(b, overtakes, code.isWithin(middle - left, 1));
  return {arith::SelectOp::create(b, takesRight, second, first), takesRight};
}

} // namespace mlir::lowering
