#include "schedule/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "support/Builders.h"
#include "support/ControlFlow.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_PREDICTCAPACITIES
#include "schedule/Passes.h.inc"

namespace {

/// The part of a loop's body that can run without its kernels.
class ScalarPart {
public:
  explicit ScalarPart(LoopOp loop) : loop(loop), dropped(loop.getNumResults()) {
    for (auto [carry, init] : llvm::enumerate(loop.getInits()))
      dropped[carry] = isTensor(init);
    for (BitVector before; before != dropped;) {
      before = dropped;
      findOps();
      for (unsigned carry = 0; carry < dropped.size(); ++carry)
        dropped[carry] = before[carry] || !contains(loop.getNext(carry));
    }
  }

  bool contains(Value value) {
    if (value.getParentBlock() != &loop.getBlock())
      return true;
    auto carry = dyn_cast<BlockArgument>(value);
    return carry ? !dropped.test(carry.getArgNumber())
                 : ops.contains(value.getDefiningOp());
  }

  /// Builds a loop of this part alone, and maps the carries to its results.
  IRMapping rehearse(ImplicitLocOpBuilder &b) {
    SmallVector<Value> carries, inits, next;
    for (unsigned carry = 0; carry < dropped.size(); ++carry) {
      if (dropped.test(carry))
        continue;
      carries.push_back(loop.getBlock().getArgument(carry));
      inits.push_back(loop.getInits()[carry]);
      next.push_back(loop.getNext(carry));
    }
    next.push_back(loop.getRepeats());
    auto rehearsal = LoopOp::create(b, ValueRange(inits).getTypes(),
                                    loop.getEnters(), inits, ValueRange());
    OpBuilder::InsertionGuard guard(b);
    Block *body = b.createBlock(&rehearsal.getBody());
    IRMapping copies, results;
    for (Value carry : carries)
      copies.map(carry, body->addArgument(carry.getType(), carry.getLoc()));
    for (Operation *op : ops)
      b.clone(*op, copies);
    for (Value &value : next)
      value = copies.lookupOrDefault(value);
    YieldOp::create(b, next);
    results.map(carries, rehearsal.getResults());
    return results;
  }

private:
  void findOps() {
    ops.clear();
    for (Operation &op : loop.getBlock().without_terminator())
      if (op.getNumRegions() == 0 && llvm::none_of(op.getResults(), isTensor) &&
          llvm::all_of(op.getOperands(), [&](Value v) { return contains(v); }))
        ops.insert(&op);
  }

  LoopOp loop;
  BitVector dropped;
  SetVector<Operation *> ops;
};

} // namespace

/// What names the sizes of `carry`, if the loop appends to it.
static BindSizesOp findGrowing(LoopOp loop, BlockArgument carry) {
  auto call =
      getUnderlying(loop.getNext(carry.getArgNumber())).getDefiningOp<CallOp>();
  if (!call || !call.getGrows() || getUnderlying(call.getInit()) != carry)
    return {};
  return call.getInit().getDefiningOp<BindSizesOp>();
}

static void predictCapacities(LoopOp loop) {
  ScalarPart part(loop);
  auto isForeseen = [&](Value size) {
    return part.contains(size) && (isa<BlockArgument>(size) ||
                                   size.getParentBlock() != &loop.getBlock());
  };
  SmallVector<BindSizesOp> growing;
  for (BlockArgument carry : loop.getBlock().getArguments()) {
    if (!isTensor(carry))
      continue;
    BindSizesOp bound = findGrowing(loop, carry);
    bool isKnown = bound && llvm::all_of(bound.getSizes(), isForeseen);
    growing.push_back(isKnown ? bound : nullptr);
  }
  if (!loop.getCapacities().empty() || !part.contains(loop.getRepeats()) ||
      llvm::all_of(growing, [](BindSizesOp bound) { return !bound; }))
    return;

  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  IRMapping last = part.rehearse(b);
  for (BindSizesOp bound : growing) {
    Sizes sizes = bound ? getSizes(b, bound) : Sizes{b.getIndexAttr(0)};
    for (Size &size : sizes)
      if (auto value = dyn_cast<Value>(size))
        size = last.lookupOrDefault(value);
    loop.getCapacitiesMutable().append(toValue(b, product(b, sizes)));
  }
}

namespace {
struct PredictCapacities : impl::PredictCapacitiesBase<PredictCapacities> {
  void runOnOperation() override { getOperation().walk(predictCapacities); }
};
} // namespace

} // namespace mlir::lowering
