#include "support/Kernels.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "support/Builders.h"
#include "support/Constants.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"

namespace mlir::lowering {

bool isRoot(Operation *op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return generic.getNumReductionLoops() > 0;
  return isa<MatmulOp, ConvOp, CorrelateOp, AttentionOp, SoftmaxOp, NormalizeOp,
             ConcatOp, ScatterOp, ScanOp, ArgsortOp, OrderOp, ResampleOp,
             FourierOp>(op);
}

Operation *getRoot(Block &body) {
  for (Operation &op : llvm::reverse(body))
    if (isRoot(&op))
      return &op;
  return body.getTerminator()->getOperand(0).getDefiningOp();
}

SmallVector<PanelOperand> getPanelOperands(Operation *op) {
  if (auto matmul = dyn_cast<MatmulOp>(op))
    return {{&matmul.getRhsMutable(), int64_t(matmul.getBatchRank())}};
  if (auto conv = dyn_cast<ConvOp>(op))
    return {{&conv.getFilterMutable(), 1}};
  if (auto correlate = dyn_cast<CorrelateOp>(op))
    return {{&correlate.getFactorMutable(), 1}};
  if (auto attention = dyn_cast<AttentionOp>(op)) {
    int64_t batchRank = attention.getType().getRank() - 2;
    return {{&attention.getKeyMutable(), batchRank},
            {&attention.getValueMutable(), batchRank}};
  }
  return {};
}

bool needsBuffer(OpOperand &operand) {
  Operation *op = operand.getOwner();
  bool isFirst = operand.getOperandNumber() == 0;
  // Updates that read the target would keep it from being updated in place.
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return isFirst ||
           (!scatter.getGrows() && !scatter.getTarget().hasOneUse() &&
            !isFiller(scatter.getTarget().getDefiningOp()) &&
            operand.get() == scatter.getUpdates());
  if (auto fourier = dyn_cast<FourierOp>(op))
    return &operand == &fourier.getRootsMutable();
  return isa<ArgsortOp>(op) ||
         (isa<MatmulOp, ConvOp, CorrelateOp>(op) && isFirst);
}

SmallVector<int64_t> getLoopShape(Operation *root) {
  if (auto scatter = dyn_cast<ScatterOp>(root))
    return llvm::to_vector(typeOf(scatter.getUpdates())
                               .getShape()
                               .drop_front(scatter.getBatchRank()));
  SmallVector<int64_t> shape(typeOf(root->getResult(0)).getShape());
  if (std::optional<int64_t> axis = getSerialAxis(root))
    shape[*axis] = 1;
  for (int64_t dims = getRowRank(root); dims > 1; --dims) {
    int64_t inner = shape.pop_back_val();
    shape.back() = ShapedType::isDynamicShape({shape.back(), inner})
                       ? ShapedType::kDynamic
                       : shape.back() * inner;
  }
  return shape;
}

std::optional<int64_t> getSerialAxis(Operation *root) {
  if (auto scan = dyn_cast<ScanOp>(root))
    return scan.getAxis();
  if (auto argsort = dyn_cast<ArgsortOp>(root))
    return argsort.getAxis();
  if (auto order = dyn_cast<OrderOp>(root))
    return order.getAxis();
  return std::nullopt;
}

bool needsOneTask(Operation *root) {
  auto scatter = dyn_cast<ScatterOp>(root);
  if (!scatter || scatter.getBatchRank() == 0)
    return false;
  SmallVector<int64_t> window = getLoopShape(root);
  return llvm::any_of(scatter.getDims(),
                      [&](int64_t dim) { return window[dim] != 1; });
}

std::optional<int64_t> getSharedWindows(Operation *root) {
  auto scatter = dyn_cast<ScatterOp>(root);
  return scatter && !needsOneTask(root) ? scatter.getAscends() : std::nullopt;
}

int64_t getRowRank(Operation *root) {
  auto norm = dyn_cast<NormalizeOp>(root);
  return norm ? int64_t(norm.getRowRank()) : 1;
}

SmallVector<Value> getPieces(ConcatOp op) {
  SmallVector<Value> pieces;
  for (Value input : op.getInputs())
    if (auto inner = input.getDefiningOp<ConcatOp>())
      pieces.append(getPieces(inner));
    else
      pieces.push_back(input);
  return pieces;
}

bool areFewRows(ArrayRef<int64_t> rows) {
  constexpr int64_t kFewRows = 4;
  return ShapedType::isStaticShape(rows) && llvm::product_of(rows) <= kFewRows;
}

bool hasFewRows(MatmulOp op) {
  return areFewRows(
      op.getType().getShape().drop_front(op.getBatchRank()).drop_back());
}

bool interleavesPieces(Operation *root) {
  constexpr int64_t kWidest = 4;
  auto op = dyn_cast<ConcatOp>(root);
  if (!op || op.getAxis() == 0 || op.getType().getElementType().isInteger(1))
    return false;
  int64_t width = op.getType().getShape().back();
  return int64_t(op.getAxis()) + 1 == op.getType().getRank() && width > 1 &&
         width <= kWidest && llvm::all_of(op.getInputs(), [](Value piece) {
           return typeOf(piece).getShape().back() > 0 &&
                  !piece.getDefiningOp<ConcatOp>();
         });
}

std::optional<double> getGentleSlope(Operation *op) {
  constexpr double kSteepest = 4;
  auto hint = op->getAttrOfType<FloatAttr>(
      LoweringDialect::SlopeAttrHelper::getNameStr());
  if (hint && hint.getValueAsDouble() > 0 &&
      hint.getValueAsDouble() <= kSteepest)
    return hint.getValueAsDouble();
  return std::nullopt;
}

bool isLiteral(Operation *op) {
  Attribute value;
  if (!matchPattern(op, m_Constant(&value)))
    return false;
  return !isa<ElementsAttr>(value) || isa<SplatElementsAttr>(value);
}

static std::string joinSizes(ArrayRef<int64_t> shape) {
  auto spell = [](int64_t size) {
    return ShapedType::isDynamic(size) ? "N" : std::to_string(size);
  };
  return llvm::join(llvm::map_to_vector(shape, spell), "x");
}

static std::string getLabel(Block &body) {
  StringRef marker = LoweringDialect::LabelAttrHelper::getNameStr();
  Operation *root = getRoot(body);
  if (auto conv = dyn_cast<ConvOp>(root)) {
    ArrayRef<int64_t> filter = conv.getFilter().getType().getShape();
    return "conv" + joinSizes(filter.drop_front().drop_back(2));
  }
  std::string prefix;
  for (Operation &op : body) {
    if (auto label = op.getAttrOfType<StringAttr>(marker)) {
      if (&op == root || !isRoot(root))
        return label.str();
      prefix = label.str() + "_";
    }
  }
  if (!isa<linalg::GenericOp>(root))
    return prefix + root->getName().stripDialect().str();
  return prefix + (isRoot(root) ? "reduce" : "map");
}

/// Gives each use of a scalar literal its own copy. Which uses share one
/// depends on the rest of the program, and a kernel's text must not.
static void unshareLiterals(Block &body) {
  SmallVector<Operation *> ops;
  body.walk([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops)
    for (OpOperand &operand : op->getOpOperands())
      if (auto literal = operand.get().getDefiningOp<arith::ConstantOp>();
          literal && !isTensor(literal))
        operand.set(OpBuilder(op).clone(*literal)->getResult(0));
  for (Operation *op : ops)
    if (isa<arith::ConstantOp>(op) && op->use_empty())
      op->erase();
}

KernelOp createKernel(ImplicitLocOpBuilder &b, ValueRange results,
                      function_ref<bool(Operation *)> belongs,
                      StringRef label) {
  SetVector<Operation *> ops;
  ops.insert(results.front().getDefiningOp());
  for (size_t next = 0; next < ops.size(); ++next)
    for (Value used : getUsedValues(ops[next]))
      if (Operation *op = used.getDefiningOp(); op && belongs(op))
        ops.insert(op);

  // Producers are cloned as the results need them, and not in the order of
  // the function, so that equal kernels have equal text.
  auto kernel =
      KernelOp::create(b, results.getTypes(), *getStatedSizes(results.front()),
                       "", "", Attribute());
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&kernel.getBody());
  IRMapping copies;
  SmallVector<Location> locations;
  std::function<void(Operation *)> copy = [&](Operation *op) {
    if (!ops.remove(op))
      return;
    for (Value used : getUsedValues(op))
      copy(used.getDefiningOp());
    b.clone(*op, copies);
    if (!isFiller(op))
      locations.push_back(op->getLoc());
  };
  copy(results.front().getDefiningOp());
  YieldOp::create(b, llvm::map_to_vector(results, [&](Value result) {
                    return copies.lookup(result);
                  }));

  unshareLiterals(*body);

  Operation *root = getRoot(*body);
  locations.insert(locations.begin(), root->getLoc());
  kernel->setLoc(b.getFusedLoc(locations));
  std::string shape = joinSizes(typeOf(root->getResult(0)).getShape());
  kernel.setName((label.empty() ? getLabel(*body) : label.str()) +
                 (shape.empty() ? "" : "_" + shape));
  kernel.setStructure(hashText(*createKernelFunction(kernel).function));
  return kernel;
}

KernelFunction createKernelFunction(KernelOp kernel) {
  SetVector<Value> inputs;
  getUsedValuesDefinedAbove(kernel.getBody(), inputs);
  for (size_t next = 0; next < inputs.size(); ++next)
    if (isTensor(inputs[next]))
      inputs.insert_range(*getStatedSizes(inputs[next]));

  ImplicitLocOpBuilder b(kernel.getLoc(), kernel.getContext());
  auto function = func::FuncOp::create(
      b, "kernel",
      b.getFunctionType(ValueRange(inputs.getArrayRef()).getTypes(),
                        kernel.getResultTypes()));
  function.setPrivate();
  b.setInsertionPointToStart(function.addEntryBlock());
  IRMapping copies;
  copies.map(inputs, function.getArguments());
  auto lookup = [&](ValueRange values) {
    return llvm::map_to_vector(
        values, [&](Value value) { return copies.lookup(value); });
  };
  for (Value input : inputs)
    if (isTensor(input) && !typeOf(input).hasStaticShape())
      copies.map(input,
                 BindSizesOp::create(b, input.getType(), copies.lookup(input),
                                     lookup(*getStatedSizes(input))));
  Block &body = kernel.getBody().front();
  for (Operation &op : body.without_terminator())
    b.clone(op, copies);
  func::ReturnOp::create(b, lookup(body.getTerminator()->getOperands()));
  return {function, SmallVector<Value>(inputs.getArrayRef())};
}

std::string hashText(Operation *op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  auto flags = OpPrintingFlags().printGenericOpForm().useLocalScope();
  op->print(stream, flags.enableDebugInfo(false).assumeVerified());
  return llvm::toHex(llvm::BLAKE3::hash<16>(llvm::arrayRefFromStringRef(text)),
                     /*LowerCase=*/true);
}

} // namespace mlir::lowering
