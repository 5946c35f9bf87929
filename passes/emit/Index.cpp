#include "emit/Index.h"

#include "emit/Lanes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

namespace mlir::lowering {

using Term = Index::Term;

static bool isOlder(const Atom *a, const Atom *b) { return a->age < b->age; }

static Index toIndex(const Atom &atom) { return Index(Term{1, {&atom}}); }

//===----------------------------------------------------------------------===//
// Polynomials
//===----------------------------------------------------------------------===//

Index::Index(const Term &term) {
  if (term.coefficient != 0)
    terms.push_back(term);
}

/// By newest factor, with the constant last, where an address mode takes it.
static bool comesBefore(const Term &a, const Term &b) {
  if (a.factors.empty() || b.factors.empty())
    return a.factors.size() > b.factors.size();
  return std::lexicographical_compare(a.factors.rbegin(), a.factors.rend(),
                                      b.factors.rbegin(), b.factors.rend(),
                                      isOlder);
}

Index operator+(Index lhs, const Index &rhs) {
  for (const Term &term : rhs.terms) {
    Term *place = llvm::lower_bound(lhs.terms, term, comesBefore);
    if (place == lhs.terms.end() || place->factors != term.factors)
      lhs.terms.insert(place, term);
    else if ((place->coefficient += term.coefficient) == 0)
      lhs.terms.erase(place);
  }
  return lhs;
}

Index operator*(const Index &lhs, const Index &rhs) {
  Index result;
  for (const Term &left : lhs.terms) {
    for (Term term : rhs.terms) {
      term.coefficient *= left.coefficient;
      term.factors.append(left.factors);
      llvm::sort(term.factors, isOlder);
      result = result + Index(term);
    }
  }
  return result;
}

std::optional<int64_t> Index::getConstant() const {
  if (terms.empty())
    return 0;
  if (terms.front().factors.empty())
    return terms.front().coefficient;
  return std::nullopt;
}

int64_t Index::getLanes() const {
  for (const Term &term : terms)
    for (const Atom *atom : term.factors)
      if (atom->lanes > 1)
        return atom->lanes;
  return 1;
}

std::optional<std::pair<Index, Index>> Index::getFirstAndStep() const {
  Index first, step;
  for (Term term : terms) {
    auto *lane = llvm::find_if(
        term.factors, [](const Atom *atom) { return atom->isLaneNumber(); });
    Index &part = lane == term.factors.end() ? first : step;
    if (lane != term.factors.end())
      term.factors.erase(lane);
    part = part + Index(term);
  }
  if (first.getLanes() > 1 || step.getLanes() > 1)
    return std::nullopt;
  return std::pair(first, step);
}

Index product(ArrayRef<Index> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Index(1),
                         std::multiplies<>());
}

Index linearize(ArrayRef<Index> index, ArrayRef<Index> shape) {
  Index offset;
  for (auto [position, size] : llvm::zip_equal(index, shape))
    offset = offset * size + position;
  return offset;
}

//===----------------------------------------------------------------------===//
// Division
//===----------------------------------------------------------------------===//

static bool isNonNegative(const Index &index) {
  return llvm::all_of(index.getTerms(), [](const Term &term) {
    return term.coefficient > 0 &&
           llvm::all_of(term.factors,
                        [](const Atom *atom) { return atom->isNonNegative; });
  });
}

/// An upper bound of an index for which `isNonNegative` holds.
static Index getLargest(const Index &index) {
  Index sum;
  for (const Term &term : index.getTerms()) {
    Index largest = term.coefficient;
    for (const Atom *atom : term.factors)
      largest = largest * (atom->limit ? *atom->limit - 1 : toIndex(*atom));
    sum = sum + largest;
  }
  return sum;
}

bool isWithin(const Index &index, const Index &limit) {
  return isNonNegative(index) && isNonNegative(limit - 1 - getLargest(index));
}

static Term getCommonFactor(const Term &a, const Term &b) {
  Term common = {std::gcd(a.coefficient, b.coefficient), {}};
  std::set_intersection(a.factors.begin(), a.factors.end(), b.factors.begin(),
                        b.factors.end(), std::back_inserter(common.factors),
                        isOlder);
  return common;
}

/// `q` and `r` of `index = q * divisor + r`, where `r` has the terms that are
/// no multiples of `divisor`.
static std::pair<Index, Index> split(const Index &index, const Term &divisor) {
  Index quotient, rest;
  for (const Term &term : index.getTerms()) {
    if (term.factors.empty() && divisor.factors.empty()) {
      quotient = quotient +
                 llvm::divideFloorSigned(term.coefficient, divisor.coefficient);
      rest = rest + llvm::mod(term.coefficient, divisor.coefficient);
    } else if (getCommonFactor(term, divisor) == divisor) {
      Term part = {term.coefficient / divisor.coefficient, {}};
      std::set_difference(term.factors.begin(), term.factors.end(),
                          divisor.factors.begin(), divisor.factors.end(),
                          std::back_inserter(part.factors), isOlder);
      quotient = quotient + Index(part);
    } else {
      rest = rest + Index(term);
    }
  }
  return {quotient, rest};
}

Index IndexBuilder::divide(const Index &dividend, const Index &divisor) {
  // Only code that never runs divides by the size of an empty tensor.
  if (divisor == 0)
    return 0;
  const Term &term = divisor.getTerms().front();
  auto [quotient, rest] = split(dividend, term);
  if (rest == 0 || isWithin(rest, divisor))
    return quotient;

  // (g * a + r) / (g * d) is a / d when 0 <= r < g. This frees the lanes.
  for (const Term &candidate : rest.getTerms()) {
    Term common = getCommonFactor(candidate, term);
    auto [large, small] = split(dividend, common);
    if (Index(common) != 1 && (small == 0 || isWithin(small, Index(common))))
      return divide(large, split(divisor, common).first);
  }

  // Sums may wrap on the way, but what is divided must not. Without the terms
  // that cancel it, `rest` can be far larger than the dividend.
  bool isOneAtom =
      rest.getTerms().size() == 1 && rest.getTerms().front().coefficient == 1;
  if (isOneAtom || isNonNegative(dividend))
    return quotient + createQuotient(rest, divisor);
  return createQuotient(dividend, divisor);
}

Index IndexBuilder::createQuotient(const Index &dividend,
                                   const Index &divisor) {
  std::pair operands(dividend, divisor);
  for (const Atom &atom : atoms)
    if (atom.quotient == operands)
      return toIndex(atom);
  Atom &atom = createAtom();
  atom.quotient = operands;
  atom.lanes = dividend.getLanes();
  atom.isNonNegative = isNonNegative(dividend);
  if (atom.isNonNegative && divisor.getConstant())
    if (std::optional<int64_t> largest = getLargest(dividend).getConstant())
      atom.limit = *largest / *divisor.getConstant() + 1;
  return toIndex(atom);
}

Index IndexBuilder::divideCeil(const Index &dividend, int64_t divisor) {
  return divide(dividend + (divisor - 1), divisor);
}

Indices IndexBuilder::delinearize(const Index &offset, ArrayRef<Index> shape) {
  Indices index;
  Index outer;
  for (auto [dim, size] : llvm::enumerate(shape)) {
    // A dimension of size 1 is at 0, whatever can be proved of the offset.
    Index count =
        size == 1 ? outer : divide(offset, product(shape.drop_front(dim + 1)));
    index.push_back(count - outer * size);
    outer = count;
  }
  return index;
}

Index IndexBuilder::evaluate(AffineExpr expr, ArrayRef<Index> loops) {
  if (auto loop = dyn_cast<AffineDimExpr>(expr))
    return loops[loop.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Index lhs = evaluate(binary.getLHS(), loops);
  Index rhs = evaluate(binary.getRHS(), loops);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::FloorDiv:
    return divide(lhs, rhs);
  case AffineExprKind::CeilDiv:
    return divide(lhs + rhs - 1, rhs);
  default:
    return lhs - divide(lhs, rhs) * rhs;
  }
}

//===----------------------------------------------------------------------===//
// To and from IR
//===----------------------------------------------------------------------===//

Atom &IndexBuilder::createAtom(Value value) {
  Atom &atom = atoms.emplace_back();
  atom.age = atoms.size();
  atom.value = value;
  atom.lanes = value ? countLanes(value) : 1;
  return atom;
}

Index IndexBuilder::get(Value value) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return *constant;
  auto [entry, isNew] = known.try_emplace(value);
  if (isNew)
    entry->second = toIndex(createAtom(value));
  return entry->second;
}

Index IndexBuilder::getSize(Value value) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return *constant;
  auto [entry, isNew] = sizes.try_emplace(value);
  if (isNew) {
    Atom &atom = createAtom(value);
    atom.isNonNegative = true;
    entry->second = toIndex(atom);
  }
  return entry->second;
}

Index IndexBuilder::getBounded(Value value, const Index &limit) {
  if (limit == 1)
    return 0;
  Atom &atom = createAtom(value);
  atom.isNonNegative = true;
  atom.limit = limit;
  return toIndex(atom);
}

Index IndexBuilder::pin(const Index &index, const Index &limit) {
  return index.getConstant() ? index : getBounded(emit(index), limit);
}

Index IndexBuilder::getLaneNumber(int64_t lanes) {
  auto [entry, isNew] = laneNumbers.try_emplace(lanes);
  if (isNew && lanes > 1) {
    Atom &atom = createAtom();
    atom.lanes = lanes;
    atom.isNonNegative = true;
    atom.limit = lanes;
    entry->second = toIndex(atom);
  }
  return entry->second;
}

Index IndexBuilder::min(const Index &lhs, const Index &rhs) {
  if (isWithin(lhs, rhs + 1))
    return lhs;
  if (isNonNegative(lhs - rhs))
    return rhs;
  Value left = emit(lhs), right = emit(rhs);
  return get(arith::MinSIOp::create(b, left, right));
}

Value IndexBuilder::emit(const Atom &atom) {
  if (atom.value)
    return atom.value;
  if (atom.isLaneNumber())
    return arith::ConstantOp::create(
        b,
        DenseIntElementsAttr::get(VectorType::get(atom.lanes, b.getIndexType()),
                                  llvm::to_vector(llvm::seq(atom.lanes))));
  Value dividend = emit(atom.quotient->first);
  Value divisor = emit(atom.quotient->second);
  return atom.isNonNegative
             ? combine<arith::DivUIOp>(b, dividend, divisor)
             : combine<arith::FloorDivSIOp>(b, dividend, divisor);
}

Value IndexBuilder::emit(const Index &index) {
  Value sum;
  for (const Term &term : index.getTerms()) {
    Value value = arith::ConstantIndexOp::create(b, term.coefficient);
    for (const Atom *atom : term.factors)
      value = combine<arith::MulIOp>(b, emit(*atom), value);
    sum = sum ? combine<arith::AddIOp>(b, sum, value) : value;
  }
  return sum ? sum : arith::ConstantIndexOp::create(b, 0);
}

} // namespace mlir::lowering
