#ifndef LOWERING_EMIT_CODE_H
#define LOWERING_EMIT_CODE_H

#include "emit/Index.h"
#include "emit/Lanes.h"

namespace mlir::lowering {

using Values = SmallVector<Value>;

/// An element of a flat buffer, or one element for each lane.
struct Address {
  Value buffer;
  Index offset;

  Address operator+(const Index &more) const { return {buffer, offset + more}; }
};

/// The part `[begin, end)` of a dimension of `size` elements.
struct Span {
  Index begin, end, size;

  static Span whole(const Index &size) { return {0, size, size}; }
};

/// `order`, or else the natural order of `loops` loops.
SmallVector<int64_t> getLoopOrder(DenseI64ArrayAttr order, int64_t loops);

/// The lanes for what is left of a dynamic row after vectors of `lanes`.
inline int64_t countTailLanes(int64_t lanes) {
  constexpr int64_t kManyLanes = 32;
  return lanes >= kManyLanes ? lanes / 4 : 1;
}

/// Writes loops, branches, loads and stores in terms of `Index`.
class Code {
public:
  /// A loop's body: from the index and the carried values to the next ones.
  using Step = function_ref<Values(const Index &, ValueRange)>;
  using Visit = function_ref<void(const Index &)>;

  explicit Code(ImplicitLocOpBuilder &b, bool isForGpu = false)
      : b(b), indices(b), isForGpu(isForGpu) {}

  /// Runs `task` on the thread pool for each point of `grid`. It gets a buffer
  /// of `scratch` floats. `order` lists the grid's dimensions from the
  /// outermost.
  void parallel(ArrayRef<Index> grid, const Index &scratch,
                function_ref<void(ArrayRef<Index>, Address)> task,
                DenseI64ArrayAttr order = {});

  /// The `number`th chunk of `length` elements of a dimension.
  Span getChunk(const Index &number, int64_t length, const Index &size);

  Values loop(const Span &span, ValueRange carried, Step step);
  void loop(const Span &span, Visit visit);

  /// Nested loops over every point of `shape`.
  Values loopNest(ArrayRef<Index> shape, ValueRange carried,
                  function_ref<Values(ArrayRef<Index>, ValueRange)> step);
  Values loopNest(ArrayRef<Span> spans, ValueRange carried,
                  function_ref<Values(ArrayRef<Index>, ValueRange)> step);

  /// A loop whose index has `lanes` lanes, and fewer at the dimension's end.
  /// Masks are slow on most targets, so the tail is shorter vectors if its
  /// length is static. Else it is a loop with `countTailLanes`. `span` must
  /// begin at a multiple of `lanes`, and end at one or at the dimension's end.
  Values vectorLoop(const Span &span, int64_t lanes, ValueRange carried,
                    Step step);
  void vectorLoop(const Span &span, int64_t lanes, Visit visit);

  Values branch(Value condition, TypeRange types, function_ref<Values()> then,
                function_ref<Values()> otherwise);

  void when(Value condition, function_ref<void()> then);

  /// The integer `Op`, for a result that is not negative.
  template <typename Op> Index compute(const Index &lhs, const Index &rhs) {
    Value left = indices.emit(lhs);
    return indices.getSize(b.createOrFold<Op>(left, indices.emit(rhs)));
  }

  /// `integer`, which is not negative.
  Index toIndex(Value integer);

  /// How many bits an unsigned `integer` has, without its leading zeros.
  Index countBits(Value integer);

  /// `index` as an `integer` type.
  Value fromIndex(const Index &index, Type integer);

  /// Whether `0 <= index < limit`, and `also` if that is given.
  Value isWithin(const Index &index, const Index &limit, Value also = {});

  /// 1 or 0, by which a kernel with two ways multiplies their numbers of tasks.
  Index isAtMost(const Index &size, int64_t most);

  /// The same memory as `element`s, for which `place` must be aligned.
  Address reinterpret(const Address &place, Type element);

  /// Runs `fill` unless `tag`, the first float of a task's scratch, shows that
  /// the thread's last task did so for the same `number`.
  void unlessHeld(const Address &tag, const Index &number,
                  function_ref<void()> fill);

  Value load(const Address &from);
  void store(Value value, const Address &to);

  ImplicitLocOpBuilder &b;
  IndexBuilder indices;
  /// A GPU's vector is only a wide load or store, which must be aligned. Masks
  /// and permutes would gain nothing there.
  const bool isForGpu;
  /// While it is set, loads of vectors touch no memory for its false lanes.
  Value mask;
};

} // namespace mlir::lowering

#endif
