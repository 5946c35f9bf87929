#include "graph/Epilogues.h"

#include "support/Builders.h"
#include "support/Kernels.h"

namespace mlir::lowering {

/// Bounds the code in a tile's loop, and the emitter's recursion.
constexpr size_t kLongestEpilogue = 32;

/// The most floats that a register holds on any target.
constexpr int64_t kVectorElements = 16;

bool needsChannelsLast(Operation *op) {
  constexpr int64_t kLongRow = 128, kSmallWindow = 9;
  if (!hasLabel(op, "window_conv") && !hasLabel(op, "window_phases"))
    return false;
  auto sum = cast<linalg::GenericOp>(op);
  ArrayRef<int64_t> result = typeOf(sum.getResult(0)).getShape();
  SmallVector<int64_t> ranges = sum.getStaticLoopRanges();
  return result.back() >= kVectorElements &&
         sum.getIndexingMapsArray().back().getResults().back() ==
             sum.getIndexingMapsArray().front().getResults().back() &&
         (hasLabel(op, "window_phases") ||
          (estimateElements(result.end()[-2]) < kLongRow &&
           llvm::product_of(ArrayRef(ranges).drop_front(result.size())) >
               kSmallWindow));
}

/// The last size that is not 1.
static Size getRowSize(Value tensor) {
  Sizes sizes = getStatedShape(tensor);
  while (sizes.size() > 1 && isOneInteger(sizes.back()))
    sizes.pop_back();
  return sizes.empty() ? Builder(tensor.getContext()).getIndexAttr(1)
                       : sizes.back();
}

bool dividesLanes(ReshapeOp op, bool evenStatic) {
  Size from = getRowSize(op.getSource()), to = getRowSize(op);
  if (isEqualConstantIntOrValue(from, to))
    return false;
  std::optional<int64_t> row = getConstantIntValue(from);
  if (!row)
    return true;
  if (*row % kVectorElements == 0)
    return false;
  return !getConstantIntValue(to) || (evenStatic && *row > kVectorElements / 2);
}

/// True if `op` turns each element that it reads from `members` into exactly
/// one of its own. Only an op through which every element must pass may move
/// them, or two paths would disagree on where an element is. `Elements::store`
/// relies on this.
static bool canFollow(Operation *op, ArrayRef<Operation *> members,
                      bool isOnlyUser) {
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return isOnlyUser && !dividesLanes(reshape) &&
           llvm::count_if(members, llvm::IsaPred<ReshapeOp>) < kMostReshapes;
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || isRoot(op) || op->getNumResults() != 1)
    return false;

  SmallVector<AffineMap> maps;
  for (Operation *member : members) {
    for (OpOperand &use : member->getUses()) {
      if (!op->isAncestor(use.getOwner()))
        continue;
      if (use.getOwner() != op || !generic.isDpsInput(&use))
        return false;
      maps.push_back(generic.getMatchingIndexingMap(&use));
    }
  }
  if (!llvm::all_equal(maps))
    return false;
  AffineMap map = maps.front();
  if (map.isIdentity())
    return true;
  if (!isOnlyUser || !map.isPermutation())
    return false;
  // Moving the last dimension would scatter each vector, and so would moving
  // the short runs that a reshape has cut it into.
  int64_t row = typeOf(op->getResult(0)).getShape().back();
  ArrayRef<int64_t> original = typeOf(members.front()->getResult(0)).getShape();
  return map.getDimPosition(map.getNumResults() - 1) == map.getNumDims() - 1 &&
         (ShapedType::isDynamic(row) || row % kVectorElements == 0 ||
          original.empty() || row >= original.back());
}

SmallVector<Operation *> findEpilogue(Operation *root,
                                      function_ref<bool(Operation *)> isFree) {
  SmallVector<Operation *> members = {root};
  if (isa<ConcatOp, ScatterOp>(root) || root->getNumResults() != 1)
    return members;

  // Users of members that are not members. Once there are none, the last
  // member's result is all that the kernel has to store.
  SetVector<Operation *> outside;
  size_t complete = 1;
  bool isWidened = false;
  while (members.size() <= kLongestEpilogue) {
    for (Operation *user : members.back()->getUsers())
      outside.insert(root->getBlock()->findAncestorOpInBlock(*user));
    if (outside.empty())
      break;
    Operation *next =
        *llvm::min_element(outside, [](Operation *a, Operation *b) {
          return a->isBeforeInBlock(b);
        });
    if (!canFollow(next, members, outside.size() == 1) || !isFree(next))
      break;
    members.push_back(next);
    outside.remove(next);
    // It is the narrow elements that are to be stored.
    auto generic = dyn_cast<linalg::GenericOp>(next);
    if (generic && !isView(generic))
      isWidened = isWidening(next);
    if (outside.empty() && !isWidened)
      complete = members.size();
  }
  members.resize(complete);
  return members;
}

} // namespace mlir::lowering
