// Index arithmetic that simplifies as it is built.
//
// Reading through reshapes divides an index up and multiplies it out again.
// Upstream's affine expressions cannot undo that when sizes are dynamic, nor
// use a loop's bounds. Here a remainder is written `x - d * (x / d)`, so the
// quotients cancel, and what is left shows whether a vector is contiguous.

#ifndef LOWERING_EMIT_INDEX_H
#define LOWERING_EMIT_INDEX_H

#include "mlir/IR/Builders.h"

#include <deque>

namespace mlir::lowering {

struct Atom;

/// A polynomial with integer coefficients. If it involves the lane number or a
/// vector, it stands for one index in each lane.
class Index {
public:
  struct Term {
    int64_t coefficient;
    /// Oldest first.
    SmallVector<const Atom *, 2> factors;

    bool operator==(const Term &other) const {
      return coefficient == other.coefficient && factors == other.factors;
    }
  };

  Index(int64_t constant = 0) : Index(Term{constant, {}}) {}
  explicit Index(const Term &term);

  friend Index operator+(Index lhs, const Index &rhs);
  friend Index operator*(const Index &lhs, const Index &rhs);
  friend Index operator-(const Index &lhs, const Index &rhs) {
    return lhs + rhs * -1;
  }
  bool operator==(const Index &other) const { return terms == other.terms; }
  bool operator!=(const Index &other) const { return terms != other.terms; }

  ArrayRef<Term> getTerms() const { return terms; }
  std::optional<int64_t> getConstant() const;
  int64_t getLanes() const;

  /// The first lane's index and the step to the next, if all steps are equal.
  std::optional<std::pair<Index, Index>> getFirstAndStep() const;

private:
  /// Those that an outer loop can compute come first.
  SmallVector<Term, 2> terms;
};

using Indices = SmallVector<Index, 4>;

/// `outer` followed by `inner`.
inline Indices join(ArrayRef<Index> outer, ArrayRef<Index> inner) {
  Indices index(outer);
  llvm::append_range(index, inner);
  return index;
}

/// `index` moved by `start`.
inline Indices shift(ArrayRef<Index> index, ArrayRef<Index> start) {
  Indices moved(index);
  for (auto [position, more] : llvm::zip_equal(moved, start))
    position = position + more;
  return moved;
}

/// A value, the lane number, or a quotient that does not simplify.
struct Atom {
  size_t age = 0;
  int64_t lanes = 1;
  Value value;
  std::optional<std::pair<Index, Index>> quotient;
  bool isNonNegative = false;
  /// The atom is less than this.
  std::optional<Index> limit;

  bool isLaneNumber() const { return !value && !quotient; }
};

Index product(ArrayRef<Index> sizes);

/// True if the atoms' bounds show that `0 <= index < limit`.
bool isWithin(const Index &index, const Index &limit);

/// The offset of `index` in a row-major tensor.
Index linearize(ArrayRef<Index> index, ArrayRef<Index> shape);

/// Owns the atoms, and turns indices into IR.
class IndexBuilder {
public:
  explicit IndexBuilder(ImplicitLocOpBuilder &b) : b(b) {}

  /// Any value of type index, or a vector of them.
  Index get(Value value);

  /// A value that is never negative.
  Index getSize(Value value);

  /// A value in `[0, limit)`.
  Index getBounded(Value value, const Index &limit);

  /// Computes `index`, which is in `[0, limit)`, here and only here.
  Index pin(const Index &index, const Index &limit);

  /// 0, 1, 2 and so on across `lanes` lanes.
  Index getLaneNumber(int64_t lanes);

  /// Rounds down. `divisor` is a positive product of sizes.
  Index divide(const Index &dividend, const Index &divisor);
  Index divideCeil(const Index &dividend, int64_t divisor);
  Index min(const Index &lhs, const Index &rhs);

  Indices delinearize(const Index &offset, ArrayRef<Index> shape);

  Index evaluate(AffineExpr expr, ArrayRef<Index> loops);

  /// A scalar, or a vector if the lanes differ.
  Value emit(const Index &index);

private:
  Atom &createAtom(Value value = {});
  Index createQuotient(const Index &dividend, const Index &divisor);
  Value emit(const Atom &atom);

  ImplicitLocOpBuilder &b;
  std::deque<Atom> atoms;
  DenseMap<Value, Index> known;
  DenseMap<Value, Index> sizes;
  DenseMap<int64_t, Index> laneNumbers;
};

} // namespace mlir::lowering

#endif
