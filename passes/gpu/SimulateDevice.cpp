#include "gpu/Passes.h"

#include "lowering_simulator.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "support/SmallFloats.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_SIMULATEDEVICE
#include "gpu/Passes.h.inc"

namespace {

/// Rewrites one device function, in place, as a `LoweringSimulatedKernel`.
class Simulation {
public:
  explicit Simulation(LLVM::LLVMFuncOp function)
      : function(function), b(function.getLoc(), function.getContext()),
        pointer(LLVM::LLVMPointerType::get(b.getContext())),
        i32(b.getI32Type()) {}

  LogicalResult rewrite() {
    SmallVector<Operation *> ops;
    function.getBody().walk([&](Operation *op) { ops.push_back(op); });
    takeSlots();
    for (Operation *op : ops) {
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      if (failed(rewrite(op)))
        return emitError(op->getLoc()) << "the simulator cannot run '"
                                       << op->getName() << "' in this form";
    }
    AttrTypeReplacer flatten;
    flatten.addReplacement([&](LLVM::LLVMPointerType) { return pointer; });
    flatten.recursivelyReplaceElementsIn(function, /*replaceAttrs=*/false,
                                         /*replaceLocs=*/false,
                                         /*replaceTypes=*/true);
    return success();
  }

private:
  void takeSlots() {
    Block &entry = function.front();
    unsigned count = entry.getNumArguments();
    thread = entry.addArgument(pointer, b.getLoc());
    Value slots = entry.addArgument(pointer, b.getLoc());
    b.setInsertionPointToStart(&entry);
    for (BlockArgument argument : entry.getArguments().take_front(count)) {
      unsigned number = argument.getArgNumber();
      Value loaded =
          load(argument.getType(), slots, number * sizeof(LoweringSlot));
      argument.replaceAllUsesWith(loaded);
      parameters[loaded] = int32_t(number);
    }
    entry.eraseArguments(0, count);
    shared = load(pointer, thread, offsetof(LoweringThread, shared));
    parameters[shared] = LOWERING_SHARED_MEMORY;
    registers =
        LLVM::AllocaOp::create(b, pointer, i32, integer(kMostRegisters));

    function.setFunctionType(LLVM::LLVMFunctionType::get(
        LLVM::LLVMVoidType::get(b.getContext()), {pointer, pointer}));
    function.removeArgAttrsAttr();
    function->setDiscardableAttrs(b.getDictionaryAttr({}));
    function.setLinkage(LLVM::Linkage::Internal);
  }

  LogicalResult rewrite(Operation *op) {
    return llvm::TypeSwitch<Operation *, LogicalResult>(op)
        .Case([&](LLVM::LoadOp op) {
          return announce(offsetof(LoweringThread, load), op.getAddr(),
                          op.getType(), op.getAlignment());
        })
        .Case([&](LLVM::StoreOp op) {
          return announce(offsetof(LoweringThread, store), op.getAddr(),
                          op.getValue().getType(), op.getAlignment());
        })
        .Case([&](LLVM::AddressOfOp) { return replace(op, shared); })
        .Case([&](NVVM::ThreadIdXOp) {
          return replace(op,
                         load(i32, thread, offsetof(LoweringThread, thread)));
        })
        .Case([&](NVVM::BlockIdXOp) {
          return replace(op,
                         load(i32, thread, offsetof(LoweringThread, block)));
        })
        .Case([&](NVVM::Barrier0Op) {
          call(offsetof(LoweringThread, barrier), integer(sites++));
          return replace(op, {});
        })
        .Case<NVVM::ShflOp, NVVM::LdMatrixOp, NVVM::MmaOp,
              NVVM::ConvertFloatToTF32Op, LLVM::FPExtOp, LLVM::FPTruncOp>(
            [&](auto op) { return simulate(op); })
        .Default([](Operation *op) {
          // Memory must not be touched unannounced.
          return success(isa<LLVM::LLVMDialect>(op->getDialect()) &&
                         (isa<LLVM::CallOp, LLVM::ReturnOp>(op) ||
                          isMemoryEffectFree(op)));
        });
  }

  LogicalResult announce(size_t field, Value address, Type type,
                         std::optional<uint64_t> alignment) {
    Value base = address;
    while (auto step = base.getDefiningOp<LLVM::GEPOp>())
      base = step.getBase();
    if (base.getDefiningOp<LLVM::AddressOfOp>())
      base = shared;
    if (!parameters.contains(base))
      return failure();
    auto bytes = int64_t(DataLayout().getTypeSize(type));
    call(field, {address, integer(parameters[base]), integer(bytes),
                 integer(int64_t(alignment.value_or(bytes)))});
    return success();
  }

  LogicalResult simulate(NVVM::ShflOp op) {
    static_assert(int(NVVM::ShflKind::bfly) == LOWERING_SHUFFLE_BUTTERFLY &&
                  int(NVVM::ShflKind::up) == LOWERING_SHUFFLE_UP &&
                  int(NVVM::ShflKind::down) == LOWERING_SHUFFLE_DOWN &&
                  int(NVVM::ShflKind::idx) == LOWERING_SHUFFLE_INDEX);
    if (op.getType() != i32)
      return failure();
    return replace(
        op, call(offsetof(LoweringThread, shuffle),
                 {integer(sites++), integer(int(op.getKind())), op.getVal(),
                  op.getOffset(), op.getMaskAndClamp(), op.getThreadMask()},
                 i32));
  }

  LogicalResult simulate(NVVM::LdMatrixOp op) {
    if (op.getEltType() != NVVM::LdStMatrixEltType::B16 || op.getNum() == 1)
      return failure();
    call(offsetof(LoweringThread, load_matrices),
         {integer(sites++), integer(op.getNum()),
          integer(op.getLayout() == NVVM::MMALayout::col), op.getPtr(),
          registers});
    return replace(op, load(op.getType(), registers, 0));
  }

  LogicalResult simulate(NVVM::MmaOp op) {
    std::optional<NVVM::MMATypes> factors = op.getMultiplicandAPtxType();
    int type = factors == NVVM::MMATypes::tf32   ? LOWERING_MMA_TF32
               : factors == NVVM::MMATypes::bf16 ? LOWERING_MMA_BF16
                                                 : LOWERING_MMA_F16;
    if (op.getOperandA().size() != 4 || op.getNumOperands() != kMostRegisters ||
        !op.getOperandC()[0].getType().isF32())
      return failure();
    for (auto [i, operand] : llvm::enumerate(op.getOperands()))
      LLVM::StoreOp::create(
          b,
          b.createOrFold<LLVM::BitcastOp>(
              operand.getType().isF32() ? operand.getType() : i32, operand),
          locate(registers, i * sizeof(uint32_t)));
    call(offsetof(LoweringThread, mma),
         {integer(sites++), integer(type), registers});
    return replace(
        op, load(op.getType(), registers,
                 op.getOperandC().getBeginOperandIndex() * sizeof(uint32_t)));
  }

  /// To the nearest, and on a tie away from zero.
  LogicalResult simulate(NVVM::ConvertFloatToTF32Op op) {
    constexpr int32_t kLastPlace = 1 << 13;
    if (op.getRnd() != NVVM::FPRoundingMode::RNA)
      return failure();
    Value bits = arith::BitcastOp::create(b, i32, op.getSrc());
    Value raised = arith::AddIOp::create(b, bits, integer(kLastPlace / 2));
    Value isNan = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO,
                                        op.getSrc(), op.getSrc());
    Value rounded =
        arith::SelectOp::create(b, isNan, integer(INT32_MAX), raised);
    return replace(
        op,
        arith::AndIOp::create(b, rounded, integer(-kLastPlace)).getResult());
  }

  LogicalResult simulate(LLVM::FPExtOp op) {
    Type half = getElementTypeOrSelf(op.getArg());
    if (!isHalf(half))
      return success();
    Value bits = b.createOrFold<LLVM::BitcastOp>(
        withElement(op, b.getI16Type()), op.getArg());
    return replace(op, decodeInIntegers(b, bits, half));
  }

  LogicalResult simulate(LLVM::FPTruncOp op) {
    Type half = getElementTypeOrSelf(op.getType());
    if (!isHalf(half))
      return success();
    Value bits = encodeInIntegers(b, op.getArg(), half);
    return replace(op,
                   LLVM::BitcastOp::create(b, op.getType(), bits).getResult());
  }

  static LogicalResult replace(Operation *op, ValueRange results) {
    op->replaceAllUsesWith(results);
    op->erase();
    return success();
  }

  Value integer(int64_t value) {
    return LLVM::ConstantOp::create(b, i32, value);
  }

  Value locate(Value base, size_t offset) {
    return LLVM::GEPOp::create(b, pointer, b.getI8Type(), base,
                               LLVM::GEPArg(int32_t(offset)));
  }

  Value load(Type type, Value base, size_t offset) {
    return LLVM::LoadOp::create(b, type, locate(base, offset));
  }

  Value call(size_t field, ValueRange arguments, Type result = {}) {
    SmallVector<Value> operands = {load(pointer, thread, field), thread};
    SmallVector<Type> types = {pointer};
    for (Value argument : arguments) {
      operands.push_back(argument);
      types.push_back(argument.getType() == i32 ? i32 : pointer);
    }
    auto type = LLVM::LLVMFunctionType::get(
        result ? result : LLVM::LLVMVoidType::get(b.getContext()), types);
    return LLVM::CallOp::create(b, type, operands).getResult();
  }

  /// The operands of one `mma`.
  static constexpr int64_t kMostRegisters = 10;

  LLVM::LLVMFuncOp function;
  ImplicitLocOpBuilder b;
  Type pointer, i32;
  Value thread, shared, registers;
  DenseMap<Value, int32_t> parameters;
  int64_t sites = 0;
};

} // namespace

static StringAttr getLibmName(LLVM::LLVMFuncOp declaration) {
  StringRef name = declaration.getName();
  name.consume_front("__nv_");
  return StringAttr::get(declaration.getContext(), name);
}

static LogicalResult moveToHost(gpu::GPUModuleOp device, SymbolTable &host) {
  auto functions = llvm::to_vector(device.getOps<LLVM::LLVMFuncOp>());
  for (LLVM::LLVMFuncOp function : functions)
    if (function.isExternal() && failed(SymbolTable::replaceAllSymbolUses(
                                     function, getLibmName(function), device)))
      return failure();
  for (LLVM::LLVMFuncOp function : functions) {
    if (function.isExternal()) {
      function.setSymNameAttr(getLibmName(function));
      if (host.lookup(function.getName()))
        continue;
    } else {
      if (failed(Simulation(function).rewrite()))
        return failure();
      function.setName((function.getName() + kDeviceCodeSuffix).str());
      if (Operation *declaration = host.lookup(function.getName()))
        host.erase(declaration);
    }
    function->remove();
    host.insert(function);
  }
  host.erase(device);
  return success();
}

namespace {
struct SimulateDevice : impl::SimulateDeviceBase<SimulateDevice> {
  void runOnOperation() override {
    SymbolTable host(getOperation());
    for (auto device :
         llvm::to_vector(getOperation().getOps<gpu::GPUModuleOp>()))
      if (failed(moveToHost(device, host)))
        signalPassFailure();
  }
};
} // namespace

} // namespace mlir::lowering
