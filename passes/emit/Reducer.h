#ifndef LOWERING_EMIT_REDUCER_H
#define LOWERING_EMIT_REDUCER_H

#include "emit/Code.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::lowering {

/// Combines terms with an associative op, in an accumulator of several lanes.
class Reducer {
public:
  using Kind = arith::AtomicRMWKind;

  /// True if adding up `terms` values of `element` in one accumulator could
  /// lose visibly more than eager's pairwise sum. Such sums are kept in f64.
  static bool needsMoreBits(Kind kind, Type element, const Index &terms);

  Reducer(Code &code, Kind kind, Type element, int64_t lanes,
          bool moreBits = false);

  Value start();

  /// `term` has `termLanes` lanes, or is equal in all of them.
  Value add(Value accumulator, Value term, int64_t termLanes);

  /// Adds `term(i)` for each `i` below `length`.
  Value addRow(Value accumulator, const Index &length,
               function_ref<Value(const Index &)> term);

  /// Each lane's result.
  Value finishLanes(Value accumulator);

  /// The result of all lanes together.
  Value finish(Value accumulator);

  /// `start`, `addRow` and `finish` in one.
  Value reduceRow(const Index &length, function_ref<Value(const Index &)> term);

private:
  Value toAccumulated(Value term);

  Code &code;
  /// Whether floats are compared as integers in their order. On x86 that takes
  /// fewer steps than minding NaN and the signs of zeros.
  bool comparesBits;
  Kind kind;
  Type element, accumulated;
  int64_t lanes;
};

} // namespace mlir::lowering

#endif
