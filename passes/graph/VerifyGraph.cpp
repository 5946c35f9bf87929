#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/SmallFloats.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_VERIFYGRAPH
#include "graph/Passes.h.inc"

static bool isSupported(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (auto integer = dyn_cast<IntegerType>(element))
    return integer.isSignless() &&
           llvm::is_contained({1u, 8u, 16u, 32u, 64u}, integer.getWidth());
  return element.isF32() || element.isF64() || element.isIndex();
}

/// One of the two steps between f32 and the bits of a 16-bit float.
static bool convertsHalf(Operation *op) {
  if (!isa<arith::BitcastOp, arith::ExtFOp, arith::TruncFOp>(op))
    return false;
  Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
  return isHalf(from) ? isSupported(to) : isHalf(to) && isSupported(from);
}

/// True if the results are indexed by the leading loops, the parallel ones.
static bool hasPlainResults(linalg::GenericOp op) {
  SmallVector<AffineExpr> loops =
      getLoops(op.getContext(), op.getNumParallelLoops());
  return llvm::all_of(op.getOutputsMutable(), [&](OpOperand &output) {
    return op.getMatchingIndexingMap(&output).getResults() == ArrayRef(loops);
  });
}

static bool isSupported(Operation *op) {
  bool isInGraph = isa<func::FuncOp, LoopOp, scf::IfOp>(op->getParentOp());
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return isInGraph && generic.hasPureTensorSemantics() &&
           hasPlainResults(generic);
  if (op->hasTrait<OpTrait::Elementwise>())
    return llvm::none_of(op->getResults(), isTensor);
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return isa<BlockArgument>(dim.getSource()) &&
           isa<func::FuncOp>(op->getParentOp()) && dim.getConstantIndex();
  if (isa<arith::ConstantOp, tensor::ExtractOp, linalg::IndexOp,
          linalg::YieldOp, YieldOp, scf::YieldOp>(op))
    return true;
  return isInGraph &&
         isa<func::ReturnOp, LoopOp, scf::IfOp, ScatterOp, ScanOp, ArgsortOp,
             OrderOp, linalg::FillOp, tensor::EmptyOp, tensor::FromElementsOp,
             AssertOp, BarrierOp, BindSizesOp, ExternalOp, ReshapeOp, SliceOp,
             PadOp, ConcatOp, DecodeOp, MatmulOp, ConvOp, CorrelateOp,
             AttentionOp, SoftmaxOp, NormalizeOp, ResampleOp, FourierOp>(op);
}

/// Starts an error with the name of the user's op, if `loc` has one.
static InFlightDiagnostic refuse(Location loc) {
  InFlightDiagnostic error = emitError(loc);
  if (auto named = loc->findInstanceOf<NameLoc>())
    error << named.getName().getValue() << ": ";
  return error;
}

namespace {
struct VerifyGraph : impl::VerifyGraphBase<VerifyGraph> {
  void runOnOperation() override {
    // One op of the user's becomes many, all with its location.
    DenseSet<Location> reported;
    auto checkTypes = [&](Location loc, TypeRange types) {
      for (Type type : types)
        if (!isSupported(type) && reported.insert(loc).second)
          refuse(loc) << "the back end has no code for "
                      << getElementTypeOrSelf(type)
                      << " values: convert them to float32";
    };
    func::FuncOp function = getOperation();
    function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
      // A literal has no line of its own, and its user is reported.
      if (isa<arith::ConstantOp>(op) || convertsHalf(op))
        return;
      checkTypes(op->getLoc(), op->getOperandTypes());
      checkTypes(op->getLoc(), op->getResultTypes());
      if (!isSupported(op) && reported.insert(op->getLoc()).second)
        refuse(op->getLoc()) << "the back end has no code for '"
                             << op->getName() << "' in this form";
    });
    if (!reported.empty())
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::lowering
