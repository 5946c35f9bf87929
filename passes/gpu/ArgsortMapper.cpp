// A bottom-up merge sort of positions, with a launch for each pass. A thread
// finds by bisection what belongs at its own place in a merged run. So the sort
// is stable, and writes valid positions even if the comparison is no order.

#include "gpu/Mappers.h"

#include "emit/Sorting.h"
#include "gpu/ThreadBlock.h"

namespace mlir::lowering {

namespace {

/// Its passes go back and forth between the two halves of `scratch`.
class MergeSort : Sorting {
public:
  MergeSort(Code &code, Elements &elements, ArgsortOp op, int64_t threads)
      : Sorting(code, elements, op), threads(threads),
        shape(elements.getShape(op)),
        scratch(createScratch(code, b.getI32Type(), product(shape) * 2)) {}

  void emit() {
    launch(
        [&](ArrayRef<Index> index) { store(index[op.getAxis()], 0, index); });
    Index passes = countPasses();
    code.loop(Span::whole(passes), [&](const Index &pass) {
      launch([&](ArrayRef<Index> index) {
        store(merge(pass, index), pass + 1, index);
      });
    });
    launch([&](ArrayRef<Index> index) {
      Value position = code.load(locate(passes, index));
      elements.store(op, index,
                     arith::ExtUIOp::create(b, b.getI64Type(), position));
    });
  }

private:
  void launch(function_ref<void(ArrayRef<Index>)> visit) {
    ThreadBlock::launchOver(code, shape, threads, 1, visit);
  }

  Address locate(const Index &pass, ArrayRef<Index> index) {
    return scratch + (code.compute<arith::AndIOp>(pass, 1) * product(shape) +
                      linearize(index, shape));
  }

  void store(const Index &position, const Index &pass, ArrayRef<Index> index) {
    code.store(arith::IndexCastOp::create(b, b.getI32Type(),
                                          code.indices.emit(position)),
               locate(pass, index));
  }

  /// The position that `pass` puts at `index`.
  Index merge(const Index &pass, ArrayRef<Index> index) {
    auto load = [&](const Index &place) -> Value {
      return arith::IndexCastOp::create(
          b, b.getIndexType(), code.load(locate(pass, at(index, place))));
    };
    Index place = index[op.getAxis()],
          width = code.compute<arith::ShLIOp>(1, pass);
    Index begin = code.compute<arith::AndIOp>(place, width * -2);
    Index middle = code.indices.min(begin + width, length);
    Index end = code.indices.min(begin + width * 2, length);
    // Before `place` come the left run up to `left`, and the right one up to
    // this.
    auto getRight = [&](const Index &left) { return middle + place - left; };

    auto bisect = [&](const Index &, ValueRange bounds) {
      Index low = code.indices.get(bounds[0]),
            high = code.indices.get(bounds[1]);
      return Guard(code).within(low, high).choose(
          [&]() -> Values {
            Index left = code.compute<arith::ShRUIOp>(low + high, 1);
            Value isTooFar =
                precedes(index, load(getRight(left) - 1), load(left));
            return {arith::SelectOp::create(b, isTooFar, bounds[0],
                                            code.indices.emit(left + 1)),
                    arith::SelectOp::create(
                        b, isTooFar, code.indices.emit(left), bounds[1])};
          },
          bounds);
    };
    Values bounds = {code.indices.emit(code.compute<arith::MaxSIOp>(
                         begin, place - (end - middle))),
                     code.indices.emit(code.indices.min(place, middle))};
    Index left =
        code.indices.get(code.loop(Span::whole(pass + 1), bounds, bisect)[0]);
    return code.indices.get(
        takeNext(index, left, middle, getRight(left), end, load).position);
  }

  int64_t threads;
  Indices shape;
  Address scratch;
};

} // namespace

void mapArgsort(Code &code, Elements &elements, ArgsortOp op,
                ThreadScheduleAttr schedule) {
  MergeSort(code, elements, op, schedule.getThreads()).emit();
}

} // namespace mlir::lowering
