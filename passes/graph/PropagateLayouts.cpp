#include "graph/Passes.h"

#include "graph/Epilogues.h"
#include "graph/ReshapeOrder.h"
#include "graph/ResizeCosts.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "support/Builders.h"
#include "support/Constants.h"
#include "support/ControlFlow.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_PROPAGATELAYOUTS
#include "graph/Passes.h.inc"

/// A layout: the op's dimensions, from outermost to innermost in memory.
using Order = SmallVector<int64_t>;

static bool keepsOrder(AffineMap map) {
  SmallVector<unsigned> loops;
  for (AffineExpr result : map.getResults())
    if (auto loop = dyn_cast<AffineDimExpr>(result))
      loops.push_back(loop.getPosition());
  return llvm::is_sorted(loops);
}

/// Makes `op` read the sources of the transposes and broadcasts before it.
static void absorbViews(linalg::GenericOp op, Constants &constants) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    auto view = input->get().getDefiningOp<linalg::GenericOp>();
    if (!view || !isView(view))
      continue;
    // A weight is better transposed once, in advance.
    AffineMap viewMap = view.getIndexingMapsArray().front();
    if (!viewMap.isProjectedPermutation(/*allowZeroInResults=*/true) ||
        (!keepsOrder(viewMap) && constants.contains(input->get()) &&
         !constants.contains(op.getResult(0))))
      continue;
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    AffineMap &map = maps[input->getOperandNumber()];
    map = viewMap.compose(map);
    if (!inversePermutation(concatAffineMaps(maps, op.getContext())))
      continue;
    input->set(view.getInputs().front());
    absorbLocation(op, view);
    op.setIndexingMapsAttr(Builder(op).getAffineMapArrayAttr(maps));
  }
}

/// The layout of the first activation that `op` reads whole but out of order.
static std::optional<Order> chooseOrder(linalg::GenericOp op,
                                        Constants &constants) {
  int64_t rank = op.getNumParallelLoops();
  for (OpOperand *input : op.getDpsInputOperands()) {
    SetVector<int64_t> order;
    for (AffineExpr result : op.getMatchingIndexingMap(input).getResults())
      for (int64_t loop = 0; loop < rank; ++loop)
        if (result.isFunctionOfDim(loop))
          order.insert(loop);
    if (int64_t(order.size()) == rank && !llvm::is_sorted(order) &&
        !constants.contains(input->get()))
      return Order(order.getArrayRef());
  }
  return std::nullopt;
}

/// For a gather from a transpose, the order in which it copies the source's
/// rows, if it takes those whole and they fill a vector.
static std::optional<Order> chooseGatherOrder(linalg::GenericOp op,
                                              Constants &constants) {
  constexpr int64_t kShortestRow = 8;
  auto reads = op.getOps<tensor::ExtractOp>();
  if (!hasLabel(op, "gather") || !llvm::hasSingleElement(reads))
    return std::nullopt;
  tensor::ExtractOp read = *reads.begin();
  auto undone = matchTranspose(read.getTensor().getDefiningOp());
  if (!undone || undone->empty() || constants.contains(read.getTensor()))
    return std::nullopt;
  int64_t dim = invertPermutationVector(*undone).back();
  auto loop = read.getIndices()[dim].getDefiningOp<linalg::IndexOp>();
  auto order = llvm::to_vector(llvm::seq<int64_t>(op.getNumLoops()));
  if (!loop || loop.getDim() + 1 == order.size() ||
      typeOf(read.getTensor()).getDimSize(dim) < kShortestRow)
    return std::nullopt;
  auto *moved = order.begin() + loop.getDim();
  std::rotate(moved, moved + 1, order.end());
  return order;
}

static void permuteLoops(ImplicitLocOpBuilder &b, linalg::GenericOp op,
                         const Order &order) {
  Order position = invertPermutationVector(order);
  llvm::append_range(position,
                     llvm::seq<int64_t>(order.size(), op.getNumLoops()));
  AffineMap oldLoops = AffineMap::getPermutationMap(position, b.getContext());
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (AffineMap &map : MutableArrayRef(maps).take_front(op.getNumDpsInputs()))
    map = map.compose(oldLoops);
  op.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
  op.walk(
      [&](linalg::IndexOp index) { index.setDim(position[index.getDim()]); });

  for (OpOperand &output : op.getOutputsMutable()) {
    Value permuted = tensor::EmptyOp::create(
        b, applyPermutation(getSizes(b, output.get()), order),
        getElementTypeOrSelf(output.get()));
    if (auto fill = output.get().getDefiningOp<linalg::FillOp>())
      permuted =
          linalg::FillOp::create(b, fill.getInputs(), permuted).getResult(0);
    output.set(permuted);
    op.getTiedOpResult(&output).setType(permuted.getType());
  }
}

static bool canPermute(linalg::GenericOp op) {
  if (op->hasAttr(LoweringDialect::RepeatsAttrHelper::getNameStr()))
    return false;
  return !isView(op) && llvm::all_of(op.getOutputsMutable(), [&](auto &output) {
    AffineMap map = op.getMatchingIndexingMap(&output);
    return isa_and_present<tensor::EmptyOp, linalg::FillOp>(
               output.get().getDefiningOp()) &&
           ArrayRef(getLoops(op.getContext(), op.getNumParallelLoops())) ==
               map.getResults();
  });
}

/// The operands of a data-movement op that have its result's dimensions.
static MutableArrayRef<OpOperand> getMovedOperands(Operation *op) {
  if (auto concat = dyn_cast<ConcatOp>(op))
    return op->getOpOperands().take_front(concat.getInputs().size());
  return op->getOpOperands().take_front(
      isa<SliceOp, PadOp, ResizeOp, GroupNormOp>(op));
}

static bool canRunIn(Operation *op, const Order &order) {
  if (auto resize = dyn_cast<ResizeOp>(op))
    return !makesPlanes(resize);
  auto norm = dyn_cast<GroupNormOp>(op);
  return !norm ||
         (!norm.getChannelsLast() && order.front() == 0 && order.back() == 1);
}

static std::optional<Order> chooseOrder(SizedOp op, Constants &constants) {
  for (OpOperand &operand : getMovedOperands(op)) {
    auto undone = matchTranspose(operand.get().getDefiningOp());
    if (!undone || constants.contains(operand.get()))
      continue;
    if (Order order = invertPermutationVector(*undone); canRunIn(op, order))
      return order;
  }
  return std::nullopt;
}

static void permuteDims(ImplicitLocOpBuilder &b, SizedOp op,
                        const Order &order) {
  Value result = op->getResult(0);
  Sizes sizes = applyPermutation(getSizes(b, result), order);
  for (OpOperand &operand : getMovedOperands(op))
    operand.set(createTranspose(b, operand.get(), order));
  result.setType(getTensorType(sizes, getElementTypeOrSelf(result)));
  op.getSizesMutable().assign(getDynamicSizes(b, typeOf(result), sizes));

  Order position = invertPermutationVector(order);
  auto permute = [&](ValueRange values) {
    return applyPermutation(llvm::to_vector(values), order);
  };
  llvm::TypeSwitch<Operation *>(op)
      .Case<SliceOp, PadOp>([&](auto op) {
        op.getOffsetsMutable().assign(permute(op.getOffsets()));
        op.getStridesMutable().assign(permute(op.getStrides()));
      })
      .Case([&](ConcatOp op) { op.setAxis(position[op.getAxis()]); })
      .Case([&](GroupNormOp op) { op.setChannelsLast(true); })
      .Case([&](ResizeOp op) {
        op.setAxes(llvm::map_to_vector(
            op.getAxes(), [&](int64_t axis) { return position[axis]; }));
      });
}

/// Gives the users of `op`, now computed in `order`, the values they had.
static void transposeBack(ImplicitLocOpBuilder &b, Operation *op,
                          const Order &order) {
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    Value restored = createTranspose(b, result, invertPermutationVector(order));
    result.replaceAllUsesExcept(restored, restored.getDefiningOp());
  }
}

/// Reshapes a transpose's source instead of its result, if that is possible.
static void sinkThroughReshape(ImplicitLocOpBuilder &b, ReshapeOp op,
                               Constants &constants) {
  Operation *transpose = op.getSource().getDefiningOp();
  std::optional<Order> undone = matchTranspose(transpose);
  if (!undone || constants.contains(op.getSource()))
    return;
  Sizes sizes = getSizes(b, op);
  std::optional<Order> order = findOrderAfterReshape(
      getSizes(b, op.getSource()), invertPermutationVector(*undone), sizes);
  if (!order)
    return;
  Value stored = createReshape(b, transpose->getOperand(0),
                               applyPermutation(sizes, *order));
  Value restored = createTranspose(b, stored, invertPermutationVector(*order));
  if (restored.getType() == op.getType())
    op.replaceAllUsesWith(restored);
}

/// Has a branch yield the sources of transposes that both its sides end in.
static void sinkOutOfBranch(scf::IfOp op, OpResult result) {
  OpOperand *yielded[] = {
      &op.thenYield()->getOpOperand(result.getResultNumber()),
      &op.elseYield()->getOpOperand(result.getResultNumber())};
  auto undone = matchTranspose(yielded[0]->get().getDefiningOp());
  if (!undone || undone != matchTranspose(yielded[1]->get().getDefiningOp()))
    return;
  Order order = invertPermutationVector(*undone);
  RankedTensorType type = typeOf(result);
  RankedTensorType stored =
      type.clone(applyPermutation(type.getShape(), order));
  auto bind = result.hasOneUse() ? dyn_cast<BindSizesOp>(*result.user_begin())
                                 : nullptr;
  if (!bind && !type.hasStaticShape())
    return;
  for (OpOperand *operand : yielded) {
    ImplicitLocOpBuilder b(op.getLoc(), operand->getOwner());
    operand->set(
        createCast(b, operand->get().getDefiningOp()->getOperand(0), stored));
  }
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value whole = result;
  if (bind) {
    b.setInsertionPoint(bind);
    Sizes sizes = applyPermutation(getSizes(b, bind), order);
    bind.getSizesMutable().assign(getDynamicSizes(b, stored, sizes));
    whole = bind;
    whole.setType(stored);
  }
  result.setType(stored);
  b.setInsertionPointAfterValue(whole);
  Value restored = createTranspose(b, whole, *undone);
  whole.replaceAllUsesExcept(restored, restored.getDefiningOp());
}

/// A transpose that only moves dimensions of size 1 moves no data.
static void simplifyTranspose(Operation *op) {
  std::optional<Order> order = matchTranspose(op);
  if (!order)
    return;
  Value source = op->getOperand(0);
  llvm::erase_if(
      *order, [&](int64_t dim) { return typeOf(source).getDimSize(dim) == 1; });
  if (!llvm::is_sorted(*order))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  replaceOp(b, op, createReshape(b, source, getSizes(b, op->getResult(0))));
}

static void propagate(Operation *op, Constants &constants) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  std::optional<Order> order;
  if (needsChannelsLast(op) ||
      (isa<PadOp>(op) && llvm::any_of(op->getUsers(), needsChannelsLast)))
    return;
  if (auto branch = dyn_cast<scf::IfOp>(op->getParentOp());
      branch && branch.elseBlock() && op == branch.elseYield()) {
    for (OpResult result : branch.getResults())
      sinkOutOfBranch(branch, result);
  } else if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    absorbViews(generic, constants);
    if (canPermute(generic) && !(order = chooseOrder(generic, constants)))
      order = chooseGatherOrder(generic, constants);
    if (order)
      permuteLoops(b, generic, *order);
    // Two transposes have cancelled.
    auto rest = matchTranspose(op);
    if (rest && isIdentityPermutation(*rest) &&
        op->getOperand(0).getType() == op->getResult(0).getType())
      op->getResult(0).replaceAllUsesWith(op->getOperand(0));
  } else if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    sinkThroughReshape(b, reshape, constants);
  } else if (auto sized = dyn_cast<SizedOp>(op)) {
    if ((order = chooseOrder(sized, constants)))
      permuteDims(b, sized, *order);
  }
  if (order)
    transposeBack(b, op, *order);
}

namespace {
struct PropagateLayouts : impl::PropagateLayoutsBase<PropagateLayouts> {
  void runOnOperation() override {
    if (getOperation().isExternal())
      return;
    Block &body = getOperation().front();
    Constants constants(getOperation());
    for (Operation *op : getGraphOps(body))
      propagate(op, constants);
    for (Operation *op : getGraphOps(body))
      simplifyTranspose(op);
    eraseDeadOps(body);
  }
};
} // namespace

} // namespace mlir::lowering
