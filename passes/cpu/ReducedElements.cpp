// The elements of a reduction. Lanes run across results if the caller's index
// has lanes, and otherwise along the innermost reduced dimension.

#include "cpu/Elements.h"
#include "cpu/Reducer.h"
#include "support/Sizes.h"

namespace mlir::lowering {

/// The term and the kind of a body of the form `accumulator = op(accumulator,
/// term)`, whose terms can be combined in any order.
static std::optional<std::pair<Value, Reducer::Kind>>
matchTerm(linalg::GenericOp op) {
  Value accumulator = op.getRegionOutputArgs().front();
  Operation *combiner = op.getBody()->back().getOperand(0).getDefiningOp();
  if (op.getNumResults() != 1 || !accumulator.hasOneUse() ||
      *accumulator.user_begin() != combiner || !Reducer::classify(combiner))
    return std::nullopt;
  unsigned other = 1 - accumulator.use_begin()->getOperandNumber();
  return std::pair(combiner->getOperand(other), *Reducer::classify(combiner));
}

/// A matmul with no register tile, which needs no packing.
Value Elements::computeProduct(MatmulOp op, ArrayRef<Index> index) {
  Index depth = getShape(op.getLhs()).back();
  auto term = [&](const Index &k) {
    Value lhs = get(op.getLhs(), join(index.drop_back(), k));
    Value rhs = get(op.getRhs(), join(index.take_front(op.getBatchRank()),
                                      {k, index.back()}));
    return combine<arith::MulFOp>(b, lhs, rhs);
  };
  int64_t lanes = countLanes(index);
  Reducer::Kind sum = Reducer::Kind::addf;
  Reducer reducer(code, sum, b.getF32Type(), lanes > 1 ? lanes : reductionLanes,
                  Reducer::needsMoreBits(sum, b.getF32Type(), depth));
  if (lanes == 1)
    return reducer.reduceRow(depth, term);
  auto step = [&](const Index &k, ValueRange carried) -> Values {
    return {reducer.add(carried[0], term(k), lanes)};
  };
  return reducer.finishLanes(
      code.loop(Span::whole(depth), reducer.start(), step)[0]);
}

Values Elements::computeReduction(linalg::GenericOp op, ArrayRef<Index> index) {
  Indices ranges;
  // The verifier ensures that each loop runs along some operand's dimension.
  Indices operandSizes;
  for (Value operand : op.getOperands())
    operandSizes.append(isTensor(operand) ? getShape(operand) : Indices());
  for (AffineExpr range :
       op.getShapesToLoopsMap().getResults().drop_front(index.size()))
    ranges.push_back(code.indices.evaluate(range, operandSizes));
  auto pointAt = [&](ArrayRef<Index> reduced) {
    Point point(op, index);
    llvm::append_range(point.loops, reduced);
    return point;
  };
  int64_t lanes = countLanes(index);
  Values inits;
  for (Value init : op.getOutputs())
    inits.push_back(spread(b, get(init, index), lanes));

  Type element = getElementTypeOrSelf(inits[0]);
  auto term = matchTerm(op);
  bool alongRows = term && lanes == 1 && reductionLanes > 1;
  bool moreBits =
      term && Reducer::needsMoreBits(term->second, element, product(ranges));
  if (!alongRows && !moreBits) {
    return code.loopNest(
        ranges, inits, [&](ArrayRef<Index> reduced, ValueRange carried) {
          Point point = pointAt(reduced);
          for (auto [argument, value] :
               llvm::zip_equal(op.getRegionOutputArgs(), carried))
            point.values[argument] = value;
          Values next;
          for (Value yielded : op.getBody()->back().getOperands())
            next.push_back(spread(b, evaluate(yielded, point), lanes));
          return next;
        });
  }

  Reducer reducer(code, term->second, element,
                  alongRows ? reductionLanes : lanes, moreBits);
  auto step = [&](ArrayRef<Index> outer, ValueRange carried) -> Values {
    Point point = pointAt(outer);
    if (!alongRows)
      return {reducer.add(carried[0], evaluate(term->first, point), lanes)};
    return {reducer.addRow(carried[0], ranges.back(), [&](const Index &i) {
      Point inner = point;
      inner.loops.push_back(i);
      return evaluate(term->first, inner);
    })};
  };
  Value total = code.loopNest(ArrayRef(ranges).drop_back(alongRows),
                              reducer.start(), step)[0];
  total = alongRows ? reducer.finish(total) : reducer.finishLanes(total);
  return {arith::getReductionOp(term->second, b, b.getLoc(), inits[0], total)};
}

} // namespace mlir::lowering
