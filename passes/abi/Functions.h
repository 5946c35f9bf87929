// Builds the functions of runtime/lowering_abi.h from functions of buffers.

#ifndef LOWERING_ABI_FUNCTIONS_H
#define LOWERING_ABI_FUNCTIONS_H

#include "dialect/Dialect.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::lowering {

/// The attributes of each declaration of a kernel that is linked in.
using Externals = llvm::StringMap<DictionaryAttr>;

/// Builds a function whose arguments come from an array of slots.
class SlotFunction {
protected:
  SlotFunction(func::FuncOp original, const LLVMTypeConverter &types)
      : original(original), types(types), b(original.getLoc(), original),
        pointer(LLVM::LLVMPointerType::get(b.getContext())),
        i32(b.getI32Type()), i64(b.getI64Type()) {}

  void begin(StringRef name, Type result, ArrayRef<Type> arguments,
             LLVM::Linkage linkage);
  void loadArguments(Value slots);
  Value getSlot(Value slots, int64_t number);
  /// Its size stays undefined.
  Value toBuffer(Value data, MemRefType type);
  Value toIndex(Value integer);

  func::FuncOp original;
  const LLVMTypeConverter &types;
  ImplicitLocOpBuilder b;
  Type pointer, i32, i64;
  LLVM::LLVMFuncOp function;
  IRMapping values;
};

/// A `LoweringFunction`, or a kernel, which is one without results.
class EntryFunction : protected SlotFunction {
public:
  EntryFunction(func::FuncOp original, const LLVMTypeConverter &types,
                ArrayRef<Attribute> checks, const Externals &externals)
      : SlotFunction(original, types), checks(checks), externals(externals) {}

  virtual ~EntryFunction() = default;

  void build();

protected:
  virtual void rewriteOp(Operation *op);

  Value integer(Type type, int64_t value);
  /// What goes into a slot for `old`.
  Value toSlotValue(Value old);
  void fillSlots(Value slots, ValueRange olds);
  Value toBytes(Value count, Type buffer);
  Value callRuntime(int slot, Type result, ValueRange arguments);
  void returnUnless(Value carryOn, Value status);
  Value isOk(Value status);
  void returnOnFailure(Value status);
  Value statusOf(Attribute message);

  /// Ends the call if `data` is null.
  void requireMemory(Value data);

private:
  void rewriteBlock(Block &block);
  void reserveCallSlots();
  void rewrite(memref::AllocOp op);
  void rewrite(AssertOp op);
  void rewrite(ParallelOp op);
  void rewrite(func::CallOp op);
  /// `op` is in the new function already, where it may be inside loops.
  void replace(RememberOp op);
  void announceSite(int64_t site);
  void rewrite(func::ReturnOp op);

  ArrayRef<Attribute> checks;
  const Externals &externals;
  Value runtime, callSlots;
  int parallelLoops = 0;
};

/// As `EntryFunction`, where buffers are on a GPU.
void buildDeviceEntry(func::FuncOp original, const LLVMTypeConverter &types,
                      ArrayRef<Attribute> checks);

} // namespace mlir::lowering

#endif
