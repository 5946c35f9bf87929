// The elements of a reduction. Lanes run across results if the caller's index
// has lanes, and otherwise along the innermost reduced dimension.

#include "emit/Elements.h"
#include "emit/LongLoops.h"
#include "emit/Reducer.h"
#include "support/Reductions.h"
#include "support/Sizes.h"

namespace mlir::lowering {

/// A matmul with no register tile, which needs no packing.
Value Elements::computeProduct(MatmulOp op, ArrayRef<Index> index) {
  Index depth = getShape(op.getLhs()).back();
  auto term = [&](const Index &k) {
    pollIfLong(code, depth);
    Value lhs = get(op.getLhs(), join(index.drop_back(), k));
    Value rhs = get(op.getRhs(), join(index.take_front(op.getBatchRank()),
                                      {k, index.back()}));
    return combine<arith::MulFOp>(b, lhs, rhs);
  };
  int64_t lanes = countLanes(index);
  Reducer::Kind sum = Reducer::Kind::addf;
  Type element = op.getType().getElementType();
  Reducer reducer(code, sum, element, lanes > 1 ? lanes : reductionLanes,
                  Reducer::needsMoreBits(sum, element, depth));
  if (lanes == 1)
    return reducer.reduceRow(depth, term);
  auto step = [&](const Index &k, ValueRange carried) -> Values {
    return {reducer.add(carried[0], term(k), lanes)};
  };
  return reducer.finishLanes(
      code.loop(Span::whole(depth), reducer.start(), step)[0]);
}

Indices Elements::getReducedRanges(linalg::GenericOp op) {
  // The verifier ensures that each loop runs along some operand's dimension.
  Indices operandSizes, ranges;
  for (Value operand : op.getOperands())
    operandSizes.append(isTensor(operand) ? getShape(operand) : Indices());
  for (AffineExpr range : op.getShapesToLoopsMap().getResults().drop_front(
           op.getNumParallelLoops()))
    ranges.push_back(code.indices.evaluate(range, operandSizes));
  return ranges;
}

/// True if the terms are to be combined in lanes, or with more bits.
bool Elements::needsReducer(linalg::GenericOp op, int64_t lanes) {
  auto term = matchTerm(op);
  return term && ((lanes == 1 && reductionLanes > 1) ||
                  Reducer::needsMoreBits(term->second,
                                         getElementTypeOrSelf(op.getResult(0)),
                                         product(getReducedRanges(op))));
}

/// All the results at the first index of `group`, then those at the next.
Values Elements::reduceInOrder(linalg::GenericOp op, ArrayRef<Indices> group) {
  constexpr int64_t kLongestUnrolled = 7;
  int64_t lanes = countLanes(group.front());
  Values inits;
  for (const Indices &index : group)
    for (Value init : op.getOutputs())
      inits.push_back(spread(b, get(init, index), lanes));
  Indices ranges = getReducedRanges(op);
  Index terms = product(ranges);
  auto step = [&](ArrayRef<Index> reduced, ValueRange carried) {
    pollIfLong(code, terms);
    Values next;
    for (const Indices &index : group)
      for (Value yielded :
           evaluateAt(op, op.getBody()->back().getOperands(),
                      join(index, reduced), carried.drop_front(next.size())))
        next.push_back(spread(b, yielded, lanes));
    return next;
  };

  size_t inner = ranges.size() - 1;
  while (inner > 0 && ranges[inner] == 1)
    --inner;
  std::optional<int64_t> taps = ranges[inner].getConstant();
  if (group.size() == 1 || !taps)
    return code.loopNest(ranges, inits, step);
  ranges[inner] = 1;
  auto addLine = [&](ArrayRef<Index> outer, ValueRange carried) {
    Indices first(outer), last(outer);
    last[inner] = *taps - 1;
    auto add = [&](bool isOutside) {
      if (!isOutside && *taps <= kLongestUnrolled)
        return addUnrolledLine(op, group, first, inner, carried);
      return code.loop(Span::whole(*taps), carried,
                       [&](const Index &tap, ValueRange carried) {
                         Indices reduced = first;
                         reduced[inner] = tap;
                         return step(reduced, carried);
                       });
    };
    return branchOnPadding(op, join(group.front(), first),
                           join(group.back(), last), carried.getTypes(), add);
  };
  return code.loopNest(ranges, inits, addLine);
}

/// Neighbouring windows share their inputs. Taking the terms in the order of
/// the first input, each of its elements needs a register only briefly.
Values Elements::addUnrolledLine(linalg::GenericOp op, ArrayRef<Indices> group,
                                 Indices reduced, size_t inner,
                                 ValueRange carried) {
  auto locate = [&](size_t member, int64_t tap) {
    reduced[inner] = tap;
    return join(group[member], reduced);
  };
  auto measure = [&](ArrayRef<Index> loops) {
    Index sum;
    for (AffineExpr expr : op.getIndexingMapsArray().front().getResults())
      sum = sum + code.indices.evaluate(expr, loops);
    return sum;
  };
  SmallVector<std::tuple<int64_t, int64_t, size_t>> terms;
  Index origin = measure(locate(0, 0));
  for (int64_t tap = 0; getReducedRanges(op)[inner] != tap; ++tap)
    for (size_t member = 0; member < group.size(); ++member)
      terms.emplace_back(
          (measure(locate(member, tap)) - origin).getConstant().value_or(0),
          tap, member);
  llvm::sort(terms);
  Values sums = carried;
  size_t count = op.getNumResults();
  for (auto [distance, tap, member] : terms) {
    auto own = MutableArrayRef(sums).slice(member * count, count);
    Values next = evaluateAt(op, op.getBody()->back().getOperands(),
                             locate(member, tap), own);
    for (auto [sum, yielded] : llvm::zip_equal(own, next))
      sum = spread(b, yielded, countLanes(sum));
  }
  return sums;
}

void Elements::reduceTogether(linalg::GenericOp op, ArrayRef<Indices> group) {
  if (needsReducer(op, countLanes(group.front())))
    return;
  for (auto [i, element] : llvm::enumerate(reduceInOrder(op, group)))
    computed[op.getResult(i % op.getNumResults())].push_back(
        {group[i / op.getNumResults()], element});
}

Values Elements::computeReduction(linalg::GenericOp op, ArrayRef<Index> index) {
  int64_t lanes = countLanes(index);
  if (!needsReducer(op, lanes))
    return reduceInOrder(op, Indices(index));

  Indices ranges = getReducedRanges(op);
  Value init = spread(b, get(op.getOutputs().front(), index), lanes);
  Type element = getElementTypeOrSelf(init);
  auto term = matchTerm(op);
  bool alongRows = lanes == 1 && reductionLanes > 1;
  Reducer reducer(
      code, term->second, element, alongRows ? reductionLanes : lanes,
      Reducer::needsMoreBits(term->second, element, product(ranges)));
  auto getTerm = [&](ArrayRef<Index> reduced) {
    pollIfLong(code, product(ranges));
    return evaluateAt(op, term->first, join(index, reduced)).front();
  };
  auto step = [&](ArrayRef<Index> outer, ValueRange carried) -> Values {
    if (!alongRows)
      return {reducer.add(carried[0], getTerm(outer), lanes)};
    return {reducer.addRow(carried[0], ranges.back(), [&](const Index &i) {
      return getTerm(join(outer, i));
    })};
  };
  Value total;
  if (alongRows && ranges.size() == 1) {
    total = reducer.reduceRow(ranges[0],
                              [&](const Index &i) { return getTerm(i); });
  } else {
    total = code.loopNest(ArrayRef(ranges).drop_back(alongRows),
                          reducer.start(), step)[0];
    total = alongRows ? reducer.finish(total) : reducer.finishLanes(total);
  }
  return {arith::getReductionOp(term->second, b, b.getLoc(), init, total)};
}

} // namespace mlir::lowering
