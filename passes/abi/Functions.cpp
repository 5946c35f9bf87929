#include "abi/Functions.h"

#include "abi/Polls.h"
#include "emit/Buffers.h"
#include "lowering_abi.h"
#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::lowering {

constexpr int kAllocateSlot = offsetof(LoweringRuntime, allocate) / 8;
constexpr int kSiteSlot = offsetof(LoweringRuntime, site) / 8;
constexpr int kParallelForSlot = offsetof(LoweringRuntime, parallel_for) / 8;
constexpr int kRememberSlot = offsetof(LoweringHost, remember) / 8;

static bool remembers(Operation &op) {
  return op.walk([](RememberOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

void SlotFunction::begin(StringRef name, Type result, ArrayRef<Type> arguments,
                         LLVM::Linkage linkage) {
  function = LLVM::LLVMFuncOp::create(
      b, name, LLVM::LLVMFunctionType::get(result, arguments), linkage);
  b.setInsertionPointToStart(function.addEntryBlock(b));
}

void SlotFunction::loadArguments(Value slots) {
  for (BlockArgument argument : original.getArguments()) {
    Value slot = getSlot(slots, argument.getArgNumber());
    Type type = argument.getType();
    Value value;
    if (auto buffer = dyn_cast<MemRefType>(type))
      value = toBuffer(LLVM::LoadOp::create(b, pointer, slot), buffer);
    else if (type.isIndex())
      value = toIndex(LLVM::LoadOp::create(b, i64, slot));
    else
      value = LLVM::LoadOp::create(b, type, slot);
    values.map(argument, value);
  }
}

Value SlotFunction::getSlot(Value slots, int64_t number) {
  return LLVM::GEPOp::create(b, pointer, i64, slots, LLVM::GEPArg(number));
}

Value SlotFunction::toBuffer(Value data, MemRefType type) {
  auto descriptor =
      MemRefDescriptor::poison(b, b.getLoc(), types.convertType(type));
  descriptor.setAllocatedPtr(b, b.getLoc(), data);
  descriptor.setAlignedPtr(b, b.getLoc(), data);
  descriptor.setConstantOffset(b, b.getLoc(), 0);
  descriptor.setConstantStride(b, b.getLoc(), 0, 1);
  return UnrealizedConversionCastOp::create(b, type, Value(descriptor))
      .getResult(0);
}

Value SlotFunction::toIndex(Value integer) {
  return arith::IndexCastOp::create(b, b.getIndexType(), integer);
}

namespace {
/// The `LoweringTasks` of one parallel loop. It computes again whatever the
/// kernel computed before the loop, so the kernel's slots are all it needs.
class TasksFunction : SlotFunction {
public:
  TasksFunction(func::FuncOp kernel, const LLVMTypeConverter &types)
      : SlotFunction(kernel, types) {}

  LLVM::LLVMFuncOp build(ParallelOp loop, StringRef name) {
    begin(name, LLVM::LLVMVoidType::get(b.getContext()),
          {pointer, i64, i64, pointer}, LLVM::Linkage::Internal);
    loadArguments(function.getArgument(0));
    for (Operation &op : original.getOps())
      if (op.isBeforeInBlock(loop) && !isa<ParallelOp>(op) && !remembers(op))
        b.clone(op, values);

    Block &body = loop.getBody().front();
    values.map(body.getArgument(1), toBuffer(function.getArgument(3),
                                             getBufferType(b.getF32Type())));
    Value first = toIndex(function.getArgument(1));
    Value end = toIndex(function.getArgument(2));
    auto tasks =
        scf::ForOp::create(b, first, end, arith::ConstantIndexOp::create(b, 1));
    LLVM::ReturnOp::create(b, ValueRange());
    b.setInsertionPointToStart(tasks.getBody());
    values.map(body.getArgument(0), tasks.getInductionVar());
    for (Operation &op : body.without_terminator())
      b.clone(op, values);
    return function;
  }
};
} // namespace

void EntryFunction::build() {
  if (original.isPublic()) {
    begin(("lowering_" + original.getName()).str(), i32,
          {pointer, pointer, pointer}, LLVM::Linkage::External);
  } else {
    begin(original.getName(), i32, {pointer, pointer}, LLVM::Linkage::External);
    function.setVisibility_(LLVM::Visibility::Hidden);
  }
  if (original.isExternal())
    return function.getBody().front().erase();
  runtime = function.getArgument(0);
  loadArguments(function.getArgument(1));
  reserveCallSlots();
  values.map(&original.front(), b.getInsertionBlock());
  for (Block &block : llvm::drop_begin(original.getBody())) {
    Block *copy = b.createBlock(&function.getBody(), function.getBody().end());
    values.map(&block, copy);
    for (Value argument : block.getArguments())
      values.map(argument,
                 copy->addArgument(argument.getType(), argument.getLoc()));
  }
  for (Block *block : getBlocksSortedByDominance(original.getBody()))
    rewriteBlock(*block);
}

void EntryFunction::rewriteBlock(Block &block) {
  b.setInsertionPointToEnd(values.lookup(&block));
  for (Operation &op : block) {
    b.setLoc(op.getLoc());
    rewriteOp(&op);
  }
}

void EntryFunction::rewriteOp(Operation *op) {
  llvm::TypeSwitch<Operation *>(op)
      .Case<memref::AllocOp, AssertOp, ParallelOp, func::CallOp,
            func::ReturnOp>([&](auto op) { rewrite(op); })
      .Default([&](Operation *op) {
        b.clone(*op, values)->walk([&](RememberOp copy) { replace(copy); });
      });
}

void EntryFunction::replace(RememberOp op) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(op);
  Type buffer = op.getBuffer().getType();
  Value address = LLVM::AddOp::create(b, toSlotValue(op.getBuffer()),
                                      toBytes(op.getOffset(), buffer));
  Value data = LLVM::IntToPtrOp::create(b, pointer, address);
  callRuntime(kRememberSlot, LLVM::LLVMVoidType::get(b.getContext()),
              {data, toBytes(op.getCount(), buffer)});
  op.erase();
}

void EntryFunction::reserveCallSlots() {
  int64_t most = 0;
  for (auto call : original.getOps<func::CallOp>())
    most = std::max<int64_t>(most, call.getNumOperands());
  if (most == 0)
    return;
  Value all = LLVM::AllocaOp::create(b, pointer, i64,
                                     integer(i64, most - kRuntimeSlot));
  LLVM::StoreOp::create(b, runtime, all);
  callSlots = getSlot(all, -kRuntimeSlot);
}

Value EntryFunction::integer(Type type, int64_t value) {
  return LLVM::ConstantOp::create(b, type, value);
}

Value EntryFunction::toSlotValue(Value old) {
  Value value = values.lookupOrDefault(old);
  if (isa<MemRefType>(value.getType()))
    value = memref::ExtractAlignedPointerAsIndexOp::create(b, value);
  if (value.getType().isIndex())
    value = arith::IndexCastOp::create(b, i64, value);
  return value;
}

void EntryFunction::fillSlots(Value slots, ValueRange olds) {
  for (auto [number, old] : llvm::enumerate(olds)) {
    Value value = toSlotValue(old);
    LLVM::StoreOp::create(b, value, getSlot(slots, number));
  }
}

Value EntryFunction::toBytes(Value count, Type buffer) {
  Value elements = toSlotValue(count);
  return LLVM::MulOp::create(b, elements,
                             integer(i64, getElementBytes(buffer)));
}

Value EntryFunction::callRuntime(int slot, Type result, ValueRange arguments) {
  SmallVector<Value> operands = {
      LLVM::LoadOp::create(b, pointer, getSlot(runtime, slot)), runtime};
  llvm::append_range(operands, arguments);
  auto type = LLVM::LLVMFunctionType::get(
      result, llvm::to_vector(ValueRange(operands).drop_front().getTypes()));
  return LLVM::CallOp::create(b, type, operands).getResult();
}

void EntryFunction::returnUnless(Value carryOn, Value status) {
  Block *here = b.getInsertionBlock();
  Block *exit = b.createBlock(&function.getBody(), function.getBody().end());
  LLVM::ReturnOp::create(b, status);
  Block *next = b.createBlock(&function.getBody(), function.getBody().end());
  b.setInsertionPointToEnd(here);
  cf::CondBranchOp::create(b, carryOn, next, exit);
  b.setInsertionPointToEnd(next);
}

Value EntryFunction::isOk(Value status) {
  return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, status,
                              integer(i32, LOWERING_OK));
}

void EntryFunction::returnOnFailure(Value status) {
  returnUnless(isOk(status), status);
}

void EntryFunction::requireMemory(Value data) {
  Value succeeded = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ne, data,
                                         LLVM::ZeroOp::create(b, pointer));
  returnUnless(succeeded, integer(i32, LOWERING_OUT_OF_MEMORY));
}

void EntryFunction::rewrite(memref::AllocOp op) {
  Value data = callRuntime(kAllocateSlot, pointer,
                           toBytes(op.getDynamicSizes()[0], op.getType()));
  requireMemory(data);
  values.map(op.getResult(), toBuffer(data, op.getType()));
}

Value EntryFunction::statusOf(Attribute message) {
  return integer(i32, llvm::find(checks, message) - checks.begin() + 1);
}

void EntryFunction::rewrite(AssertOp op) {
  returnUnless(values.lookup(op.getCondition()), statusOf(op.getMessageAttr()));
}

void EntryFunction::rewrite(ParallelOp op) {
  std::string name =
      (original.getName() + ".tasks" + Twine(parallelLoops++)).str();
  LLVM::LLVMFuncOp tasks = TasksFunction(original, types).build(op, name);
  returnOnFailure(callRuntime(
      kParallelForSlot, i32,
      {LLVM::AddressOfOp::create(b, tasks), function.getArgument(1),
       toSlotValue(op.getTasks()), toBytes(op.getScratch(), b.getF32Type())}));
}

void EntryFunction::rewrite(func::CallOp op) {
  // A call with results is one of libm's, and not of a kernel.
  if (op.getNumResults() > 0) {
    b.clone(*op, values);
    return;
  }
  fillSlots(callSlots, op.getOperands());
  auto callKernel = [&](StringAttr symbol) {
    return LLVM::CallOp::create(b, i32, symbol, ValueRange{runtime, callSlots})
        .getResult();
  };
  if (DictionaryAttr external = externals.lookup(op.getCallee())) {
    announceSite(LOWERING_EXTERNAL_SITE);
    Value succeeded = isOk(callKernel(external.getAs<StringAttr>(kSymbolAttr)));
    return returnUnless(succeeded, statusOf(external.get(kFailureAttr)));
  }
  if (auto site = op->getAttrOfType<IntegerAttr>(kSiteAttr))
    announceSite(site.getInt());
  returnOnFailure(callKernel(op.getCalleeAttr().getAttr()));
}

void EntryFunction::announceSite(int64_t site) {
  Value number = integer(i64, site);
  LLVM::StoreOp::create(b, number, getSlot(runtime, kSiteSlot));
}

void EntryFunction::rewrite(func::ReturnOp op) {
  if (original.isPublic())
    fillSlots(function.getArgument(2), op.getOperands());
  LLVM::ReturnOp::create(b, integer(i32, LOWERING_OK));
}

} // namespace mlir::lowering
