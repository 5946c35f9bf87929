// Host functions whose buffers are on a GPU, and so are touched only through
// runtime/lowering_device.h.

#include "abi/Functions.h"

#include "emit/Buffers.h"
#include "lowering_device.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::lowering {

constexpr int kLaunchSlot = offsetof(LoweringDevice, launch) / 8;
constexpr int kCopySlot = offsetof(LoweringDevice, copy) / 8;
constexpr int kReadSlot = offsetof(LoweringDevice, read) / 8;
constexpr int kExpectSlot = offsetof(LoweringDevice, expect) / 8;
constexpr int kLiteralSlot = offsetof(LoweringDevice, literal) / 8;
constexpr int kScratchSlot = offsetof(LoweringDevice, scratch) / 8;

/// The `LoweringDeviceKernel` of `op`. Its code is only declared.
static LLVM::GlobalOp describeKernel(LaunchOp op) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(
      op.getLoc(), op->getParentOfType<ModuleOp>().getBody());
  Type pointer = LLVM::LLVMPointerType::get(b.getContext()),
       i64 = b.getI64Type();
  auto define = [&](StringRef suffix, Type type, Attribute value,
                    LLVM::Linkage linkage = LLVM::Linkage::Private) {
    return LLVM::GlobalOp::create(b, type, /*isConstant=*/true, linkage,
                                  (op.getKernel() + suffix).str(), value);
  };
  auto defineText = [&](StringRef suffix, StringRef text) {
    return define(suffix,
                  LLVM::LLVMArrayType::get(b.getI8Type(), text.size() + 1),
                  b.getStringAttr(text.str() + '\0'));
  };
  LLVM::GlobalOp parts[] = {
      defineText(".name", op.getKernel()),
      define(kDeviceCodeSuffix, b.getI8Type(), {}, LLVM::Linkage::External),
      defineText(".parameters", op.getParameters())};
  Type type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), {pointer, pointer, pointer, i64, i64});
  LLVM::GlobalOp kernel = define(".kernel", type, {});

  b.createBlock(&kernel.getInitializerRegion());
  SmallVector<Value> fields;
  for (LLVM::GlobalOp part : parts)
    fields.push_back(LLVM::AddressOfOp::create(b, part));
  for (IntegerAttr number : {op.getThreadsAttr(), op.getSharedBytesAttr()})
    fields.push_back(LLVM::ConstantOp::create(b, number));
  Value whole = LLVM::PoisonOp::create(b, type);
  for (auto [i, field] : llvm::enumerate(fields))
    whole = LLVM::InsertValueOp::create(b, whole, field, int64_t(i));
  LLVM::ReturnOp::create(b, whole);
  return kernel;
}

namespace {

class DeviceFunction : public EntryFunction {
public:
  using EntryFunction::EntryFunction;

private:
  void rewriteOp(Operation *op) override {
    llvm::TypeSwitch<Operation *>(op)
        .Case<LaunchOp, ScratchOp, LimitOp, ExpectOp, memref::CopyOp,
              memref::LoadOp, memref::GetGlobalOp>(
            [&](auto op) { useDevice(op); })
        .Default([&](Operation *op) { EntryFunction::rewriteOp(op); });
  }

  /// On the stack, outside of all loops.
  Value reserveSlots(size_t count) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(&function.front());
    return LLVM::AllocaOp::create(b, pointer, i64,
                                  integer(i64, int64_t(count)));
  }

  Value countBytes(Value buffer) {
    Value size = memref::DimOp::create(b, values.lookup(buffer), 0);
    return LLVM::MulOp::create(b, arith::IndexCastOp::create(b, i64, size),
                               integer(i64, getElementBytes(buffer.getType())));
  }

  Value locate(Value buffer, Value offset = {}) {
    Value address = toSlotValue(buffer);
    if (offset)
      address =
          LLVM::AddOp::create(b, address, toBytes(offset, buffer.getType()));
    return LLVM::IntToPtrOp::create(b, pointer, address);
  }

  void useDevice(LaunchOp op) {
    ValueRange arguments = op.getArguments();
    Value slots = reserveSlots(arguments.size()),
          lengths = reserveSlots(arguments.size());
    // The runtime compares whole slots with those of the last call.
    for (auto [number, argument] : llvm::enumerate(arguments)) {
      Value zero = integer(i64, 0);
      LLVM::StoreOp::create(b, zero, getSlot(slots, int64_t(number)));
      Value length =
          isa<MemRefType>(argument.getType()) ? countBytes(argument) : zero;
      LLVM::StoreOp::create(b, length, getSlot(lengths, int64_t(number)));
    }
    fillSlots(slots, arguments);
    returnOnFailure(
        callRuntime(kLaunchSlot, i32,
                    {LLVM::AddressOfOp::create(b, describeKernel(op)),
                     toSlotValue(op.getBlocks()), slots, lengths}));
  }

  void useDevice(ScratchOp op) {
    Value data = callRuntime(kScratchSlot, pointer,
                             toBytes(op.getCount(), op.getType()));
    requireMemory(data);
    values.map(op.getResult(), takeElements(b, toBuffer(data, op.getType()),
                                            values.lookup(op.getCount())));
  }

  void useDevice(LimitOp op) {
    constexpr int64_t kMost = LOWERING_MOST_DEVICE_ELEMENTS;
    Value raised =
        LLVM::AddOp::create(b, toSlotValue(op.getIndex()), integer(i64, kMost));
    Value fits = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ule, raised,
                                      integer(i64, 2 * kMost));
    returnUnless(fits, integer(i32, LOWERING_TOO_LARGE));
  }

  void useDevice(ExpectOp op) {
    returnOnFailure(callRuntime(kExpectSlot, i32,
                                {locate(op.getBuffer(), op.getOffset()),
                                 statusOf(op.getMessageAttr())}));
  }

  void useDevice(memref::CopyOp op) {
    returnOnFailure(callRuntime(kCopySlot, i32,
                                {locate(op.getTarget()), locate(op.getSource()),
                                 countBytes(op.getSource())}));
  }

  void useDevice(memref::LoadOp op) {
    // A cell, which has no index, is on the host's stack.
    if (op.getIndices().empty())
      return EntryFunction::rewriteOp(op);
    Value slot = reserveSlots(1);
    returnOnFailure(
        callRuntime(kReadSlot, i32,
                    {slot, locate(op.getMemRef(), op.getIndices()[0]),
                     integer(i64, getElementBytes(op.getMemRefType()))}));
    values.map(op.getResult(), LLVM::LoadOp::create(b, op.getType(), slot));
  }

  void useDevice(memref::GetGlobalOp op) {
    EntryFunction::rewriteOp(op);
    Value data =
        callRuntime(kLiteralSlot, pointer, {locate(op), countBytes(op)});
    requireMemory(data);
    values.map(op.getResult(), toBuffer(data, op.getType()));
  }
};

} // namespace

void buildDeviceEntry(func::FuncOp original, const LLVMTypeConverter &types,
                      ArrayRef<Attribute> checks) {
  Externals none;
  DeviceFunction(original, types, checks, none).build();
}

} // namespace mlir::lowering
