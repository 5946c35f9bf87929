// Each thread reduces every so many terms, and its group combines those parts.

#include "gpu/Mappers.h"

#include "emit/Reducer.h"
#include "gpu/ThreadGroup.h"
#include "support/Reductions.h"

namespace mlir::lowering {

namespace {

class Reduction {
public:
  Reduction(Code &code, Elements &elements, linalg::GenericOp op,
            ThreadScheduleAttr schedule)
      : code(code), b(code.b), elements(elements), op(op), schedule(schedule),
        shape(elements.getShape(op.getResult(0))),
        ranges(elements.getReducedRanges(op)), term(matchTerm(op)),
        types(ValueRange(op.getRegionOutputArgs()).getTypes()) {}

  void emit() {
    int64_t splits = schedule.getSplits();
    if (splits > 1)
      scratch = createScratch(code, b.getI32Type(),
                              product(shape) * splits * countWords(types));
    launchGroups(
        code, shape, schedule,
        [&](ThreadBlock &block, ThreadGroup &group, ArrayRef<Index> index,
            const Index &split, const Guard &isReal) {
          Values parts = group.reduce(
              reduceShare(block, index, split * group.size + group.member),
              [&](ValueRange x, ValueRange y) { return combine(x, y); });
          isReal.within(group.member, 1).run([&] {
            if (splits == 1)
              return finish(index, parts);
            for (auto [i, word] : llvm::enumerate(toWords(b, parts)))
              code.store(word, locate(index, split, int64_t(i)));
          });
        });
    if (splits > 1)
      ThreadBlock::launchOver(
          code, shape, kWarpSize, 1,
          [&](ArrayRef<Index> index) { combineSplits(index); });
  }

private:
  Values getInits(ArrayRef<Index> index) {
    return llvm::map_to_vector(
        op.getOutputs(), [&](Value init) { return elements.get(init, index); });
  }

  Values reduceShare(ThreadBlock &block, ArrayRef<Index> index,
                     const Index &first) {
    int64_t stride = schedule.getTeam() * schedule.getSplits();
    Index terms = product(ranges);
    auto loopsAt = [&](const Index &i) {
      return join(index, code.indices.delinearize(i, ranges));
    };
    // StableHLO lets a reduction take in its initial values any number of
    // times.
    if (!term)
      return block.strideLoop(first, terms, stride, getInits(index),
                              [&](const Index &i, ValueRange sofar) {
                                return elements.evaluateAt(
                                    op, op.getBody()->back().getOperands(),
                                    loopsAt(i), sofar);
                              });
    Reducer reducer(
        code, term->second, types[0], 1,
        Reducer::needsMoreBits(term->second, types[0],
                               code.indices.divideCeil(terms, stride)));
    auto step = [&](const Index &i, ValueRange sofar) -> Values {
      return {reducer.add(
          sofar[0], elements.evaluateAt(op, term->first, loopsAt(i))[0], 1)};
    };
    return {reducer.finish(
        block.strideLoop(first, terms, stride, reducer.start(), step)[0])};
  }

  Values combine(ValueRange x, ValueRange y) {
    if (term)
      return {arith::getReductionOp(term->second, b, b.getLoc(), x[0], y[0])};
    Values operands = y;
    llvm::append_range(operands, x);
    return elements.applyAll(op.getRegion(), operands);
  }

  Address locate(ArrayRef<Index> index, const Index &split, int64_t word) {
    return scratch + ((split * countWords(types) + word) * product(shape) +
                      linearize(index, shape));
  }

  void combineSplits(ArrayRef<Index> index) {
    auto load = [&](const Index &split) {
      Values words;
      for (int64_t word = 0; word < countWords(types); ++word)
        words.push_back(code.load(locate(index, split, word)));
      return fromWords(b, words, types);
    };
    int64_t splits = schedule.getSplits();
    finish(index, code.loop({1, splits, splits}, load(0),
                            [&](const Index &split, ValueRange sofar) {
                              return combine(sofar, load(split));
                            }));
  }

  void finish(ArrayRef<Index> index, const Values &totals) {
    elements.remember(op, index,
                      term ? combine(getInits(index), totals) : totals);
    elements.store(op, index);
  }

  Code &code;
  ImplicitLocOpBuilder &b;
  Elements &elements;
  linalg::GenericOp op;
  ThreadScheduleAttr schedule;
  Indices shape, ranges;
  std::optional<std::pair<Value, Reducer::Kind>> term;
  SmallVector<Type> types;
  Address scratch;
};

} // namespace

void mapReduction(Code &code, Elements &elements, linalg::GenericOp op,
                  ThreadScheduleAttr schedule) {
  Reduction(code, elements, op, schedule).emit();
}

} // namespace mlir::lowering
