// LLVM allocates the registers that these intrinsics name by their shapes, and
// configures and releases them in each function.

#include "cpu/Amx.h"

#include "emit/Buffers.h"
#include "lowering_abi.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "support/Builders.h"

namespace mlir::lowering {

namespace {

/// Each has `kAmxSide` rows, of a line of the cache each.
class Registers {
public:
  explicit Registers(Code &code)
      : code(code), b(code.b), type(b.getType<LLVM::LLVMX86AMXType>()),
        rows(createInteger(b, b.getI16Type(), kAmxSide)),
        bytes(createInteger(b, b.getI16Type(), kLineBits / 8)) {}

  Value zero() { return call("tilezero", type, {rows, bytes}).getResult(0); }

  Value load(const Address &first, const Index &stride) {
    return call("tileloadd64", type, describe(first, stride)).getResult(0);
  }

  Value addProduct(Value sum, Value lhs, Value rhs) {
    return call("tdpbf16ps", type, {rows, bytes, bytes, sum, lhs, rhs})
        .getResult(0);
  }

  void store(Value sum, const Address &first, const Index &stride) {
    Values operands = describe(first, stride);
    operands.push_back(sum);
    call("tilestored64", {}, operands);
  }

private:
  LLVM::CallIntrinsicOp call(StringRef name, TypeRange results,
                             ValueRange operands) {
    return LLVM::CallIntrinsicOp::create(
        b, results, b.getStringAttr("llvm.x86." + name + ".internal"), operands,
        LLVM::FastmathFlagsAttr());
  }

  Values describe(const Address &first, const Index &stride) {
    int64_t size = getElementBytes(first.buffer.getType());
    Index start = code.indices.get(
        memref::ExtractAlignedPointerAsIndexOp::create(b, first.buffer));
    Value pointer = LLVM::IntToPtrOp::create(
        b, b.getType<LLVM::LLVMPointerType>(),
        code.fromIndex(start + first.offset * size, b.getI64Type()));
    return {rows, bytes, pointer,
            code.fromIndex(stride * size, b.getI64Type())};
  }

  Code &code;
  ImplicitLocOpBuilder &b;
  Type type;
  Value rows, bytes;
};

} // namespace

/// Weak, since each kernel is compiled apart.
static void askForRegisters(ImplicitLocOpBuilder &b) {
  auto module = b.getBlock()->getParent()->getParentOfType<ModuleOp>();
  if (module.lookupSymbol(LOWERING_USES_AMX))
    return;
  auto top = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), module.getBody());
  LLVM::GlobalOp::create(top, b.getI8Type(), /*isConstant=*/true,
                         LLVM::Linkage::Weak, LOWERING_USES_AMX,
                         b.getI8IntegerAttr(1));
}

void multiplyWithAmx(Code &code, Tile &tile, const Address &lhs,
                     const Index &rowStride, const Address &panel,
                     const Index &depth) {
  askForRegisters(code.b);
  Registers registers(code);
  // Four sums and their factors fill the eight registers.
  constexpr int64_t kPair = 2 * kAmxSide;
  auto getStarts = [](int64_t first, int64_t size) {
    return first + kPair <= size ? SmallVector<int64_t>{first, first + kAmxSide}
                                 : SmallVector<int64_t>{first};
  };
  auto multiply = [&](ArrayRef<int64_t> rows, ArrayRef<int64_t> columns,
                      bool prefetches) {
    auto step = [&](const Index &number, ValueRange sums) {
      Index k = number * kAmxDot;
      if (prefetches)
        tile.panels.prefetch(panel, k, kAmxDot);
      Values weights, next;
      for (int64_t row : rows) {
        Value x = registers.load(lhs + rowStride * row + k, rowStride);
        for (auto [i, column] : llvm::enumerate(columns)) {
          if (i == weights.size())
            weights.push_back(registers.load(
                panel + k * tile.columns + 2 * column, 2 * tile.columns));
          next.push_back(
              registers.addProduct(sums[next.size()], x, weights[i]));
        }
      }
      return next;
    };
    Values sums(rows.size() * columns.size());
    for (Value &sum : sums)
      sum = registers.zero();
    sums =
        code.loop(Span::whole(code.indices.divide(depth, kAmxDot)), sums, step);
    for (auto [i, sum] : llvm::enumerate(sums))
      registers.store(sum,
                      tile.scratch + (rows[i / columns.size()] * tile.columns +
                                      columns[i % columns.size()]),
                      tile.columns);
  };
  for (int64_t row = 0; row < tile.rows; row += kPair)
    for (int64_t column = 0; column < tile.columns; column += kPair)
      multiply(getStarts(row, tile.rows), getStarts(column, tile.columns),
               /*prefetches=*/row + column == 0);
}

} // namespace mlir::lowering
