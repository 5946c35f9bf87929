// Sorts or selects each row in a task's scratch. A selection holds a few times
// as many keys as it needs. Once it knows that enough are below some bound, it
// passes over whole vectors that are not.

#include "cpu/Emitters.h"

#include "cpu/KeyList.h"
#include "cpu/LoopShares.h"
#include "emit/LongLoops.h"
#include "support/OrderedBits.h"

namespace mlir::lowering {

namespace {

class Orderer {
public:
  Orderer(Code &code, Elements &elements, OrderOp op, int64_t lanes)
      : code(code), b(code.b), elements(elements), op(op), lanes(lanes),
        keyType(getElementTypeOrSelf(op.getKeys())),
        length(elements.getShape(op.getKeys())[op.getAxis()]),
        first(code.indices.getSize(elements.getScalar(op.getFirst()))),
        count(elements.getShape(op)[op.getAxis()]), held(countHeld()),
        list(code, keyType, held, lanes) {}

  Index countScratch() const { return list.countScratch(); }

  void order(ArrayRef<Index> index, const Address &scratch) {
    row = Indices(index);
    list.open(scratch);
    code.vectorLoop(Span::whole(held), lanes, [&](const Index &i) {
      pollIfLong(code, held);
      list.store({getKey(i), code.fromIndex(i, b.getI32Type())}, i);
    });
    Indices sorted = count == length ? Indices{length, 0} : select();
    Index start = list.sort(sorted[0]) + sorted[1];
    code.vectorLoop(Span::whole(count), lanes, [&](const Index &i) {
      Value position = list.load(start + i).position;
      elements.store(op, at(i),
                     arith::ExtUIOp::create(
                         b, withLanes(b.getI64Type(), i.getLanes()), position));
    });
  }

private:
  Index countHeld() {
    constexpr int64_t kSpareKeys = 256;
    if (count == length)
      return length;
    Index enough =
        code.indices.divideCeil((first + count) * 2 + kSpareKeys, lanes);
    return code.compute<arith::MinUIOp>(enough * lanes, length);
  }

  Indices at(const Index &position) {
    Indices index = row;
    index[op.getAxis()] = position;
    return index;
  }

  Value getKey(const Index &i) {
    return spread(b, elements.get(op.getKeys(), at(i)), i.getLanes());
  }

  Value isBelow(Value keys, Value bound) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::slt, keys,
                                 spread(b, bound, countLanes(keys)));
  }

  /// How many entries are left to sort, and the rank among them of the first
  /// that is wanted.
  Indices select() {
    auto keepAll = [&]() -> Values {
      return {code.indices.emit(length), code.indices.emit(first)};
    };
    auto keepWanted = [&]() -> Values {
      list.select(addRest(), first, count);
      return {code.indices.emit(count), code.indices.emit(0)};
    };
    Values left =
        code.branch(code.isWithin(length, KeyList::kFewKeys + 1),
                    {b.getIndexType(), b.getIndexType()}, keepAll, keepWanted);
    return {code.indices.getSize(left[0]), code.indices.getSize(left[1])};
  }

  /// Adds those of the later keys that may be wanted. Returns the list's end.
  Index addRest() {
    if (held == length)
      return held;
    auto step = [&](const Index &i, ValueRange state) {
      pollIfLong(code, length);
      Value keys = getKey(i), isAnyBelow = isBelow(keys, state[1]);
      if (i.getLanes() > 1)
        isAnyBelow = vector::ReductionOp::create(b, vector::CombiningKind::OR,
                                                 isAnyBelow);
      return code.branch(
          isAnyBelow, state.getTypes(),
          [&] { return add(keys, i, makeRoom(state)); },
          [&]() -> Values { return state; });
    };
    Values state = {code.indices.emit(held), createLargestInteger(b, keyType)};
    state = code.branch(
        code.isWithin(held, length), ValueRange(state).getTypes(),
        [&] {
          return code.vectorLoop({held, length, length}, lanes, state, step);
        },
        [&] { return state; });
    return code.indices.getSize(state[0]);
  }

  /// `state` is the list's end, and the bound that a new key must be below.
  Values makeRoom(ValueRange state) {
    Index end = code.indices.getSize(state[0]);
    return code.branch(
        code.isWithin(end + lanes, held + 1), state.getTypes(),
        [&]() -> Values { return state; },
        [&]() -> Values {
          return {code.indices.emit(first + count),
                  list.select(end, 0, first + count)};
        });
  }

  Values add(Value keys, const Index &i, const Values &state) {
    Index end = code.indices.getSize(state[0]);
    list.store({keys, code.fromIndex(i, b.getI32Type())},
               end + code.indices.getLaneNumber(i.getLanes()));
    auto step = [&](const Index &lane, ValueRange carried) -> Values {
      KeyList::Entry entry = list.load(end + lane);
      return {code.indices.emit(list.keepIf(isBelow(entry.key, state[1]), entry,
                                            code.indices.get(carried[0])))};
    };
    return {code.loop(Span::whole(i.getLanes()), state[0], step)[0], state[1]};
  }

  Code &code;
  ImplicitLocOpBuilder &b;
  Elements &elements;
  OrderOp op;
  int64_t lanes;
  Type keyType;
  /// The keys of a row, the wanted ranks, and the keys that the list holds.
  Index length, first, count, held;
  KeyList list;
  Indices row;
};

} // namespace

void emitOrder(Code &code, Elements &elements, OrderOp op,
               LoopScheduleAttr schedule) {
  Indices rows = elements.getShape(op);
  Index count = std::exchange(rows[op.getAxis()], 1);
  Orderer orderer(code, elements, op, schedule.getReductionLanes());
  shareOut(code, rows, schedule, orderer.countScratch(),
           [&](const Share &share, const Address &scratch) {
             code.when(code.isWithin(0, count), [&] {
               share.visit(
                   [&](ArrayRef<Index> row) { orderer.order(row, scratch); });
             });
           });
}

} // namespace mlir::lowering
