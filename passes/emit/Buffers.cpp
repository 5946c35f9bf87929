#include "emit/Buffers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::lowering {

/// More than an address space holds, yet thousands of them add up in an i64.
constexpr uint64_t kTooManyElements = uint64_t{1} << 47;

Size countElements(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes) {
  uint64_t known = 1;
  SmallVector<Value> unknown;
  for (Size size : sizes) {
    if (std::optional<int64_t> constant = getConstantIntValue(size))
      known = std::min(llvm::SaturatingMultiply<uint64_t>(known, *constant),
                       kTooManyElements);
    else
      unknown.push_back(cast<Value>(size));
  }
  Size count = b.getIndexAttr(int64_t(known));
  for (Value size : unknown) {
    Value zero = arith::ConstantIndexOp::create(b, 0);
    Value limit = arith::ConstantIndexOp::create(b, kTooManyElements);
    auto wide = arith::MulUIExtendedOp::create(b, toValue(b, count), size);
    Value fits = arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                       wide.getHigh(), zero);
    Value capped = arith::MinUIOp::create(b, wide.getLow(), limit);
    count = arith::SelectOp::create(b, fits, capped, limit).getResult();
  }
  return count;
}

Value takeElements(ImplicitLocOpBuilder &b, Value buffer, Size count) {
  return memref::ReinterpretCastOp::create(
      b, cast<MemRefType>(buffer.getType()), buffer, b.getIndexAttr(0),
      Size(toValue(b, count)), Size(b.getIndexAttr(1)));
}

void copyElements(ImplicitLocOpBuilder &b, Value from, Value to, Size count) {
  Value source = takeElements(b, from, count);
  memref::CopyOp::create(b, source, takeElements(b, to, count));
}

Value createLiteralBuffer(ImplicitLocOpBuilder &b, DenseElementsAttr literal,
                          SymbolTable &symbols) {
  Type element = getBufferType(literal.getType()).getElementType();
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
  return memref::CastOp::create(b, getBufferType(type),
                                memref::GetGlobalOp::create(b, type, name));
}

Cell::Cell(ImplicitLocOpBuilder &b, MemRefType type)
    : buffer(memref::AllocaOp::create(b, MemRefType::get({}, type))),
      capacity(
          memref::AllocaOp::create(b, MemRefType::get({}, b.getIndexType()))) {
  // Below 0, so that even an empty tensor gets a block.
  memref::StoreOp::create(b, arith::ConstantIndexOp::create(b, -1), capacity);
}

Value Cell::reserve(ImplicitLocOpBuilder &b, Size count, Size kept) const {
  Value wanted = toValue(b, count);
  Value held = memref::LoadOp::create(b, capacity);
  Value isShort =
      arith::CmpIOp::create(b, arith::CmpIPredicate::slt, held, wanted);
  auto grow = scf::IfOp::create(b, isShort, /*withElseRegion=*/false);
  b.setInsertionPointToStart(grow.thenBlock());
  Value room =
      arith::MaxSIOp::create(b, wanted, arith::AddIOp::create(b, held, held));
  Value larger = memref::AllocOp::create(
      b, cast<MemRefType>(getElementTypeOrSelf(buffer)), room);
  if (kept)
    copyElements(b, memref::LoadOp::create(b, buffer), larger, kept);
  memref::StoreOp::create(b, larger, buffer);
  memref::StoreOp::create(b, room, capacity);
  b.setInsertionPointAfter(grow);
  return memref::LoadOp::create(b, buffer);
}

void Cell::swap(ImplicitLocOpBuilder &b, const Cell &other) const {
  for (auto [mine, theirs] :
       {std::pair(buffer, other.buffer), std::pair(capacity, other.capacity)}) {
    Value saved = memref::LoadOp::create(b, mine);
    memref::StoreOp::create(b, memref::LoadOp::create(b, theirs), mine);
    memref::StoreOp::create(b, saved, theirs);
  }
}

} // namespace mlir::lowering
