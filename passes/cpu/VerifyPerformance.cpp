#include "cpu/Passes.h"

#include "emit/Buffers.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "support/Sizes.h"
#include "support/Target.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_VERIFYPERFORMANCE
#include "cpu/Passes.h.inc"

constexpr int64_t kLargestFrameBytes = int64_t{32} * 1024;

// What one core does in a cycle, roughly.
constexpr double kFlopsPerCycle = 32, kBytesPerCycle = 16;
constexpr double kScalarFlopsPerCycle = 2, kScalarBytesPerCycle = 4;

/// Estimates a sum of terms, as in cpu/Costs.h.
static double estimate(ArrayAttr terms) {
  double sum = 0;
  for (ArrayRef<int64_t> term : terms.getAsRange<DenseI64ArrayAttr>()) {
    SmallVector<int64_t> dynamic(term.size() - 1, ShapedType::kDynamic);
    sum += double(term.front()) * double(estimateElements(dynamic));
  }
  return sum;
}

/// The ops of `kernel` that are not in the `else` of a branch.
static SmallVector<Operation *> getUsualOps(func::FuncOp kernel) {
  SmallVector<Operation *> ops;
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    auto branch = dyn_cast<scf::IfOp>(op->getParentOp());
    if (branch && op->getParentRegion() == &branch.getElseRegion())
      return WalkResult::skip();
    ops.push_back(op);
    return WalkResult::advance();
  });
  return ops;
}

/// Shorter vectors are the ends of rows.
constexpr int64_t kFewestLanes = 4;

static bool isLoaded(Value value) {
  return value.getDefiningOp<memref::LoadOp>();
}

static bool isLane(Value value) {
  auto extract = value.getDefiningOp<vector::ExtractOp>();
  return extract &&
         extract.getSourceVectorType().getNumElements() >= kFewestLanes;
}

/// What `kernel` does one lane at a time, or nothing.
static StringRef findScalarWork(func::FuncOp kernel) {
  bool hasVectors = false;
  for (Operation *op : getUsualOps(kernel)) {
    hasVectors |= isa<vector::LoadOp, vector::StoreOp>(op);
    if (isa<vector::FromElementsOp>(op) &&
        op->getNumOperands() >= kFewestLanes &&
        llvm::all_of(op->getOperands(), isLoaded))
      return "loads";
    if (isa<memref::StoreOp>(op) && isLane(op->getOperand(0)))
      return "stores";
    if (isa<func::CallOp>(op) && llvm::any_of(op->getOperands(), isLane))
      return "calls libm for";
  }
  return hasVectors ? "" : "computes";
}

/// True if `kernel` stores only what it has loaded, in the same order or
/// transposed. Packing is a copy with a purpose.
static bool onlyCopies(func::FuncOp kernel, double flops) {
  if (flops > 0 || kernel.getName().starts_with("pack"))
    return false;
  if (kernel->getAttrOfType<TransposeScheduleAttr>(kScheduleAttr))
    return true;
  auto moves = [](Operation *op) {
    auto store = dyn_cast<vector::StoreOp>(op);
    auto load = store ? store.getValueToStore().getDefiningOp<vector::LoadOp>()
                      : nullptr;
    return !store ||
           (load && llvm::equal(load.getIndices(), store.getIndices()));
  };
  return llvm::all_of(getUsualOps(kernel), moves);
}

static int64_t countBits(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  if (!vector || !vector.getElementType().isIntOrFloat())
    return 0;
  return vector.getNumElements() * vector.getElementTypeBitWidth();
}

namespace {
struct VerifyPerformance : impl::VerifyPerformanceBase<VerifyPerformance> {
  using Base::Base;

  struct Work {
    double flops = 0, bytes = 0;

    double getCycles() const {
      return flops / kFlopsPerCycle + bytes / kBytesPerCycle;
    }
  };

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto manifest = module->getAttrOfType<DictionaryAttr>(kManifestAttr);
    FailureOr<TargetAttr> target = getTarget(module);
    if (failed(target))
      return signalPassFailure();
    if (!manifest) {
      report(module)
          << "the module has no manifest: run lowering-cpu-pipeline first";
      return;
    }

    llvm::MapVector<StringAttr, Work> kernels;
    for (auto site :
         manifest.getAs<ArrayAttr>("sites").getAsRange<DictionaryAttr>()) {
      Work &work = kernels[site.getAs<StringAttr>("kernel")];
      work.flops += estimate(site.getAs<ArrayAttr>("flops"));
      work.bytes += estimate(site.getAs<ArrayAttr>("bytes"));
    }
    double cycles = 0;
    for (const auto &[name, work] : kernels)
      cycles += work.getCycles();
    double tolerated = cycles * double(percent) / 100;

    SymbolTable symbols(module);
    for (const auto &[name, work] : kernels)
      checkKernel(symbols.lookup<func::FuncOp>(name), work, tolerated);
    if (auto main = symbols.lookup<func::FuncOp>("main"))
      checkCopies(main, tolerated);
    for (auto function : module.getOps<func::FuncOp>())
      checkFrame(function, *target);
  }

  InFlightDiagnostic report(Operation *op) {
    signalPassFailure();
    return emitError(op->getLoc());
  }

  void checkKernel(func::FuncOp kernel, const Work &work, double tolerated) {
    StringRef scalar = findScalarWork(kernel);
    double slowCycles =
        work.flops / kScalarFlopsPerCycle + work.bytes / kScalarBytesPerCycle;
    if (!scalar.empty() && slowCycles > tolerated)
      report(kernel) << "the kernel " << kernel.getName() << " " << scalar
                     << " one element at a time";
    if (scalar.empty() && work.getCycles() > tolerated &&
        onlyCopies(kernel, work.flops))
      report(kernel) << "the kernel " << kernel.getName()
                     << " only copies a tensor";
  }

  void checkCopies(func::FuncOp main, double tolerated) {
    main.walk([&](memref::CopyOp copy) {
      // A loop's buffer is copied only when it has to grow.
      if (copy->getParentOfType<scf::IfOp>())
        return;
      auto part = copy.getSource().getDefiningOp<memref::ReinterpretCastOp>();
      std::optional<int64_t> count =
          part ? getConstantIntValue(part.getMixedSizes()[0]) : std::nullopt;
      double bytes =
          2.0 * double(estimateElements(count.value_or(ShapedType::kDynamic)) *
                       getElementBytes(copy.getSource().getType()));
      if (bytes / kBytesPerCycle > tolerated)
        report(copy) << "main copies a whole tensor";
    });
  }

  void checkFrame(func::FuncOp function, TargetAttr target) {
    int64_t bytes = 0;
    function.walk([&](memref::AllocaOp op) {
      if (op.getType().getElementType().isIntOrIndexOrFloat())
        bytes +=
            op.getType().hasStaticShape()
                ? op.getType().getNumElements() * getElementBytes(op.getType())
                : kLargestFrameBytes + 1;
    });
    // A vector that the registers cannot hold lives on the stack.
    int64_t registerBits = target.getRegisters() * target.getVectorBits();
    function.walk([&](Operation *op) {
      int64_t bits = 0;
      for (Type type : op->getResultTypes())
        bits += countBits(type);
      if (bits <= registerBits)
        return;
      bytes += bits / 8;
      if (isa<scf::ForOp>(op))
        report(op) << "a loop of " << function.getName() << " carries " << bits
                   << " bits, and the registers hold " << registerBits;
    });
    if (bytes > kLargestFrameBytes)
      report(function) << "the stack frame of " << function.getName()
                       << " is above " << kLargestFrameBytes << " bytes";
  }
};
} // namespace

} // namespace mlir::lowering
