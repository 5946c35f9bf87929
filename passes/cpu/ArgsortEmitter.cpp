// A bottom-up merge sort of positions. It is stable, and its accesses stay in
// bounds even if the comparison is no order at all.

#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"
#include "emit/LongLoops.h"
#include "emit/Sorting.h"

namespace mlir::lowering {

namespace {

/// One row. Its passes go back and forth between the two halves of `scratch`.
struct Sorter : Sorting {
  ArrayRef<Index> row;
  Address scratch;

  void sort() {
    code.loop(Span::whole(length), [&](const Index &i) {
      store(code.indices.emit(i), scratch + i);
    });
    Index passes = countPasses();
    code.loop(Span::whole(passes), [&](const Index &pass) { mergeRuns(pass); });
    Address sorted = getSource(passes);
    code.loop(Span::whole(length), [&](const Index &i) {
      elements.store(
          op, at(row, i),
          arith::IndexCastOp::create(b, b.getI64Type(), load(sorted + i)));
    });
  }

  Address getSource(const Index &pass) {
    return scratch + code.compute<arith::AndIOp>(pass, 1) * length;
  }

  void mergeRuns(const Index &pass) {
    Index width = code.compute<arith::ShLIOp>(1, pass);
    Index pairs =
        code.compute<arith::ShRUIOp>(length + width * 2 - 1, pass + 1);
    Address from = getSource(pass), to = getSource(pass + 1);
    code.loop(Span::whole(pairs), [&](const Index &pair) {
      Index begin = pair * width * 2;
      merge(from, to, begin, code.indices.min(begin + width, length),
            code.indices.min(begin + width * 2, length));
    });
  }

  void merge(const Address &from, const Address &to, const Index &begin,
             const Index &middle, const Index &end) {
    auto step = [&](const Index &next, ValueRange carried) -> Values {
      pollIfLong(code, length);
      Index left = code.indices.get(carried[0]), right = middle + next - left;
      auto [position, takesRight] =
          takeNext(row, left, middle, right, end,
                   [&](const Index &i) { return load(from + i); });
      store(position, to + next);
      return {arith::SelectOp::create(b, takesRight, carried[0],
                                      code.indices.emit(left + 1))};
    };
    code.loop({begin, end, length}, code.indices.emit(begin), step);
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
           [&](const Share &share, const Address &scratch) {
             share.visit([&](ArrayRef<Index> row) {
               Sorter{{code, elements, op}, row, scratch}.sort();
             });
           });
}

} // namespace mlir::lowering
