#include "schedule/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "schedule/Overrides.h"
#include "support/Builders.h"
#include "support/Constants.h"
#include "support/ControlFlow.h"
#include "support/Kernels.h"
#include "support/Schedules.h"
#include "support/Target.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_SPLITKERNELS
#include "schedule/Passes.h.inc"

constexpr llvm::StringLiteral kInputsField = "fuse_inputs",
                              kEpilogueField = "fuse_epilogue";

/// The ops that `root` computes as it reads them. A product's right side is
/// packed ahead in any case, and its decodes are part of its instruction.
static SetVector<Operation *> findFusedInputs(Operation *root) {
  SetVector<Value> used = getUsedValues(root);
  for (PanelOperand panels : getPanelOperands(root))
    used.remove(panels.operand->get());
  SetVector<Operation *> inputs;
  for (Value tensor : llvm::make_filter_range(used, isTensor)) {
    Operation *op = getUnderlying(tensor).getDefiningOp();
    if (op && op->getBlock() == root->getBlock() && !isFiller(op) &&
        !isa<DecodeOp, ConcatOp>(op))
      inputs.insert(op);
  }
  return inputs;
}

static bool hasEpilogue(Operation *root) {
  Value result = root->getBlock()->getTerminator()->getOperand(0);
  return getUnderlying(result).getDefiningOp() != root && isRoot(root);
}

/// Gives the part that has the root.
static KernelOp split(KernelOp kernel, bool storesInputs, bool storesRoot) {
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
  Block &body = kernel.getBody().front();
  IRMapping copies;
  SetVector<Operation *> loose;
  for (Operation &op : body.without_terminator())
    loose.insert(b.clone(op, copies));
  auto store = [&](ValueRange results, StringRef label) {
    KernelOp part = createKernel(
        b, results, [&](Operation *op) { return loose.contains(op); }, label);
    for (auto [result, stored] : llvm::zip_equal(results, part.getResults()))
      result.replaceAllUsesWith(stored);
    return part;
  };

  Operation *root = getRoot(body);
  if (storesInputs)
    for (Operation *input : findFusedInputs(root))
      store(copies.lookup(input)->getResults(), "inputs");
  KernelOp main;
  if (storesRoot)
    main = store(copies.lookup(root)->getResults(), "");
  auto results =
      llvm::map_to_vector(body.getTerminator()->getOperands(),
                          [&](Value result) { return copies.lookup(result); });
  KernelOp last = store(results, storesRoot ? "epilogue" : "");
  main = storesRoot ? main : last;
  main.setName(kernel.getName());
  main.setStructure(kernel.getStructure());
  kernel.replaceAllUsesWith(last);
  kernel.erase();
  for (Operation *op : loose)
    op->dropAllUses();
  for (Operation *op : loose)
    op->erase();
  return main;
}

static LogicalResult chooseFusion(KernelOp kernel, DictionaryAttr changes) {
  Builder b(kernel);
  Operation *root = getRoot(kernel.getBody().front());
  Attribute on = b.getI64IntegerAttr(1), off = b.getI64IntegerAttr(0);
  NamedAttrList fields;
  if (!findFusedInputs(root).empty())
    fields.set(kInputsField, on);
  if (hasEpilogue(root))
    fields.set(kEpilogueField, on);
  if (fields.empty())
    return success();
  for (NamedAttribute change : changes ? changes : b.getDictionaryAttr({})) {
    if (!fields.get(change.getName()))
      continue;
    if (change.getValue() != on && change.getValue() != off)
      return refuseSchedule(kernel)
             << change.getName().strref() << " must be 0 or 1";
    fields.set(change.getName(), change.getValue());
  }
  bool storesInputs = fields.get(kInputsField) == off;
  bool storesRoot = fields.get(kEpilogueField) == off;
  if (storesInputs || storesRoot)
    kernel = split(kernel, storesInputs, storesRoot);
  kernel->setAttr(kFusionAttr, fields.getDictionary(b.getContext()));
  return success();
}

namespace {
struct SplitKernels : impl::SplitKernelsBase<SplitKernels> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Overrides> chosen = readOverrides(overrides, getOperation());
    if (failed(chosen))
      return signalPassFailure();
    SmallVector<KernelOp> kernels;
    getOperation().walk([&](KernelOp kernel) { kernels.push_back(kernel); });
    for (KernelOp kernel : kernels)
      if (!kernel.getSchedule() &&
          failed(chooseFusion(kernel, chosen->lookup(kernel.getStructure()))))
        signalPassFailure();
  }
};
} // namespace

} // namespace mlir::lowering
