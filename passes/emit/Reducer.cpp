#include "emit/Reducer.h"

#include "emit/LongLoops.h"
#include "support/OrderedBits.h"
#include "support/Target.h"

namespace mlir::lowering {

constexpr int64_t kLongestPlainSum = 1024, kRunSteps = 32;

bool Reducer::needsMoreBits(Kind kind, Type element, const Index &terms) {
  std::optional<int64_t> count = terms.getConstant();
  return kind == Kind::addf && element.isF32() &&
         (!count || *count > kLongestPlainSum);
}

static bool isForX86(Code &code) {
  auto module =
      code.b.getInsertionBlock()->getParentOp()->getParentOfType<ModuleOp>();
  auto target = module->getAttrOfType<TargetAttr>(kTargetAttr);
  return target && hasFeature(target, "sse2");
}

Reducer::Reducer(Code &code, Kind kind, Type element, int64_t lanes,
                 bool moreBits)
    : code(code),
      comparesBits((kind == Kind::maximumf || kind == Kind::minimumf) &&
                   element.isF32() && isForX86(code)),
      kind(kind), element(element),
      accumulated(moreBits ? code.b.getF64Type() : element), lanes(lanes) {
  if (!comparesBits)
    return;
  this->kind = kind == Kind::maximumf ? Kind::maxs : Kind::mins;
  accumulated = code.b.getI32Type();
}

/// What is added to ordered bits, so that the NaNs at the losing end wrap
/// around and win too.
static Value getRotation(ImplicitLocOpBuilder &b, Reducer::Kind kind,
                         Type type) {
  constexpr int64_t kNans = (1 << 23) - 1;
  return createInteger(b, type, kind == Reducer::Kind::maxs ? -kNans : kNans);
}

Value Reducer::start() {
  ImplicitLocOpBuilder &b = code.b;
  return spread(b, arith::getIdentityValue(kind, accumulated, b, b.getLoc()),
                lanes);
}

Value Reducer::toAccumulated(Value term) {
  ImplicitLocOpBuilder &b = code.b;
  Type type = withLanes(accumulated, countLanes(term));
  if (comparesBits)
    return arith::AddIOp::create(
        b, flipNegatives(b, arith::BitcastOp::create(b, type, term)),
        getRotation(b, kind, type));
  return accumulated == element ? term : arith::ExtFOp::create(b, type, term);
}

Value Reducer::add(Value accumulator, Value term, int64_t termLanes) {
  ImplicitLocOpBuilder &b = code.b;
  term = toAccumulated(spread(b, term, termLanes));
  auto combine = [&](Value total) {
    return arith::getReductionOp(kind, b, b.getLoc(), total, term);
  };
  if (termLanes == lanes)
    return combine(accumulator);
  if (termLanes == 1)
    return vector::InsertOp::create(
        b, combine(vector::ExtractOp::create(b, accumulator, 0)), accumulator,
        0);
  SmallVector<int64_t> first = {0}, step = {1};
  Value part = vector::ExtractStridedSliceOp::create(b, accumulator, first,
                                                     termLanes, step);
  return vector::InsertStridedSliceOp::create(b, combine(part), accumulator,
                                              first, step);
}

Value Reducer::addRow(Value accumulator, const Index &length,
                      function_ref<Value(const Index &)> term) {
  auto addSpan = [&](Reducer &reducer, Value total, const Span &span) {
    auto step = [&](const Index &i, ValueRange carried) -> Values {
      return {reducer.add(carried[0], term(i), i.getLanes())};
    };
    return code.vectorLoop(span, lanes, total, step)[0];
  };
  if (accumulated == element || comparesBits)
    return addSpan(*this, accumulator, Span::whole(length));
  // Short runs lose little, so only their sums need more bits.
  Reducer plain(code, kind, element, lanes);
  int64_t run = kRunSteps * lanes;
  auto addRun = [&](const Index &number, ValueRange carried) -> Values {
    pollIfLong(code, length, /*iterationsPerPoll=*/128);
    Span span = code.getChunk(number, run, length);
    return {add(carried[0], addSpan(plain, plain.start(), span), lanes)};
  };
  return code.loop(Span::whole(code.indices.divideCeil(length, run)),
                   accumulator, addRun)[0];
}

Value Reducer::finishLanes(Value accumulator) {
  ImplicitLocOpBuilder &b = code.b;
  Type type = withLanes(element, countLanes(accumulator));
  if (comparesBits)
    return arith::BitcastOp::create(
        b, type,
        flipNegatives(b, arith::SubIOp::create(
                             b, accumulator,
                             getRotation(b, kind, accumulator.getType()))));
  return accumulated == element ? accumulator
                                : arith::TruncFOp::create(b, type, accumulator);
}

Value Reducer::finish(Value accumulator) {
  if (lanes == 1)
    return finishLanes(accumulator);
  Value total =
      vector::getVectorReductionOp(kind, code.b, code.b.getLoc(), accumulator);
  if (isa<FloatType>(accumulated))
    total.getDefiningOp<vector::ReductionOp>().setFastmath(
        arith::FastMathFlags::reassoc);
  return finishLanes(total);
}

Value Reducer::reduceRow(const Index &length,
                         function_ref<Value(const Index &)> term) {
  auto inAllLanes = [&]() -> Values {
    return {finish(addRow(start(), length, term))};
  };
  int64_t fewer = countTailLanes(lanes);
  if (length.getConstant() || fewer == 1)
    return inAllLanes()[0];
  // Combining many lanes would take longer than a short row itself.
  auto inFewLanes = [&]() -> Values {
    Kind original = !comparesBits        ? kind
                    : kind == Kind::maxs ? Kind::maximumf
                                         : Kind::minimumf;
    return {Reducer(code, original, element, fewer).reduceRow(length, term)};
  };
  return code.branch(code.isWithin(2 * lanes, length), element, inAllLanes,
                     inFewLanes)[0];
}

} // namespace mlir::lowering
