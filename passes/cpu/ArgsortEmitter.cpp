// A bottom-up merge sort of positions. It is stable, and its accesses stay in
// bounds even if the comparison is no order at all.

#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::lowering {

namespace {

/// One row. Its passes go back and forth between the two halves of `scratch`.
struct Sorter {
  Code &code;
  Elements &elements;
  ArgsortOp op;
  ArrayRef<Index> row;
  Index length;
  Address scratch;
  ImplicitLocOpBuilder &b = code.b;

  void sort() {
    code.loop(Span::whole(length), [&](const Index &i) {
      store(code.indices.emit(i), scratch + i);
    });
    Index passes = countPasses();
    code.loop(Span::whole(passes), [&](const Index &pass) { mergeRuns(pass); });
    Address sorted = getSource(passes);
    code.loop(Span::whole(length), [&](const Index &i) {
      elements.store(
          op, at(i),
          arith::IndexCastOp::create(b, b.getI64Type(), load(sorted + i)));
    });
  }

  template <typename Op> Index compute(const Index &lhs, const Index &rhs) {
    Value left = code.indices.emit(lhs);
    return code.indices.getSize(
        b.createOrFold<Op>(left, code.indices.emit(rhs)));
  }

  Index countPasses() {
    Value last = arith::IndexCastOp::create(
        b, b.getI64Type(),
        code.indices.emit(compute<arith::MaxSIOp>(length - 1, 0)));
    Value zeros = math::CountLeadingZerosOp::create(b, last);
    return compute<arith::SubIOp>(
        64, code.indices.get(
                arith::IndexCastOp::create(b, b.getIndexType(), zeros)));
  }

  Address getSource(const Index &pass) {
    return scratch + compute<arith::AndIOp>(pass, 1) * length;
  }

  void mergeRuns(const Index &pass) {
    Index width = compute<arith::ShLIOp>(1, pass);
    Index pairs = compute<arith::ShRUIOp>(length + width * 2 - 1, pass + 1);
    Address from = getSource(pass), to = getSource(pass + 1);
    code.loop(Span::whole(pairs), [&](const Index &pair) {
      Index begin = pair * width * 2;
      merge(from, to, begin, code.indices.min(begin + width, length),
            code.indices.min(begin + width * 2, length));
    });
  }

  /// Selects and never branches, since a comparison cannot be predicted.
  void merge(const Address &from, const Address &to, const Index &begin,
             const Index &middle, const Index &end) {
    auto step = [&](const Index &next, ValueRange carried) -> Values {
      Index left = code.indices.get(carried[0]), right = middle + next - left;
      Value first = load(from + code.indices.min(left, end - 1));
      Value second = load(from + code.indices.min(right, end - 1));
      Value overtakes = code.isWithin(right, end, precedes(second, first));
      Value takesRight =
          arith::OrIOp::create(b, overtakes, code.isWithin(middle - left, 1));
      store(arith::SelectOp::create(b, takesRight, second, first), to + next);
      return {arith::SelectOp::create(b, takesRight, carried[0],
                                      code.indices.emit(left + 1))};
    };
    code.loop({begin, end, length}, code.indices.emit(begin), step);
  }

  Value precedes(Value first, Value second) {
    Values pairs;
    for (Value key : op.getKeys())
      for (Value position : {first, second})
        pairs.push_back(elements.get(key, at(code.indices.get(position))));
    return elements.apply(op.getBody(), pairs);
  }

  Indices at(const Index &position) {
    Indices index(row);
    index[op.getAxis()] = position;
    return index;
  }

  // Scratch holds floats, and StableHLO's sizes fit in as many bits.
  Value load(const Address &from) {
    Value bits = arith::BitcastOp::create(b, b.getI32Type(), code.load(from));
    return arith::IndexCastUIOp::create(b, b.getIndexType(), bits);
  }

  void store(Value position, const Address &to) {
    Value bits = arith::IndexCastUIOp::create(b, b.getI32Type(), position);
    code.store(arith::BitcastOp::create(b, b.getF32Type(), bits), to);
  }
};

} // namespace

void emitArgsort(Code &code, Elements &elements, ArgsortOp op,
                 LoopScheduleAttr schedule) {
  Indices rows = elements.getShape(op);
  Index length = std::exchange(rows[op.getAxis()], 1);
  shareOut(code, rows, schedule, length * 2,
           [&](VisitShare visitShare, const Address &scratch) {
             visitShare([&](ArrayRef<Index> row) {
               Sorter{code, elements, op, row, length, scratch}.sort();
             });
           });
}

} // namespace mlir::lowering
