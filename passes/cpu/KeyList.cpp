#include "cpu/KeyList.h"

#include "emit/LongLoops.h"
#include "emit/Reducer.h"
#include "support/OrderedBits.h"

namespace mlir::lowering {

using Predicate = arith::CmpIPredicate;

constexpr int64_t kDigitBits = 8, kDigits = 1 << kDigitBits;

static Value compare(ImplicitLocOpBuilder &b, Predicate predicate, Value lhs,
                     Value rhs) {
  return arith::CmpIOp::create(b, predicate, lhs,
                               spread(b, rhs, countLanes(lhs)));
}

static Value addIf(ImplicitLocOpBuilder &b, Value count, Value condition) {
  return arith::AddIOp::create(
      b, count, arith::ExtUIOp::create(b, count.getType(), condition));
}

KeyList::KeyList(Code &code, Type key, const Index &capacity, int64_t lanes)
    : code(code), b(code.b), keyType(key), lanes(lanes),
      room((code.indices.divideCeil(capacity, lanes) + 1) * lanes) {}

Index KeyList::countScratch() const {
  return room * 2 * (keyType.getIntOrFloatBitWidth() / 32 + 1) + kDigits;
}

void KeyList::open(const Address &scratch) {
  keys = code.reinterpret(scratch, keyType);
  tallies =
      code.reinterpret(scratch + (countScratch() - kDigits), b.getI32Type());
  positions = tallies + room * -2;
}

KeyList::Entry KeyList::load(const Index &i) {
  return {code.load(keys + i), code.load(positions + i)};
}

void KeyList::store(const Entry &entry, const Index &i) {
  code.store(entry.key, keys + i);
  code.store(entry.position, positions + i);
}

Index KeyList::keepIf(Value isKept, const Entry &entry, const Index &end) {
  store(entry, end);
  return end + code.toIndex(isKept);
}

/// The last vector is filled up with keys that are below no other.
Values KeyList::loopOverVectors(const Index &count, ValueRange carried,
                                Code::Step step) {
  Index lane = code.indices.getLaneNumber(lanes);
  return code.loop(Span::whole(code.indices.divideCeil(count, lanes)), carried,
                   [&](const Index &number, ValueRange carried) {
                     return step(number * lanes + lane, carried);
                   });
}

KeyList::Extent KeyList::measure(const Index &count) {
  auto reduce = [&](Reducer::Kind kind) {
    return Reducer(code, kind, keyType, lanes)
        .reduceRow(count, [&](const Index &i) { return code.load(keys + i); });
  };
  Value least = reduce(Reducer::Kind::mins);
  Value spread = arith::SubIOp::create(b, reduce(Reducer::Kind::maxs), least);
  return {least, spread, code.countBits(spread)};
}

/// Bisects: that key is the largest number with at most `rank` keys below it.
KeyList::Ranked KeyList::findKey(const Index &count, const Extent &extent,
                                 const Index &rank) {
  auto countBelow = [&](Value limit) {
    Reducer sum(code, Reducer::Kind::addi, keyType, lanes);
    auto step = [&](const Index &i, ValueRange sofar) -> Values {
      Value isBelow = compare(b, Predicate::slt, code.load(keys + i), limit);
      return {addIf(b, sofar[0], isBelow)};
    };
    return sum.finish(loopOverVectors(count, sum.start(), step)[0]);
  };
  auto tryBit = [&](const Index &done, ValueRange found) -> Values {
    pollIfLong(code, count, /*iterationsPerPoll=*/8);
    Value bit = code.fromIndex(
        code.compute<arith::ShLIOp>(1, extent.bits - 1 - done), keyType);
    Value offset = arith::OrIOp::create(b, found[0], bit);
    Value below = countBelow(arith::AddIOp::create(b, extent.least, offset));
    Value fits = arith::AndIOp::create(
        b, compare(b, Predicate::ule, offset, extent.spread),
        compare(b, Predicate::ule, below, code.fromIndex(rank, keyType)));
    return {arith::SelectOp::create(b, fits, offset, found[0]),
            arith::SelectOp::create(b, fits, below, found[1])};
  };
  Values found = code.loop(Span::whole(extent.bits),
                           Values(2, createInteger(b, keyType, 0)), tryBit);
  return {arith::AddIOp::create(b, extent.least, found[0]), found[1]};
}

Value KeyList::select(const Index &count, const Index &first,
                      const Index &kept) {
  Extent extent = measure(count);
  code.store(createLargestInteger(b, keyType),
             keys + (count + code.indices.getLaneNumber(lanes)));
  Ranked high = findKey(count, extent, first + kept - 1);
  Ranked low = kept == 1 || first == 0 ? high : findKey(count, extent, first);
  // It carries the ranks that the next keys equal to those two have.
  auto step = [&](const Index &i, ValueRange carried) -> Values {
    pollIfLong(code, count);
    Entry entry = load(i);
    Value isLow = compare(b, Predicate::eq, entry.key, low.key);
    Value isHigh = compare(b, Predicate::eq, entry.key, high.key);
    auto passes = [&](Predicate predicate, Value isTied, Value key, Value rank,
                      const Index &bound) -> Value {
      return arith::SelectOp::create(
          b, isTied,
          compare(b, predicate, rank, code.fromIndex(bound, keyType)),
          compare(b, predicate, entry.key, key));
    };
    Value isKept =
        passes(Predicate::slt, isHigh, high.key, carried[2], first + kept);
    if (first != 0)
      isKept = arith::AndIOp::create(
          b, isKept, passes(Predicate::sge, isLow, low.key, carried[1], first));
    Index end = keepIf(isKept, entry, code.indices.get(carried[0]));
    return {code.indices.emit(end), addIf(b, carried[1], isLow),
            addIf(b, carried[2], isHigh)};
  };
  code.loop(Span::whole(count), {code.indices.emit(0), low.start, high.start},
            step);
  return high.key;
}

/// Each key's rank is the number of those that come before it.
void KeyList::sortByCounting(const Index &count) {
  code.store(createLargestInteger(b, keyType),
             keys + (count + code.indices.getLaneNumber(lanes)));
  Value zeros = createInteger(b, withLanes(keyType, lanes), 0);
  loopOverVectors(count, {}, [&](const Index &i, ValueRange) {
    Index begin = i - code.indices.getLaneNumber(lanes);
    Index end = code.indices.min(begin + lanes, count);
    Value own = code.load(keys + i), ranks = zeros;
    auto countIn = [&](const Span &span,
                       function_ref<Value(const Index &, Value)> precedes) {
      ranks = code.loop(span, ranks, [&](const Index &j, ValueRange sofar) {
        return Values{addIf(b, sofar[0], precedes(j, code.load(keys + j)))};
      })[0];
    };
    auto earlier = [&](const Index &, Value key) {
      return compare(b, Predicate::sge, own, key);
    };
    auto later = [&](const Index &, Value key) {
      return compare(b, Predicate::sgt, own, key);
    };
    countIn({0, begin, count}, earlier);
    countIn({begin, end, count}, [&](const Index &j, Value key) -> Value {
      Value isEarlier =
          compare(b, Predicate::sgt, code.fromIndex(i - begin, keyType),
                  code.fromIndex(j - begin, keyType));
      return arith::SelectOp::create(b, isEarlier, earlier(j, key),
                                     later(j, key));
    });
    countIn({end, count, count}, later);
    code.store(b.createOrFold<arith::IndexCastUIOp>(
                   withLanes(b.getI32Type(), lanes),
                   arith::IndexCastUIOp::create(
                       b, withLanes(b.getIndexType(), lanes), ranks)),
               tallies + (i - begin));
    code.loop({begin, end, count}, [&](const Index &j) {
      store(load(j), room + code.toIndex(code.load(tallies + (j - begin))));
    });
    return Values();
  });
}

void KeyList::sortByDigit(const Index &count, Value least, const Index &pass) {
  Index from = code.compute<arith::AndIOp>(pass, 1) * room, to = room - from;
  Value shift = code.fromIndex(pass * kDigitBits, keyType);
  Value zero = createInteger(b, b.getI32Type(), 0);
  // Returns what the tally of the key's digit was.
  auto tally = [&](Value key) {
    pollIfLong(code, count);
    Value digit = arith::TruncIOp::create(
        b, b.getIntegerType(kDigitBits),
        arith::ShRUIOp::create(b, arith::SubIOp::create(b, key, least), shift));
    Address place = tallies + code.toIndex(digit);
    Value before = code.load(place);
    code.store(
        arith::AddIOp::create(b, before, createInteger(b, b.getI32Type(), 1)),
        place);
    return before;
  };
  code.vectorLoop(Span::whole(kDigits), lanes,
                  [&](const Index &i) { code.store(zero, tallies + i); });
  code.loop(Span::whole(count),
            [&](const Index &i) { tally(code.load(keys + (from + i))); });
  code.loop(Span::whole(kDigits), zero,
            [&](const Index &digit, ValueRange start) -> Values {
              Value own = code.load(tallies + digit);
              code.store(start[0], tallies + digit);
              return {arith::AddIOp::create(b, start[0], own)};
            });
  code.loop(Span::whole(count), [&](const Index &i) {
    Entry entry = load(from + i);
    store(entry, to + code.toIndex(tally(entry.key)));
  });
}

Index KeyList::sort(const Index &count) {
  if (count == 1)
    return 0;
  auto byCounting = [&]() -> Values {
    sortByCounting(count);
    return {code.indices.emit(room)};
  };
  auto byDigits = [&]() -> Values {
    Extent extent = measure(count);
    Index passes = code.indices.divideCeil(extent.bits, kDigitBits);
    code.loop(Span::whole(passes), [&](const Index &pass) {
      sortByDigit(count, extent.least, pass);
    });
    return {code.indices.emit(code.compute<arith::AndIOp>(passes, 1) * room)};
  };
  return code.indices.get(code.branch(code.isWithin(count, kFewKeys + 1),
                                      b.getIndexType(), byCounting,
                                      byDigits)[0]);
}

} // namespace mlir::lowering
