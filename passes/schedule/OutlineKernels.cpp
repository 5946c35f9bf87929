#include "schedule/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "support/Builders.h"
#include "support/Kernels.h"
#include "support/Schedules.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_OUTLINEKERNELS
#include "schedule/Passes.h.inc"

/// Enough of a hash to tell apart the kernels that share a name.
constexpr size_t kSuffixLength = 6;

/// Takes a scatter's target out of its kernel, and returns it. The kernel finds
/// those elements in its result's buffer.
static Value takeTarget(ScatterOp scatter) {
  Value target = scatter.getTarget();
  while (auto reshape = target.getDefiningOp<ReshapeOp>())
    target = reshape.getSource();
  ImplicitLocOpBuilder b(scatter.getLoc(), scatter);
  scatter.getTargetMutable().assign(tensor::EmptyOp::create(
      b, ArrayRef<int64_t>{0}, getElementTypeOrSelf(target)));
  eraseDeadOps(*scatter->getBlock());
  return target;
}

static void declareAndCall(ExternalOp op, SymbolTable &symbols) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto declaration = func::FuncOp::create(
      op.getLoc(), ("external." + op.getSymbol()).str(),
      b.getFunctionType(op.getInputs().getTypes(), op.getResultTypes()));
  declaration.setPrivate();
  declaration->setAttr(kSymbolAttr, op.getSymbolAttr());
  declaration->setAttr(kFailureAttr, op.getFailureAttr());
  op.replaceAllUsesWith(CallOp::create(b, op.getResultTypes(),
                                       symbols.insert(declaration),
                                       op.getInputs(), op.getSizes(), Value()));
  op.erase();
}

namespace {
struct OutlineKernels : impl::OutlineKernelsBase<OutlineKernels> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    llvm::StringMap<StringAttr> outlined;
    SmallVector<KernelOp> kernels;
    getOperation().walk([&](KernelOp kernel) { kernels.push_back(kernel); });

    getOperation().walk([&](ExternalOp op) { declareAndCall(op, symbols); });
    for (KernelOp kernel : kernels) {
      auto scatter = dyn_cast<ScatterOp>(getRoot(kernel.getBody().front()));
      Value init = scatter ? takeTarget(scatter) : Value();
      auto [function, inputs] = createKernelFunction(kernel);
      if (Attribute schedule = kernel.getScheduleAttr())
        (*function)->setAttr(kScheduleAttr, schedule);
      std::string hash = hashText(*function);
      // The root of a split kernel may equal another kernel, yet is tuned
      // apart.
      StringAttr &name = outlined[hash + kernel.getStructure().str()];
      if (!name) {
        if (Attribute fusion = kernel->getAttr(kFusionAttr))
          (*function)->setAttr(kFusionAttr, fusion);
        (*function)->setAttr(kStructureAttr, kernel.getStructureAttr());
        function->setName(
            (kernel.getName() + "_" + hash.substr(0, kSuffixLength)).str());
        name = symbols.insert(function.release());
      }
      ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
      kernel.replaceAllUsesWith(CallOp::create(b, kernel.getResultTypes(), name,
                                               inputs, kernel.getSizes(), init,
                                               scatter && scatter.getGrows()));
      kernel.erase();
    }
  }
};
} // namespace

} // namespace mlir::lowering
