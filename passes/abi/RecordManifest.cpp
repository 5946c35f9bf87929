#include "abi/Passes.h"

#include "abi/Costs.h"
#include "emit/Buffers.h"
#include "support/Schedules.h"
#include "support/Target.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_RECORDMANIFEST
#include "abi/Passes.h.inc"

static DictionaryAttr describeChoices(Operation *kernel) {
  NamedAttrList fields = describeSchedule(kernel->getAttr(kScheduleAttr));
  if (auto fusion = kernel->getAttrOfType<DictionaryAttr>(kFusionAttr))
    fields.append(fusion.getValue());
  return fields.getDictionary(kernel->getContext());
}

static SmallVector<Attribute> listKernels(Builder &b, ModuleOp module,
                                          TargetAttr target) {
  SymbolTable symbols(module);
  SmallVector<Attribute> kernels;
  for (auto function : module.getOps<func::FuncOp>()) {
    llvm::MapVector<StringAttr, int64_t> calls;
    function.walk(
        [&](CallOp call) { ++calls[call.getCalleeAttr().getAttr()]; });
    for (auto [name, count] : calls) {
      SmallVector<NamedAttribute> entry = {
          {"name", name},
          {"calls", b.getI64IntegerAttr(count)},
          {"function", function.getNameAttr()},
          {"target", b.getStringAttr(nameTarget(target))}};
      Operation *kernel = symbols.lookup(name);
      if (kernel->hasAttr(kSymbolAttr))
        continue;
      if (Attribute structure = kernel->getAttr(kStructureAttr))
        entry.emplace_back("structure", structure);
      if (kernel->hasAttr(kScheduleAttr))
        entry.emplace_back("schedule", describeChoices(kernel));
      kernels.push_back(b.getDictionaryAttr(entry));
    }
  }
  return kernels;
}

/// `"node"("module"("file":line))` of the root op, or of the composite that it
/// was in.
static void describeOrigin(Builder &b, Location location, NamedAttrList &site) {
  if (auto fused = dyn_cast<FusedLoc>(location))
    return describeOrigin(b, fused.getLocations().front(), site);
  if (auto inlined = dyn_cast<CallSiteLoc>(location))
    return describeOrigin(b, inlined.getCaller(), site);
  auto node = dyn_cast<NameLoc>(location);
  auto module = node ? dyn_cast<NameLoc>(node.getChildLoc()) : nullptr;
  site.set("node", node ? node.getName() : b.getStringAttr(""));
  site.set("module", module ? module.getName() : b.getStringAttr(""));
}

/// Lists the calls in `main`, and marks each with its position in the list.
static SmallVector<Attribute> numberSites(Builder &b, ModuleOp module) {
  SymbolTable symbols(module);
  SmallVector<Attribute> sites;
  auto main = symbols.lookup<func::FuncOp>("main");
  if (!main)
    return sites;
  main.walk([&](CallOp call) {
    auto kernel = symbols.lookup<func::FuncOp>(call.getCallee());
    if (kernel.isExternal())
      return;
    NamedAttrList site;
    site.set("kernel", kernel.getNameAttr());
    site.set("flops", countFlops(kernel));
    site.set("bytes", countBytes(kernel));
    describeOrigin(b, call.getLoc(), site);
    call->setAttr(kSiteAttr, b.getI64IntegerAttr(int64_t(sites.size())));
    sites.push_back(site.getDictionary(b.getContext()));
  });
  return sites;
}

/// The positions of the first `count` arguments of `main` of which no kernel
/// reads much.
static SmallVector<int64_t> listSeldomRead(ModuleOp module, size_t count) {
  SymbolTable symbols(module);
  auto main = symbols.lookup<func::FuncOp>("main");
  if (!main)
    return {};
  auto readsLittle = [&](OpOperand &use) {
    auto call = dyn_cast<CallOp>(use.getOwner());
    if (!call || use.getOperandNumber() >= call.getInputs().size())
      return false;
    auto kernel = symbols.lookup<func::FuncOp>(call.getCallee());
    return !kernel.isExternal() &&
           isSeldomRead(kernel.getArgument(use.getOperandNumber()));
  };
  SmallVector<int64_t> positions;
  for (BlockArgument constant : main.getArguments().take_front(count))
    if (llvm::all_of(constant.getUses(), readsLittle))
      positions.push_back(constant.getArgNumber());
  return positions;
}

namespace {
struct RecordManifest : impl::RecordManifestBase<RecordManifest> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<TargetAttr> target = getTarget(module);
    if (failed(target))
      return signalPassFailure();

    Builder b(module);
    SmallVector<int64_t> constants;
    if (auto prepare = module.lookupSymbol<func::FuncOp>("prepare"))
      for (Type type : prepare.getResultTypes())
        constants.push_back(cast<ShapedType>(type).getNumElements() *
                            getElementBytes(type));
    SetVector<Attribute> checks;
    module.walk([&](AssertOp op) { checks.insert(op.getMessageAttr()); });
    for (auto function : module.getOps<func::FuncOp>())
      if (Attribute failure = function->getAttr(kFailureAttr))
        checks.insert(failure);

    SmallVector<NamedAttribute> chip = {
        {"triple", b.getStringAttr(target->getTriple())},
        {"chip", b.getStringAttr(target->getChip())},
        {"features", b.getStringAttr(target->getFeatures())}};
    SmallVector<NamedAttribute> manifest = {
        {"target", b.getDictionaryAttr(chip)},
        {"constants", b.getI64ArrayAttr(constants)},
        {"seldom_read",
         b.getI64ArrayAttr(listSeldomRead(module, constants.size()))},
        {"checks", b.getArrayAttr(checks.getArrayRef())},
        {"kernels", b.getArrayAttr(listKernels(b, module, *target))},
        {"sites", b.getArrayAttr(numberSites(b, module))}};
    module->setAttr(kManifestAttr, b.getDictionaryAttr(manifest));
  }
};
} // namespace

} // namespace mlir::lowering
