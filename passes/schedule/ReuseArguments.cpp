#include "schedule/Passes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "support/ControlFlow.h"
#include "support/InPlace.h"
#include "support/Target.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_REUSEARGUMENTS
#include "schedule/Passes.h.inc"

/// The ops that need the elements of `tensor`, in whatever shape.
static SmallVector<Operation *> findReaders(Value tensor) {
  SmallVector<Operation *> readers;
  for (Operation *user : tensor.getUsers()) {
    if (isa<ReshapeOp, BindSizesOp>(user))
      readers.append(findReaders(user->getResult(0)));
    else if (!isa<tensor::DimOp>(user))
      readers.push_back(user);
  }
  return readers;
}

/// True if `reader` may run after `op`, which is in no loop.
static bool mayFollow(Operation *reader, Operation *op) {
  for (; op->getBlock(); op = op->getParentOp())
    if (Operation *beside = op->getBlock()->findAncestorOpInBlock(*reader))
      return op->isBeforeInBlock(beside);
  return false;
}

static bool isLastReader(Operation *op, Value tensor) {
  return llvm::none_of(findReaders(tensor), [&](Operation *reader) {
    return mayFollow(reader, op);
  });
}

/// Fusion moves a read to where its value is used, which may be past a write
/// that came later in the model.
static void moveAfterReaders(CallOp call, Value target) {
  Block *block = call->getBlock();
  Operation *last = call;
  for (Operation *reader : findReaders(target))
    if (Operation *beside = block->findAncestorOpInBlock(*reader))
      last = last->isBeforeInBlock(beside) ? beside : last;
  // What such a write has been moved after must stay before it.
  for (Operation *op = call; op != last;)
    if (op = op->getNextNode(); isInPlace(op))
      return;
  if (last != call && llvm::all_of(call->getUsers(), [&](Operation *user) {
        return last->isBeforeInBlock(block->findAncestorOpInBlock(*user));
      }))
    call->moveAfter(last);
}

namespace {

/// Follows the memory of each updated argument through scatters and branches.
class Reuser {
public:
  Reuser(func::FuncOp main, SymbolTable &symbols) : symbols(symbols) {
    for (BlockArgument argument : main.getArguments())
      if (auto result = main.getArgAttrOfType<IntegerAttr>(
              argument.getArgNumber(),
              LoweringDialect::UpdatedByAttrHelper::getNameStr()))
        updatedBy[argument] = result.getInt();
  }

  void visit(Operation *op) {
    if (op->getParentOfType<LoopOp>())
      return;
    if (auto call = dyn_cast<CallOp>(op); call && call.getInit())
      overwrite(call);
    else if (isa<scf::YieldOp, func::ReturnOp>(op))
      passOn(op);
  }

  void eraseReplacedKernels(ModuleOp module) {
    if (twins.empty())
      return;
    module.walk(
        [&](CallOp call) { twins.erase(call.getCalleeAttr().getAttr()); });
    for (auto [name, twin] : twins)
      symbols.erase(symbols.lookup(name));
  }

private:
  void overwrite(CallOp call) {
    Value target = getUnderlying(call.getInit());
    if (!updatedBy.contains(target) || call.getGrows() ||
        llvm::is_contained(llvm::map_range(call.getInputs(), getUnderlying),
                           target))
      return;
    moveAfterReaders(call, target);
    if (!isLastReader(call, target))
      return;
    updatedBy[call.getResult(0)] = updatedBy.lookup(target);
    FlatSymbolRefAttr &twin = twins[call.getCalleeAttr().getAttr()];
    if (!twin) {
      auto kernel = symbols.lookup<func::FuncOp>(call.getCallee()).clone();
      kernel.setName((kernel.getName() + "_in_place").str());
      markInPlace(kernel);
      twin = FlatSymbolRefAttr::get(symbols.insert(kernel));
    }
    call.setCalleeAttr(twin);
    markInPlace(call);
  }

  static void markInPlace(Operation *op) {
    op->setAttr(LoweringDialect::InPlaceAttrHelper::getNameStr(),
                UnitAttr::get(op->getContext()));
  }

  void passOn(Operation *terminator) {
    SmallVector<int64_t> positions;
    DenseSet<int64_t> passed;
    for (auto [i, operand] : llvm::enumerate(terminator->getOperands())) {
      Value tensor = getUnderlying(operand);
      auto found = updatedBy.find(tensor);
      if (found == updatedBy.end() || passed.contains(found->second) ||
          !isLastReader(terminator, tensor))
        continue;
      int64_t result = found->second, wanted = int64_t(i);
      // What a branch gives may be in one argument, or in none.
      if (isa<scf::YieldOp>(terminator))
        wanted =
            updatedBy
                .try_emplace(terminator->getParentOp()->getResult(i), result)
                .first->second;
      if (wanted != result)
        continue;
      passed.insert(result);
      positions.push_back(int64_t(i));
    }
    if (!positions.empty())
      terminator->setAttr(
          LoweringDialect::PassesOnAttrHelper::getNameStr(),
          DenseI64ArrayAttr::get(terminator->getContext(), positions));
  }

  SymbolTable &symbols;
  /// For a tensor that may be in an argument, the result that updates that.
  DenseMap<Value, int64_t> updatedBy;
  /// For a kernel, its copy that remembers what it overwrites.
  DenseMap<StringAttr, FlatSymbolRefAttr> twins;
};

struct ReuseArguments : impl::ReuseArgumentsBase<ReuseArguments> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    auto main = symbols.lookup<func::FuncOp>("main");
    if (!main || main.isExternal() || isForGpu(getOperation()))
      return;
    Reuser reuser(main, symbols);
    for (Operation *op : getGraphOps(main.front()))
      reuser.visit(op);
    reuser.eraseReplacedKernels(getOperation());
  }
};

} // namespace

} // namespace mlir::lowering
