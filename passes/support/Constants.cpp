#include "support/Constants.h"

#include "dialect/Dialect.h"
#include "mlir/Transforms/RegionUtils.h"
#include "support/ControlFlow.h"

namespace mlir::lowering {

SetVector<Value> getUsedValues(Operation *op) {
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return used;
}

Constants::Constants(func::FuncOp function) {
  StringRef marker = LoweringDialect::ConstantAttrHelper::getNameStr();
  for (BlockArgument argument : function.getArguments())
    known[argument] = !!function.getArgAttr(argument.getArgNumber(), marker);
  // Asking in order keeps the recursion shallow.
  for (Operation *op : getGraphOps(function.front()))
    for (Value result : op->getResults())
      contains(result);
}

bool Constants::contains(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  bool constant = op && llvm::all_of(getUsedValues(op), [&](Value used) {
                    return contains(used);
                  });
  return known[value] = constant;
}

} // namespace mlir::lowering
