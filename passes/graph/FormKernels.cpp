#include "graph/Passes.h"

#include "graph/Epilogues.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/Constants.h"
#include "support/ControlFlow.h"
#include "support/FlatDims.h"
#include "support/Kernels.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_FORMKERNELS
#include "graph/Passes.h.inc"

namespace {

/// One way in which a kernel reads a tensor.
struct Access {
  /// Accesses with equal paths read equal indices, so they share the work.
  int64_t path = 0;
  int64_t depth = 0, reshapes = 0;
  bool repeatsElements = false;
  bool needsBuffer = false;
  /// The read picks elements by index, and may pick few.
  bool isGather = false;
  /// The read is likely to come to most elements several times, or to need
  /// whole rows.
  bool isDense = false;
  /// The read happens once, before the first call.
  bool inAdvance = false;
};

/// Decides which ops' results are stored, walking from users to producers.
class Planner {
public:
  explicit Planner(func::FuncOp function);

  bool isStored(Operation *op) const { return stored.contains(op); }

private:
  bool mustStore(Operation *op, ArrayRef<Access> reads);
  void readOperands(Operation *op, Access access);
  void read(Operation *reader, Value tensor, Access access);

  Constants constants;
  DenseSet<Operation *> stored, insideRootKernel;
  DenseMap<Operation *, SmallVector<Access>> accesses;
  int64_t paths = 0;
};

} // namespace

/// True for an op that a kernel can compute. Others stay in the function.
static bool isFusable(Operation *op) {
  if (isLiteral(op))
    return true;
  return op->getNumResults() > 0 && isTensor(op->getResult(0)) &&
         !isa<arith::ConstantOp, BarrierOp, BindSizesOp, ExternalOp, KernelOp>(
             op) &&
         !isControlFlow(op);
}

/// True if reading an element of the result costs little more than a load.
static bool isFree(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return true;
  auto isCheap = [](Operation &inner) {
    return isa<linalg::IndexOp, arith::IndexCastOp, arith::ExtFOp,
               linalg::YieldOp>(inner);
  };
  return isView(generic) || isWidening(op) ||
         llvm::all_of(*generic.getBody(), isCheap);
}

/// True for a transpose that changes the last dimension.
static bool movesRows(Operation *op) {
  auto order = matchTranspose(op);
  return order && !order->empty() &&
         order->back() + 1 != int64_t(order->size());
}

/// True for a softmax or a norm whose rows fill several vectors.
static bool hasLongRows(Operation *op) {
  constexpr int64_t kLongRow = 16;
  return isa<SoftmaxOp, NormalizeOp>(op) &&
         estimateElements(typeOf(op->getResult(0)).getShape().back()) >=
             kLongRow;
}

/// True for a view whose rows are not those of its source.
static bool gathersLanes(Operation *op) {
  auto view = dyn_cast<linalg::GenericOp>(op);
  if (!view || !isView(view) ||
      estimateElements(typeOf(view.getResult(0)).getShape()) >
          estimateElements(typeOf(op->getOperand(0)).getShape()))
    return false;
  ArrayRef<AffineExpr> index = view.getIndexingMapsArray().front().getResults();
  return !index.empty() && llvm::any_of(index.drop_back(), [&](AffineExpr at) {
    return at.isFunctionOfDim(view.getNumLoops() - 1);
  });
}

/// True for `i * n + j`, where `j` is the next loop and has the range `n`.
static bool joinsLoops(AffineExpr index, ArrayRef<int64_t> ranges) {
  SmallVector<AffineExpr> loops = getLoops(index.getContext(), ranges.size());
  return llvm::any_of(
      llvm::drop_begin(llvm::seq(ranges.size()), !ranges.empty()),
      [&](size_t j) {
        return ranges[j] > 0 && index == loops[j - 1] * ranges[j] + loops[j];
      });
}

static bool repeatsElements(linalg::GenericOp op, AffineMap map) {
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  SmallVector<AffineExpr> plain(map.getResults());
  llvm::erase_if(plain,
                 [&](AffineExpr index) { return joinsLoops(index, ranges); });
  if (!AffineMap::get(map.getNumDims(), 0, plain, op.getContext())
           .isProjectedPermutation(/*allowZeroInResults=*/true))
    return true;
  for (auto [loop, range] : llvm::enumerate(ranges))
    if (range != 1 && !map.isFunctionOfDim(loop))
      return true;
  return false;
}

/// True for a concatenation whose inputs go straight into another's result.
static bool isNested(Operation *op, Constants &constants) {
  constexpr int64_t kMostLevels = 3;
  int64_t level = 0;
  for (; isa<ConcatOp>(op) && op->hasOneUse(); ++level) {
    Operation *user = *op->user_begin();
    if (!isa<ConcatOp>(user) || user->getBlock() != op->getBlock() ||
        constants.contains(op->getResult(0)) !=
            constants.contains(user->getResult(0)))
      break;
    op = user;
  }
  return level % kMostLevels != 0;
}

Planner::Planner(func::FuncOp function) : constants(function) {
  SmallVector<Operation *> ops = getGraphOps(function.front());
  for (Operation *op : llvm::make_filter_range(ops, isRoot)) {
    if (isNested(op, constants)) {
      insideRootKernel.insert(op);
      continue;
    }
    bool isConstant = constants.contains(op->getResult(0));
    SmallVector<Operation *> members = findEpilogue(op, [&](Operation *next) {
      return !insideRootKernel.contains(next) && !stored.contains(next) &&
             constants.contains(next->getResult(0)) == isConstant;
    });
    stored.insert(members.pop_back_val());
    insideRootKernel.insert_range(members);
  }

  for (Operation *op : llvm::reverse(ops)) {
    if (!isFusable(op)) {
      for (Value used : isControlFlow(op) ? SetVector<Value>(llvm::from_range,
                                                             op->getOperands())
                                          : getUsedValues(op))
        if (isTensor(used) && used.getDefiningOp() &&
            isFusable(used.getDefiningOp()))
          stored.insert(used.getDefiningOp());
      continue;
    }
    SmallVector<Access> reads = accesses.lookup(op);
    if (!insideRootKernel.contains(op) && mustStore(op, reads))
      stored.insert(op);
    if (stored.contains(op)) {
      reads.assign(1, Access());
      reads[0].path = ++paths;
      reads[0].inAdvance = constants.contains(op->getResult(0));
    }
    for (const Access &access : reads)
      readOperands(op, access);
  }
}

bool Planner::mustStore(Operation *op, ArrayRef<Access> reads) {
  bool isConstant = constants.contains(op->getResult(0));
  auto forces = [&](const Access &access) {
    if (isa<DecodeOp>(op))
      return false;
    if (access.needsBuffer && !isa<ReshapeOp>(op))
      return true;
    if (isLiteral(op) || isa<tensor::EmptyOp, linalg::FillOp>(op))
      return false;
    if (isConstant && !access.inAdvance &&
        (!isFree(op) || matchTranspose(op) || gathersLanes(op) ||
         (isWidening(op) && !access.isGather)))
      return true;
    if (access.isDense && (access.isGather ? isa<PadOp>(op) : movesRows(op)))
      return true;
    return access.depth > kDeepestKernel ||
           (isa<ReshapeOp>(op) && access.reshapes >= kMostReshapes) ||
           (access.repeatsElements && !isFree(op));
  };
  return op->getNumResults() > 1 || llvm::any_of(reads, forces) ||
         (reads.size() > 1 && !isFree(op));
}

void Planner::readOperands(Operation *op, Access access) {
  ++access.depth;
  access.reshapes = isRoot(op) ? 0 : access.reshapes + isa<ReshapeOp>(op);
  auto generic = dyn_cast<linalg::GenericOp>(op);
  for (OpOperand &operand : op->getOpOperands()) {
    Access next = access;
    AffineMap map =
        generic ? generic.getMatchingIndexingMap(&operand) : AffineMap();
    if (!map || !map.isIdentity() || isRoot(op))
      next.path = ++paths;
    next.repeatsElements |= map && repeatsElements(generic, map);
    next.isDense |= needsChannelsLast(op) || hasLongRows(op);
    // Only along the last dimension does a resample keep what it has read.
    if (auto resample = dyn_cast<ResampleOp>(op))
      next.repeatsElements |=
          operand.getOperandNumber() > 0 ||
          int64_t(resample.getAxis()) < resample.getType().getRank() - 1;
    next.needsBuffer |= needsBuffer(operand);
    if (auto reshape = dyn_cast<ReshapeOp>(op);
        reshape && !insideRootKernel.contains(op) &&
        reshape.getSource().getType().getRank() > 1 &&
        dividesLanes(reshape, stored.contains(op)))
      next.needsBuffer |= countFlatDims(reshape.getSource(), *op->getBlock()) <
                          reshape.getSource().getType().getRank();
    // A left factor's zero point is read once for each row.
    if (isa<DecodeOp>(op) && operand.getOperandNumber() > 0)
      next.needsBuffer = false;
    // Packing reads these, ahead of the kernel.
    for (PanelOperand panels : getPanelOperands(op))
      if (panels.operand == &operand)
        next.inAdvance = constants.contains(operand.get());
    read(op, operand.get(), next);
  }
  op->walk([&](tensor::ExtractOp extract) {
    Access next = access;
    next.path = ++paths;
    next.repeatsElements = next.isGather = true;
    next.isDense =
        estimateElements(typeOf(op->getResult(0)).getShape()) >
        2 * estimateElements(extract.getTensor().getType().getShape());
    read(op, extract.getTensor(), next);
  });
}

void Planner::read(Operation *reader, Value tensor, Access access) {
  Operation *producer = tensor.getDefiningOp();
  if (!producer || !isTensor(tensor))
    return;
  auto loop = reader->getParentOfType<LoopOp>();
  access.repeatsElements |= loop && !loop->isProperAncestor(producer);
  SmallVector<Access> &reads = accesses[producer];
  if (llvm::none_of(reads,
                    [&](Access other) { return other.path == access.path; }))
    reads.push_back(access);
}

/// True for a reshape of what is in memory already, which needs no copy.
static bool reshapesBuffer(Operation *op) {
  if (!isa<ReshapeOp>(op))
    return false;
  Operation *producer = op->getOperand(0).getDefiningOp();
  return !producer || !isFusable(producer);
}

namespace {
struct FormKernels : impl::FormKernelsBase<FormKernels> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    eraseDeadOps(function.front());
    Planner planner(function);
    for (Operation *op : getGraphOps(function.front())) {
      if (!planner.isStored(op) || reshapesBuffer(op))
        continue;
      ImplicitLocOpBuilder b(op->getLoc(), op);
      op->replaceAllUsesWith(createKernel(b, op->getResults(), isFusable));
    }
    function.walk([](BarrierOp op) { op.replaceAllUsesWith(op.getSource()); });
    eraseDeadOps(function.front());
  }
};
} // namespace

} // namespace mlir::lowering
