#include "emit/Reducer.h"

namespace mlir::lowering {

constexpr int64_t kLongestPlainSum = 1024;

bool Reducer::needsMoreBits(Kind kind, Type element, const Index &terms) {
  std::optional<int64_t> count = terms.getConstant();
  return kind == Kind::addf && element.isF32() &&
         (!count || *count > kLongestPlainSum);
}

Reducer::Reducer(Code &code, Kind kind, Type element, int64_t lanes,
                 bool moreBits)
    : code(code), kind(kind), element(element),
      accumulated(moreBits ? code.b.getF64Type() : element), lanes(lanes) {}

Value Reducer::start() {
  ImplicitLocOpBuilder &b = code.b;
  return spread(b, arith::getIdentityValue(kind, accumulated, b, b.getLoc()),
                lanes);
}

Value Reducer::add(Value accumulator, Value term, int64_t termLanes) {
  ImplicitLocOpBuilder &b = code.b;
  term = spread(b, term, termLanes);
  if (accumulated != element)
    term = arith::ExtFOp::create(b, withLanes(accumulated, termLanes), term);
  if (termLanes == 1 && lanes > 1)
    term = vector::InsertOp::create(b, term, start(), 0);
  else if (termLanes < lanes)
    term = vector::InsertStridedSliceOp::create(
        b, term, start(), ArrayRef<int64_t>{0}, ArrayRef<int64_t>{1});
  return arith::getReductionOp(kind, b, b.getLoc(), accumulator, term);
}

Value Reducer::addRow(Value accumulator, const Index &length,
                      function_ref<Value(const Index &)> term) {
  auto step = [&](const Index &i, ValueRange carried) -> Values {
    return {add(carried[0], term(i), i.getLanes())};
  };
  return code.vectorLoop(Span::whole(length), lanes, accumulator, step)[0];
}

Value Reducer::finishLanes(Value accumulator) {
  if (accumulated == element)
    return accumulator;
  return arith::TruncFOp::create(
      code.b, withLanes(element, countLanes(accumulator)), accumulator);
}

Value Reducer::finish(Value accumulator) {
  if (lanes == 1)
    return finishLanes(accumulator);
  Value total =
      vector::getVectorReductionOp(kind, code.b, code.b.getLoc(), accumulator);
  if (isa<FloatType>(element))
    total.getDefiningOp<vector::ReductionOp>().setFastmath(
        arith::FastMathFlags::reassoc);
  return finishLanes(total);
}

Value Reducer::reduceRow(const Index &length,
                         function_ref<Value(const Index &)> term) {
  return finish(addRow(start(), length, term));
}

} // namespace mlir::lowering
