#include "cpu/Passes.h"

#include "cpu/Arena.h"
#include "cpu/Buffers.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_PLANMEMORY
#include "cpu/Passes.h.inc"

static SmallVector<Type> getBufferTypes(TypeRange tensors) {
  SmallVector<Type> types;
  for (Type tensor : tensors) {
    types.push_back(getBufferType(tensor));
    types.append(cast<ShapedType>(tensor).getNumDynamicDims(),
                 IndexType::get(tensor.getContext()));
  }
  return types;
}

namespace {

/// Rebuilds a function that calls kernels, with buffers in place of tensors.
class Planner {
public:
  Planner(func::FuncOp function, SymbolTable &symbols)
      : function(function), symbols(symbols), b(function.getLoc(), function) {}

  void rebuild() {
    auto rebuilt = func::FuncOp::create(
        b, function.getName(),
        b.getFunctionType(getBufferTypes(function.getArgumentTypes()),
                          getBufferTypes(function.getResultTypes())));
    b.setInsertionPointToStart(rebuilt.addEntryBlock());
    ValueRange arguments = rebuilt.getArguments();
    for (Value tensor : function.getArguments()) {
      size_t count = typeOf(tensor).getNumDynamicDims();
      values.map(tensor, arguments.front());
      argumentSizes[tensor] = arguments.slice(1, count);
      arguments = arguments.drop_front(1 + count);
    }

    // The arena's size is needed first, so whatever reads no tensor goes first.
    SmallVector<Operation *> later;
    for (Operation &op : function.getOps()) {
      if (readsNoData(&op))
        rewrite(&op);
      else
        later.push_back(&op);
    }
    allocateArena(later);
    for (Operation *op : later)
      rewrite(op);
    function.erase();
  }

private:
  bool readsNoData(Operation *op) {
    return !isa<CallOp, AssertOp, tensor::ExtractOp, func::ReturnOp>(op) &&
           areKnown(op->getOperands());
  }

  bool areKnown(ValueRange used) {
    return llvm::all_of(used, [&](Value v) { return values.contains(v); });
  }

  SmallVector<Value> lookup(ValueRange old) {
    return llvm::map_to_vector(old, [&](Value v) { return values.lookup(v); });
  }

  SmallVector<Value> getDynamicSizes(Value tensor) {
    if (isa<BlockArgument>(tensor))
      return argumentSizes[tensor];
    return lookup(*getStatedSizes(tensor));
  }

  Sizes getShape(Value tensor) {
    return getMixedValues(typeOf(tensor).getShape(), getDynamicSizes(tensor),
                          b);
  }

  Size countElements(Value tensor) { return product(b, getShape(tensor)); }

  Value allocate(Value tensor) {
    return memref::AllocOp::create(b, getBufferType(tensor.getType()),
                                   toValue(b, countElements(tensor)));
  }

  void allocateArena(ArrayRef<Operation *> steps) {
    DenseMap<Operation *, int64_t> stepOf;
    for (auto [step, op] : llvm::enumerate(steps))
      stepOf[op] = int64_t(step);
    SmallVector<Value> tensors;
    SmallVector<Temporary> temporaries;
    for (CallOp call : function.getOps<CallOp>()) {
      for (Value tensor : call.getResults()) {
        if (llvm::any_of(tensor.getUsers(), llvm::IsaPred<func::ReturnOp>) ||
            !areKnown(call.getSizes()))
          continue;
        int64_t last = stepOf[call], bytes = getElementBytes(tensor.getType());
        for (Operation *user : tensor.getUsers())
          last = std::max(last, stepOf[user]);
        tensors.push_back(tensor);
        temporaries.push_back(
            {stepOf[call], last, multiply(b, countElements(tensor), bytes),
             estimateElements(typeOf(tensor).getShape()) * bytes});
      }
    }
    if (tensors.empty())
      return;

    ArenaPlan plan = planArena(b, temporaries);
    Value arena = memref::AllocOp::create(b, getBufferType(b.getI8Type()),
                                          toValue(b, plan.bytes));
    for (auto [tensor, offset] : llvm::zip_equal(tensors, plan.offsets)) {
      Value count = toValue(b, countElements(tensor));
      values.map(tensor,
                 memref::ViewOp::create(b, getBufferType(tensor.getType()),
                                        arena, toValue(b, offset), count));
    }
  }

  void rewrite(Operation *op) {
    b.setLoc(op->getLoc());
    llvm::TypeSwitch<Operation *>(op)
        .Case<CallOp, func::ReturnOp, tensor::ExtractOp, arith::ConstantOp>(
            [&](auto op) { rewriteOp(op); })
        .Case([&](BindSizesOp op) {
          values.map(op.getResult(), values.lookup(op.getSource()));
        })
        .Case([&](tensor::DimOp op) {
          Size size = getShape(op.getSource())[*op.getConstantIndex()];
          values.map(op.getResult(), toValue(b, size));
        })
        .Default([&](Operation *op) { b.clone(*op, values); });
  }

  void rewriteOp(CallOp call) {
    SmallVector<Value> operands = lookup(call.getInputs());
    for (Value tensor : call.getResults()) {
      if (!values.contains(tensor))
        values.map(tensor, allocate(tensor));
      operands.push_back(values.lookup(tensor));
    }
    func::CallOp::create(b, call.getCallee(), TypeRange(), operands);
  }

  void rewriteOp(func::ReturnOp op) {
    SmallVector<Value> results;
    for (Value tensor : op.getOperands()) {
      Value buffer = values.lookup(tensor);
      // The caller owns each result, so it cannot be shared or borrowed.
      if (!tensor.getDefiningOp<CallOp>() ||
          llvm::is_contained(results, buffer))
        buffer = copy(tensor, buffer);
      results.push_back(buffer);
      results.append(getDynamicSizes(tensor));
    }
    func::ReturnOp::create(b, results);
  }

  Value copy(Value tensor, Value buffer) {
    Value result = allocate(tensor);
    Value count = result.getDefiningOp()->getOperand(0);
    Value sized = memref::ReinterpretCastOp::create(
        b, getBufferType(tensor.getType()), buffer, b.getIndexAttr(0),
        Size(count), Size(b.getIndexAttr(1)));
    memref::CopyOp::create(b, sized, result);
    return result;
  }

  void rewriteOp(tensor::ExtractOp op) {
    Size offset = b.getIndexAttr(0);
    for (auto [index, size] :
         llvm::zip_equal(lookup(op.getIndices()), getShape(op.getTensor())))
      offset = add(b, multiply(b, offset, size), index);
    Value element = memref::LoadOp::create(b, values.lookup(op.getTensor()),
                                           toValue(b, offset));
    if (op.getType().isInteger(1))
      element = arith::CmpIOp::create(b, arith::CmpIPredicate::ne, element,
                                      arith::ConstantIntOp::create(b, 0, 8));
    values.map(op.getResult(), element);
  }

  void rewriteOp(arith::ConstantOp op) {
    auto literal = dyn_cast<DenseElementsAttr>(op.getValue());
    if (!literal) {
      b.clone(*op, values);
      return;
    }
    Type element = getBufferType(op.getType()).getElementType();
    if (literal.getElementType() != element)
      literal = literal.mapValues(element,
                                  [](const APInt &bit) { return bit.zext(8); });
    literal = literal.reshape(
        RankedTensorType::get({literal.getNumElements()}, element));
    auto type = MemRefType::get({literal.getNumElements()}, element);
    ImplicitLocOpBuilder detached(b.getLoc(), b.getContext());
    StringAttr name = symbols.insert(memref::GlobalOp::create(
        detached, "literal", b.getStringAttr("private"), type, literal,
        /*constant=*/true, IntegerAttr()));
    values.map(op.getResult(), memref::CastOp::create(
                                   b, getBufferType(type),
                                   memref::GetGlobalOp::create(b, type, name)));
  }

  func::FuncOp function;
  SymbolTable &symbols;
  ImplicitLocOpBuilder b;
  IRMapping values;
  DenseMap<Value, SmallVector<Value>> argumentSizes;
};

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    auto areTensors = [](TypeRange types) {
      return llvm::all_of(types, llvm::IsaPred<RankedTensorType>);
    };
    for (auto function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (!function.isPublic())
        continue;
      if (!areTensors(function.getArgumentTypes()) ||
          !areTensors(function.getResultTypes())) {
        function.emitError("an entry point must take and return only tensors");
        return signalPassFailure();
      }
      Planner(function, symbols).rebuild();
    }
  }
};

} // namespace

} // namespace mlir::lowering
