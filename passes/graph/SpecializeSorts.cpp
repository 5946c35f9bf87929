#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "support/OrderedBits.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_SPECIALIZESORTS
#include "graph/Passes.h.inc"

namespace {
/// A comparison that orders elements by one number of each.
struct Key {
  /// As the comparison's body computes it for the first element.
  Value number;
  bool isDescending, isUnsigned = false;
};
} // namespace

/// True if `second` is to the second element what `first` is to the first.
static bool mirrors(Value first, Value second, Block &body, int64_t depth = 0) {
  constexpr int64_t kDeepest = 10;
  if (first == body.getArgument(0) || second == body.getArgument(1))
    return first == body.getArgument(0) && second == body.getArgument(1);
  if (first == second && first.getParentBlock() != &body)
    return true;
  Operation *left = first.getDefiningOp(), *right = second.getDefiningOp();
  return left && right && depth < kDeepest && left->getBlock() == &body &&
         left->getName() == right->getName() && left->getNumResults() == 1 &&
         left->getNumRegions() == 0 && first.getType() == second.getType() &&
         left->getAttrDictionary() == right->getAttrDictionary() &&
         llvm::equal(
             left->getOperands(), right->getOperands(),
             [&](Value x, Value y) { return mirrors(x, y, body, depth + 1); });
}

static std::optional<Key> matchIntegerKey(Value precedes, Block &body) {
  auto compare = precedes.getDefiningOp<arith::CmpIOp>();
  StringRef name = compare ? stringifyEnum(compare.getPredicate()) : "";
  bool isGreater = name.ends_with("gt"), isUnsigned = name.starts_with("u");
  if ((!isGreater && !name.ends_with("lt")) ||
      compare.getLhs().getType().isIndex())
    return std::nullopt;
  if (mirrors(compare.getLhs(), compare.getRhs(), body))
    return Key{compare.getLhs(), isGreater, isUnsigned};
  if (mirrors(compare.getRhs(), compare.getLhs(), body))
    return Key{compare.getRhs(), !isGreater, isUnsigned};
  return std::nullopt;
}

/// `condition` for two `elements`, if it does no more than compare them.
static std::optional<bool> decide(Value condition, Block &body,
                                  ArrayRef<double> elements) {
  Operation *op = condition.getDefiningOp();
  if (auto compare = dyn_cast_if_present<arith::CmpFOp>(op)) {
    SmallVector<APFloat, 2> sides;
    for (Value side : op->getOperands())
      if (auto element = dyn_cast<BlockArgument>(side);
          element && element.getOwner() == &body)
        sides.emplace_back(elements[element.getArgNumber()]);
    if (sides.size() < 2)
      return std::nullopt;
    return arith::applyCmpPredicate(compare.getPredicate(), sides[0], sides[1]);
  }
  if (!isa_and_present<arith::AndIOp, arith::OrIOp>(op))
    return std::nullopt;
  std::optional<bool> lhs = decide(op->getOperand(0), body, elements);
  std::optional<bool> rhs = decide(op->getOperand(1), body, elements);
  if (!lhs || !rhs)
    return std::nullopt;
  return isa<arith::AndIOp>(op) ? *lhs && *rhs : *lhs || *rhs;
}

/// The order in which NaN is the largest. Comparisons can tell apart no more
/// cases than these three numbers make.
static std::optional<Key> matchFloatKey(Value precedes, Block &body) {
  constexpr double kRising[] = {0, 1, NAN};
  for (bool isDescending : {false, true}) {
    bool agrees = true;
    for (auto [i, first] : llvm::enumerate(kRising))
      for (auto [j, second] : llvm::enumerate(kRising))
        agrees &= decide(precedes, body, {first, second}) ==
                  (isDescending ? i > j : i < j);
    if (agrees)
      return Key{body.getArgument(0), isDescending};
  }
  return std::nullopt;
}

static IntegerType getSortedType(const Key &key) {
  return IntegerType::get(
      key.number.getContext(),
      std::max(32u, key.number.getType().getIntOrFloatBitWidth()));
}

static Value toSortedInteger(ImplicitLocOpBuilder &b, Value number,
                             const Key &key) {
  IntegerType type = getSortedType(key);
  Value largest = createLargestInteger(b, type), sorted;
  if (isa<FloatType>(number.getType())) {
    if (!number.getType().isF64())
      number = createConversion(b, number, b.getF32Type());
    // The sum makes 0 of -0.
    Value bits = arith::BitcastOp::create(
        b, type,
        arith::AddFOp::create(b, number, createFloat(b, number.getType(), 0)));
    Value isNan =
        arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, number, number);
    sorted = arith::SelectOp::create(b, isNan, largest, flipNegatives(b, bits));
  } else {
    sorted = createConversion(b, number, type, key.isUnsigned);
    if (key.isUnsigned)
      sorted = arith::XOrIOp::create(
          b, sorted, createInteger(b, type, llvm::minIntN(type.getWidth())));
  }
  return key.isDescending
             ? arith::XOrIOp::create(b, sorted, createInteger(b, type, -1))
             : sorted;
}

static Value createKeys(ImplicitLocOpBuilder &b, ArgsortOp op, const Key &key) {
  Value source = op.getKeys().front();
  Input whole = {source, getLoops(b.getContext(), typeOf(source).getRank())};
  auto compute = [&](ImplicitLocOpBuilder &b, ValueRange x) {
    Block &body = op.getBody().front();
    IRMapping copies;
    copies.map(body.getArguments(), ValueRange{x[0], x[0]});
    for (Operation &inner : body.without_terminator())
      b.clone(inner, copies);
    return toSortedInteger(b, copies.lookupOrDefault(key.number), key);
  };
  linalg::GenericOp keys =
      createMap(b, getSizes(b, source), getSortedType(key), whole, compute);
  eraseDeadOps(*keys.getBody());
  return keys.getResult(0);
}

/// The slices through which the sorted tensors are read, if they all take the
/// same stretch of the axis. Else none.
static SmallVector<SliceOp> findSlices(OrderOp op) {
  SmallVector<SliceOp> slices;
  uint64_t axis = op.getAxis();
  auto getStretch = [&](SliceOp slice) {
    return std::pair(slice.getOffsets()[axis], getStatedShape(slice)[axis]);
  };
  for (Operation *sorted : op->getUsers()) {
    if (!hasLabel(sorted, "sorted"))
      return {};
    for (Operation *user : sorted->getUsers()) {
      auto slice = dyn_cast<SliceOp>(user);
      if (!slice || slice->getBlock() != op->getBlock() ||
          !isOneInteger(slice.getStrides()[axis]) ||
          (!slices.empty() && getStretch(slice) != getStretch(slices.front())))
        return {};
      slices.push_back(slice);
    }
  }
  llvm::sort(slices,
             [](SliceOp a, SliceOp b) { return a->isBeforeInBlock(b); });
  return slices;
}

static void selectStretch(OrderOp op, ArrayRef<SliceOp> slices) {
  SliceOp first = slices.front();
  ImplicitLocOpBuilder b(op.getLoc(), first);
  uint64_t axis = op.getAxis();
  Sizes sizes = getSizes(b, op);
  sizes[axis] = getStatedShape(first)[axis];
  RankedTensorType type = getTensorType(sizes, b.getI64Type());
  Value stretch =
      OrderOp::create(b, type, op.getKeys(), first.getOffsets()[axis], axis,
                      getDynamicSizes(b, type, sizes));
  for (SliceOp slice : slices) {
    Value output = tensor::EmptyOp::create(
        b, sizes, getElementTypeOrSelf(slice.getType()));
    slice.getSourceMutable().assign(cloneOnto(
        b, slice.getSource().getDefiningOp(), ValueRange{stretch, output}));
    slice.getSource().setType(cast<RankedTensorType>(output.getType()));
    slice.getOffsetsMutable()[axis].assign(
        arith::ConstantIndexOp::create(b, 0));
  }
}

static void specialize(ArgsortOp op) {
  if (op.getKeys().size() != 1 ||
      op.getType().getDimSize(op.getAxis()) > INT32_MAX)
    return;
  Block &body = op.getBody().front();
  Value precedes = body.getTerminator()->getOperand(0);
  std::optional<Key> key = matchIntegerKey(precedes, body);
  if (!key && !(key = matchFloatKey(precedes, body)))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value keys = createKeys(b, op, *key);
  auto order = OrderOp::create(b, op.getType(), keys,
                               arith::ConstantIndexOp::create(b, 0),
                               op.getAxis(), op.getSizes());
  op.replaceAllUsesWith(order.getResult());
  if (SmallVector<SliceOp> slices = findSlices(order); !slices.empty())
    selectStretch(order, slices);
}

namespace {
struct SpecializeSorts : impl::SpecializeSortsBase<SpecializeSorts> {
  void runOnOperation() override {
    SmallVector<ArgsortOp> sorts;
    getOperation().walk([&](ArgsortOp op) { sorts.push_back(op); });
    llvm::for_each(sorts, specialize);
    if (!sorts.empty())
      eraseDeadOps(getOperation().front());
  }
};
} // namespace

} // namespace mlir::lowering
