#include "schedule/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "support/Builders.h"
#include "support/ControlFlow.h"
#include "support/Target.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_HOISTCONSTANTS
#include "schedule/Passes.h.inc"

/// True if `call` turns bytes into wider values, as dequantizing a weight does.
/// Done in advance, that would give back the memory that quantizing saved. On a
/// CPU the products read bytes, so what is left is small.
static bool widensBytes(CallOp call) {
  auto hasWidth = [](auto compare) {
    return [compare](Type type) {
      Type element = getElementTypeOrSelf(type);
      return isa<TensorType>(type) && element.isIntOrFloat() &&
             compare(element.getIntOrFloatBitWidth(), 8u);
    };
  };
  return llvm::any_of(call.getOperandTypes(), hasWidth(std::equal_to<>())) &&
         llvm::any_of(call.getResultTypes(), hasWidth(std::greater<>()));
}

/// Copies into `prepare` the calls that need only weights and literals, and
/// maps the values of `main` that they replace to their own.
static void copyConstantCalls(ImplicitLocOpBuilder &b, func::FuncOp main,
                              IRMapping &prepared) {
  auto isAvailable = [&](Value value) {
    return prepared.contains(value) || value.getDefiningOp<arith::ConstantOp>();
  };
  bool keepsBytes = isForGpu(main->getParentOfType<ModuleOp>());
  IRMapping copies = prepared;
  for (CallOp call : getGraphOps<CallOp>(main.front())) {
    if (!llvm::all_of(call.getOperands(), isAvailable) ||
        !call.getSizes().empty() || (keepsBytes && widensBytes(call)))
      continue;
    for (Value operand : call.getOperands())
      if (!copies.contains(operand))
        b.clone(*operand.getDefiningOp(), copies);
    prepared.map(call.getResults(), b.clone(*call, copies)->getResults());
  }
}

namespace {
struct HoistConstants : impl::HoistConstantsBase<HoistConstants> {
  void runOnOperation() override {
    auto main = getOperation().lookupSymbol<func::FuncOp>("main");
    if (!main || main.isExternal()) {
      emitError(getOperation().getLoc(), "the module has no function @main");
      return signalPassFailure();
    }
    StringRef marker = LoweringDialect::ConstantAttrHelper::getNameStr();
    BitVector isWeight(main.getNumArguments());
    SmallVector<Value> candidates;
    for (BlockArgument argument : main.getArguments()) {
      if (main.getArgAttr(argument.getArgNumber(), marker)) {
        isWeight.set(argument.getArgNumber());
        candidates.push_back(argument);
      }
    }

    ImplicitLocOpBuilder b(main.getLoc(), main);
    auto prepare = func::FuncOp::create(
        b, "prepare", b.getFunctionType(ValueRange(candidates).getTypes(), {}));
    b.setInsertionPointToStart(prepare.addEntryBlock());
    IRMapping prepared;
    prepared.map(candidates, prepare.getArguments());
    copyConstantCalls(b, main, prepared);

    SmallPtrSet<Operation *, 8> hoisted;
    for (CallOp call : getGraphOps<CallOp>(main.front())) {
      if (prepared.contains(call.getResult(0))) {
        hoisted.insert(call);
        llvm::append_range(candidates, call.getResults());
      }
    }
    SmallVector<Value> results;
    auto attributes =
        b.getDictionaryAttr(b.getNamedAttr(marker, b.getUnitAttr()));
    for (Value value : candidates) {
      if (llvm::all_of(value.getUsers(),
                       [&](Operation *user) { return hoisted.contains(user); }))
        continue;
      unsigned position = results.size();
      results.push_back(prepared.lookup(value));
      (void)main.insertArgument(position, value.getType(), attributes,
                                value.getLoc());
      value.replaceAllUsesWith(main.getArgument(position));
    }
    func::ReturnOp::create(b, results);
    prepare.setType(b.getFunctionType(prepare.getArgumentTypes(),
                                      ValueRange(results).getTypes()));

    eraseDeadOps(main.front());
    BitVector unused(main.getNumArguments());
    for (unsigned weight : isWeight.set_bits())
      unused.set(results.size() + weight);
    (void)main.eraseArguments(unused);
  }
};
} // namespace

} // namespace mlir::lowering
