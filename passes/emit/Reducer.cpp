#include "emit/Reducer.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::lowering {

constexpr int64_t kLongestPlainSum = 1024;

std::optional<Reducer::Kind> Reducer::classify(Operation *op) {
  return llvm::TypeSwitch<Operation *, std::optional<Kind>>(op)
      .Case([](arith::AddFOp) { return Kind::addf; })
      .Case([](arith::MulFOp) { return Kind::mulf; })
      .Case([](arith::MaximumFOp) { return Kind::maximumf; })
      .Case([](arith::MinimumFOp) { return Kind::minimumf; })
      .Case([](arith::AddIOp) { return Kind::addi; })
      .Case([](arith::MulIOp) { return Kind::muli; })
      .Case([](arith::MaxSIOp) { return Kind::maxs; })
      .Case([](arith::MinSIOp) { return Kind::mins; })
      .Case([](arith::MaxUIOp) { return Kind::maxu; })
      .Case([](arith::MinUIOp) { return Kind::minu; })
      .Case([](arith::AndIOp) { return Kind::andi; })
      .Case([](arith::OrIOp) { return Kind::ori; })
      .Default([](Operation *) { return std::nullopt; });
}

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
