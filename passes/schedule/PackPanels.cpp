#include "schedule/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "support/Builders.h"
#include "support/ControlFlow.h"
#include "support/Kernels.h"
#include "support/Schedules.h"
#include "support/Winograd.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_PACKPANELS
#include "schedule/Passes.h.inc"

/// `[batch.., depth.., n]` as `[batch.., panel, depth.., columns]`.
static Value createPanels(ImplicitLocOpBuilder &b, Value matrix,
                          int64_t batchRank, int64_t columns) {
  Sizes sizes = getSizes(b, matrix);
  int64_t rank = sizes.size();
  Size panels = divideCeil(b, sizes.back(), columns);
  sizes.back() = multiply(b, panels, columns);
  Value padded =
      createPad(b, matrix, createZero(b, getElementTypeOrSelf(matrix)), sizes,
                SmallVector<int64_t>(rank, 0));

  SmallVector<AffineExpr> index = getLoops(b.getContext(), rank + 1);
  index.back() = index[batchRank] * columns + index.back();
  index.erase(index.begin() + batchRank);
  sizes.back() = b.getIndexAttr(columns);
  sizes.insert(sizes.begin() + batchRank, panels);
  return createView(b, sizes, {padded, index});
}

static void packOperand(KernelOp kernel, PanelOperand panels, int64_t columns) {
  // The operand's producers are repeated outside, where its sizes can be used.
  Block &body = kernel.getBody().front();
  ImplicitLocOpBuilder b(panels.operand->getOwner()->getLoc(), kernel);
  Operation *before = kernel->getPrevNode();
  IRMapping copies;
  for (Operation &op : body.without_terminator())
    b.clone(op, copies);
  Value packed = createPanels(b, copies.lookupOrDefault(panels.operand->get()),
                              panels.batchRank, columns);
  auto belongs = [&](Operation *op) {
    bool isNew = op->getBlock() == kernel->getBlock() &&
                 (!before || before->isBeforeInBlock(op));
    return isLiteral(op) || (isNew && isTensor(op->getResult(0)));
  };
  panels.operand->set(createKernel(b, packed, belongs, "pack").getResult(0));
  eraseDeadOps(body);
}

static void transformFilter(KernelOp kernel, ConvOp conv, int64_t patch) {
  ImplicitLocOpBuilder b(conv.getLoc(), kernel);
  Value transformed = Winograd(b, patch).transformFilter(conv.getFilter());
  auto belongs = [](Operation *op) { return isa<tensor::EmptyOp>(op); };
  conv.getTransformedMutable().assign(
      createKernel(b, transformed, belongs, "pack_winograd").getResult(0));
}

namespace {
struct PackPanels : impl::PackPanelsBase<PackPanels> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.isExternal())
        continue;
      for (KernelOp kernel : getGraphOps<KernelOp>(function.front())) {
        Operation *root = getRoot(kernel.getBody().front());
        int64_t columns = getPanelColumns(kernel.getScheduleAttr());
        if (columns == 0 || root->hasAttr("packed"))
          continue;
        for (PanelOperand panels : getPanelOperands(root))
          packOperand(kernel, panels, columns);
        root->setAttr("packed", UnitAttr::get(&getContext()));
        if (auto winograd =
                dyn_cast<WinogradScheduleAttr>(kernel.getScheduleAttr()))
          transformFilter(kernel, cast<ConvOp>(root), winograd.getPatch());
      }
      eraseDeadOps(function.front());
    }
  }
};
} // namespace

} // namespace mlir::lowering
