#include "support/Reductions.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::lowering {

using Kind = arith::AtomicRMWKind;

static std::optional<Kind> classify(Operation *op) {
  return llvm::TypeSwitch<Operation *, std::optional<Kind>>(op)
      .Case([](arith::AddFOp) { return Kind::addf; })
      .Case([](arith::MulFOp) { return Kind::mulf; })
      .Case([](arith::MaximumFOp) { return Kind::maximumf; })
      .Case([](arith::MinimumFOp) { return Kind::minimumf; })
      .Case([](arith::AddIOp) { return Kind::addi; })
      .Case([](arith::MulIOp) { return Kind::muli; })
      .Case([](arith::MaxSIOp) { return Kind::maxs; })
      .Case([](arith::MinSIOp) { return Kind::mins; })
      .Case([](arith::MaxUIOp) { return Kind::maxu; })
      .Case([](arith::MinUIOp) { return Kind::minu; })
      .Case([](arith::AndIOp) { return Kind::andi; })
      .Case([](arith::OrIOp) { return Kind::ori; })
      .Default([](Operation *) { return std::nullopt; });
}

std::optional<std::pair<Value, Kind>> matchTerm(linalg::GenericOp op) {
  Value accumulator = op.getRegionOutputArgs().front();
  Operation *combiner = op.getBody()->back().getOperand(0).getDefiningOp();
  if (op.getNumResults() != 1 || !accumulator.hasOneUse() ||
      *accumulator.user_begin() != combiner)
    return std::nullopt;
  std::optional<Kind> kind = classify(combiner);
  if (!kind)
    return std::nullopt;
  unsigned other = 1 - accumulator.use_begin()->getOperandNumber();
  return std::pair(combiner->getOperand(other), *kind);
}

bool canCombineParts(linalg::GenericOp op) {
  return matchTerm(op) ||
         (op.getNumResults() > 1 && !op.hasIndexSemantics() &&
          llvm::equal(ValueRange(op.getRegionInputArgs()).getTypes(),
                      ValueRange(op.getRegionOutputArgs()).getTypes()));
}

} // namespace mlir::lowering
