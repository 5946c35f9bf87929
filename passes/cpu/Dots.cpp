#include "cpu/Dots.h"

#include "emit/Shuffles.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "support/Builders.h"
#include "support/Encodings.h"
#include "support/SmallFloats.h"

namespace mlir::lowering {

Type getOperandType(Builder &b, const Packing &packing) {
  if (packing.isDouble)
    return b.getF64Type();
  return packing.dot == 1 ? Type(b.getF32Type())
                          : b.getIntegerType(packing.getOperandBits());
}

/// The same bits as a vector of `element`s.
static Value regroup(ImplicitLocOpBuilder &b, Value vector, Type element) {
  int64_t bits =
      countLanes(vector) * getElementTypeOrSelf(vector).getIntOrFloatBitWidth();
  return b.createOrFold<vector::BitCastOp>(
      VectorType::get(bits / element.getIntOrFloatBitWidth(), element), vector);
}

Value convertRow(ImplicitLocOpBuilder &b, const Packing &packing, Value stored,
                 Value zero) {
  if (packing.isLhsReady())
    return stored;
  if (packing.getByteShift() != 0)
    return arith::XOrIOp::create(b, stored,
                                 createInteger(b, stored.getType(), 0x80));
  Value wide = widenElements(b, stored, packing.lhs.getEncoding(),
                             getOperandType(b, packing));
  if (!zero && packing.getStoredZero() != 0)
    zero = createInteger(b, b.getI16Type(), packing.getStoredZero());
  return zero ? combine<arith::SubIOp>(b, wide, zero) : wide;
}

/// The nibble number `step` of each i32 of `word`, as a float.
static Value convertNibbles(ImplicitLocOpBuilder &b, Value word, int64_t step) {
  constexpr int64_t kValues = 16, kFractionBits = 23, kBias = 127;
  auto number = [&](int64_t n) { return createInteger(b, word.getType(), n); };
  auto floats = VectorType::get(countLanes(word), b.getF32Type());
  if (countLanes(word) == kValues) {
    auto values = llvm::map_to_vector(llvm::seq(kValues), [](int64_t bits) {
      return float(llvm::SignExtend64<4>(bits));
    });
    Value table = arith::ConstantOp::create(
        b, DenseElementsAttr::get(floats, ArrayRef(values)));
    return PermuteOp::create(
        b, floats, table,
        b.createOrFold<arith::ShRUIOp>(word, number(4 * step)));
  }
  // Four nibbles, raised by 8, become the fraction of a float. A mask then
  // keeps one, and the exponent that makes its last bit count 1.
  Value half = step < 4 ? Value(arith::AndIOp::create(b, word, number(0xffff)))
                        : arith::ShRUIOp::create(b, word, number(16));
  half = arith::XOrIOp::create(b, half, number(0x7f808888));
  int64_t place = 4 * (step % 4), power = kFractionBits - place;
  Value bits = arith::AndIOp::create(
      b, half, number((kBias + power) << kFractionBits | 0xf << place));
  return arith::SubFOp::create(b, arith::BitcastOp::create(b, floats, bits),
                               createFloat(b, floats, (1 << power) + 8));
}

Value convertColumns(ImplicitLocOpBuilder &b, const Packing &packing,
                     Value word, int64_t step, Value zeros) {
  if (!packing.rhs || (!packing.isInteger() && packing.dot > 1))
    return word;
  Encoding encoding = packing.rhs.getEncoding();
  Type type = getOperandType(b, packing);
  int64_t bits = packing.getOperandBits();
  if (encoding != Encoding::S4) {
    word = widenElements(b, word, encoding, type);
  } else if (type.isF32()) {
    word = convertNibbles(b, regroup(b, word, b.getI32Type()), step);
  } else {
    word = regroup(b, word, type);
    auto count = [&](int64_t n) { return createInteger(b, word.getType(), n); };
    word = b.createOrFold<arith::ShLIOp>(word, count(bits - 4 - 4 * step));
    word = arith::ShRSIOp::create(b, word, count(bits - 4));
  }
  if (!zeros)
    return word;
  if (type.isF32())
    return arith::SubFOp::create(b, word,
                                 widenElements(b, zeros, Encoding::S8, type));
  return arith::SubIOp::create(
      b, word, pickLanes(b, zeros, zeros, countLanes(word), [&](int64_t i) {
        return i / packing.dot;
      }));
}

/// LLVM would otherwise add several steps' products to each other first, for
/// which there are no registers. Its fence takes only floats.
static Value keepOrder(ImplicitLocOpBuilder &b, Value sum) {
  Type floats = withElement(sum, b.getF32Type());
  Value fenced = LLVM::CallIntrinsicOp::create(
                     b, floats, b.getStringAttr("llvm.arithmetic.fence"),
                     Value(arith::BitcastOp::create(b, floats, sum)))
                     .getResult(0);
  return arith::BitcastOp::create(b, sum.getType(), fenced);
}

/// What the instruction computes, for a target that lacks it.
static Value emulateDot(ImplicitLocOpBuilder &b, const Packing &packing,
                        Value sum, Value lhs, Value rhs) {
  int64_t dot = packing.dot;
  Encoding right = packing.isInteger() ? Encoding::S8 : Encoding::BF16;
  for (int64_t term = 0; term < dot; ++term) {
    auto widen = [&](Value operand, Encoding encoding, auto getPlace) {
      Value picked =
          pickLanes(b, operand, operand, countLanes(sum),
                    [&](int64_t i) { return getPlace(i) * dot + term; });
      return widenElements(b, picked, encoding, getElementTypeOrSelf(sum));
    };
    bool isSquare = dot == kMatrixDot;
    Value x = widen(lhs, packing.wantsUnsigned() ? Encoding::U8 : right,
                    [&](int64_t i) { return isSquare ? i / 2 : 0; });
    Value y =
        widen(rhs, right, [&](int64_t i) { return isSquare ? i % 2 : i; });
    sum = createMultiplyAdd(b, x, y, sum);
    if (packing.isInteger())
      sum = keepOrder(b, sum);
  }
  return sum;
}

static Value addDot(ImplicitLocOpBuilder &b, const Packing &packing, Value sum,
                    Value lhs, Value rhs) {
  if (packing.dot == 1)
    return vector::FMAOp::create(b, lhs, rhs, sum);
  const DotInstruction *instruction =
      findDotInstruction(packing, countLanes(sum));
  if (!instruction)
    return emulateDot(b, packing, sum, lhs, rhs);
  Values operands = {lhs, rhs};
  if (!packing.isInteger())
    for (Value &operand : operands)
      operand = regroup(b, operand, b.getBF16Type());
  if (instruction->accumulates)
    operands.insert(operands.begin(), sum);
  Value result =
      LLVM::CallIntrinsicOp::create(
          b, sum.getType(), b.getStringAttr(instruction->intrinsic), operands)
          .getResult(0);
  return instruction->accumulates
             ? result
             : keepOrder(b, arith::AddIOp::create(b, sum, result));
}

/// Two rows and two columns give a square. The sums of the upper row hold the
/// squares on the left, and those of the lower row the squares on the right.
static Values addSquares(ImplicitLocOpBuilder &b, const Packing &packing,
                         ValueRange sums, function_ref<Value(int64_t)> getRow,
                         ValueRange columns) {
  constexpr int64_t kBytes = 2 * kMatrixDot;
  Values next;
  for (int64_t row = 0; next.size() < sums.size(); row += 2) {
    Value upper = getRow(row);
    Value rows = pickLanes(b, upper, getRow(row + 1), kBytes,
                           [](int64_t i) { return i; });
    for (int64_t half : {0, 1}) {
      for (Value four : columns) {
        Value two = pickLanes(b, four, four, kBytes,
                              [&](int64_t i) { return half * kBytes + i; });
        next.push_back(addDot(b, packing, sums[next.size()], rows, two));
      }
    }
  }
  return next;
}

Values addProducts(ImplicitLocOpBuilder &b, const Packing &packing,
                   ValueRange sums, function_ref<Value(int64_t)> getRow,
                   ValueRange columns) {
  if (packing.dot == kMatrixDot)
    return addSquares(b, packing, sums, getRow, columns);
  int64_t lanes = countLanes(sums.front());
  Values next;
  for (int64_t row = 0; next.size() < sums.size(); ++row) {
    Value x = getRow(row);
    if (packing.dot == 1) {
      x = spread(b, x, lanes);
    } else if (findDotInstruction(packing, lanes)) {
      // One load broadcasts all of a lane's terms.
      Value word =
          vector::ExtractOp::create(b, regroup(b, x, b.getI32Type()), 0);
      x = regroup(b, spread(b, word, lanes), getElementTypeOrSelf(x));
    }
    for (Value column : columns)
      next.push_back(addDot(b, packing, sums[next.size()], x, column));
  }
  return next;
}

Values straightenSums(ImplicitLocOpBuilder &b, const Packing &packing,
                      ValueRange sums, int64_t vectors) {
  Values straight = sums;
  if (packing.dot != kMatrixDot)
    return straight;
  for (auto [i, sum] : llvm::enumerate(straight)) {
    int64_t lower = int64_t(i) / vectors % 2;
    size_t left = i - lower * vectors;
    sum =
        pickLanes(b, sums[left], sums[left + vectors], 4, [&](int64_t column) {
          return column / 2 * 4 + 2 * lower + column % 2;
        });
  }
  return straight;
}

} // namespace mlir::lowering
