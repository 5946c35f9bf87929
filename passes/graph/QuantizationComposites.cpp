// The composites of docs/composites.md that quantize and dequantize bytes. The
// bodies of the others are maps that lose nothing by being inlined.

#include "graph/Composite.h"

#include "support/Builders.h"
#include "support/Encodings.h"
#include "support/SmallFloats.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::lowering {

static Encoding getByteEncoding(bool isUnsigned) {
  return isUnsigned ? Encoding::U8 : Encoding::S8;
}

static bool holds(Encoding encoding, IntegerAttr value) {
  auto [least, greatest] = getByteRange(encoding);
  return value && least <= value.getInt() && value.getInt() <= greatest;
}

static Value expandQuantize(ImplicitLocOpBuilder &b, Composite quantize) {
  auto dtype = quantize.get<StringAttr>("dtype");
  auto scale = quantize.get<FloatAttr>("scale");
  auto zero = quantize.get<IntegerAttr>("zero_point");
  auto low = quantize.get<IntegerAttr>("quant_min");
  auto high = quantize.get<IntegerAttr>("quant_max");
  Encoding encoding = getByteEncoding(dtype && dtype == "uint8");
  RankedTensorType type = quantize.type();
  if (!dtype || !scale || !type.getElementType().isInteger(8) ||
      !holds(encoding, zero) || !holds(encoding, low) || !holds(encoding, high))
    return {};
  Value source = createConversion(b, quantize.input(), b.getF32Type());
  return QuantizeOp::create(b, type, source, encoding,
                            APFloat(scale.getValueAsDouble()), zero.getInt(),
                            low.getInt(), high.getInt(),
                            getDynamicSizes(b, type, getSizes(b, source)));
}

/// True for a zero point that was chosen from data, and so lies in its range.
static bool isChosen(Value zero) {
  auto chooser = zero.getDefiningOp<CompositeOp>();
  if (!chooser || !chooser.getName().contains(".choose_qparams"))
    return false;
  auto dtype = chooser.getSettings().getAs<StringAttr>("dtype");
  return dtype && (dtype == "int8" || dtype == "uint8");
}

/// The operand `zero` as a decode takes it: null for zeros, and i16 if it is
/// known to fit a byte.
static Value convertZero(ImplicitLocOpBuilder &b, Composite dequantize,
                         Value zero, ArrayRef<Size> blocks) {
  if (getLiteralZero(zero) == 0)
    return {};
  bool fitsByte = getElementTypeOrSelf(zero).isInteger(8) || isChosen(zero);
  return createConversion(b, createReshape(b, zero, blocks),
                          b.getIntegerType(fitsByte ? 16 : 64),
                          dequantize.isUnsigned(zero));
}

static Value createDecode(ImplicitLocOpBuilder &b, Composite dequantize,
                          Value zero, Value scale) {
  Value source = dequantize.input();
  auto type = typeOf(source).clone(dequantize.type().getElementType());
  return DecodeOp::create(
      b, type, source, getByteEncoding(dequantize.isUnsigned(source)), zero,
      scale, /*sums=*/Value(), /*factor=*/false, /*packed=*/false,
      getDynamicSizes(b, type, getSizes(b, source)));
}

/// A decode rounds once, which is what eager's steps come to in these cases.
static bool isDecodable(Composite dequantize, Value zero) {
  Type result = dequantize.type().getElementType();
  return getElementTypeOrSelf(dequantize.input()).isInteger(8) &&
         (result.isF32() || isHalf(result)) &&
         (!zero || isa<IntegerType>(getElementTypeOrSelf(zero)));
}

/// Each element of the operands `zero` and `scale` serves one of `blocks`.
static Value decodeBlocks(ImplicitLocOpBuilder &b, Composite dequantize,
                          Value zero, Value scale, ArrayRef<Size> blocks) {
  if (!scale || !isDecodable(dequantize, zero))
    return {};
  std::optional<int64_t> count = getConstantIntValue(product(b, blocks));
  for (Value given : {zero, scale})
    if (given && count && typeOf(given).hasStaticShape() &&
        typeOf(given).getNumElements() != count)
      return {};
  // Eager rounds the product to a half scale's type.
  Type own = getElementTypeOrSelf(scale);
  if (!own.isF32() && !own.isF64()) {
    if (own != dequantize.type().getElementType())
      return {};
    scale = createConversion(b, scale, b.getF32Type());
  }
  return createDecode(b, dequantize, convertZero(b, dequantize, zero, blocks),
                      createReshape(b, scale, blocks));
}

static Value expandPerTensor(ImplicitLocOpBuilder &b, Composite dequantize) {
  SmallVector<int64_t> ones(dequantize.type().getRank(), 1);
  if (Value scale = dequantize.operand("scale"))
    return decodeBlocks(b, dequantize, dequantize.operand("zero_point"),
                        createConversion(b, scale, b.getF32Type()),
                        getAsIndexOpFoldResult(b.getContext(), ones));
  auto scale = dequantize.get<FloatAttr>("scale");
  auto zero = dequantize.get<IntegerAttr>("zero_point");
  if (!scale || !isDecodable(dequantize, {}) ||
      !holds(getByteEncoding(dequantize.isUnsigned(dequantize.input())), zero))
    return {};
  Type shorts = RankedTensorType::get(ones, b.getI16Type());
  Type floats = RankedTensorType::get(ones, b.getF32Type());
  return createDecode(
      b, dequantize,
      zero.getInt() == 0 ? Value() : createInteger(b, shorts, zero.getInt()),
      createFloat(b, floats, scale.getValueAsDouble()));
}

static Value expandPerChannel(ImplicitLocOpBuilder &b, Composite dequantize) {
  auto axis = dequantize.get<IntegerAttr>("axis");
  ArrayRef<int64_t> shape = typeOf(dequantize.input()).getShape();
  Value zero = dequantize.operand("zero_points");
  // Eager's difference of two bytes would wrap around.
  bool mayWrap = zero && getElementTypeOrSelf(zero).isInteger(8) &&
                 getLiteralZero(zero) != 0;
  if (!axis || shape.empty() || mayWrap)
    return {};
  int64_t dim = llvm::mod(axis.getInt(), int64_t(shape.size()));
  if (ShapedType::isDynamic(shape[dim]))
    return {};
  Sizes blocks(shape.size(), b.getIndexAttr(1));
  blocks[dim] = b.getIndexAttr(shape[dim]);
  return decodeBlocks(b, dequantize, zero, dequantize.operand("scales"),
                      blocks);
}

static Value expandAffine(ImplicitLocOpBuilder &b, Composite dequantize) {
  Value scale = dequantize.operand("scale");
  Sizes blocks = getSizes(b, dequantize.input());
  auto lengths = dequantize.get<DenseIntElementsAttr>("block_size");
  if (scale && typeOf(scale).hasStaticShape() &&
      typeOf(scale).getNumElements() == 1) {
    llvm::fill(blocks, b.getIndexAttr(1));
  } else if (lengths && lengths.size() == int64_t(blocks.size())) {
    for (auto [count, length] : llvm::zip_equal(blocks, lengths)) {
      std::optional<int64_t> size = getConstantIntValue(count);
      if (length == 1)
        continue;
      if (size <= 0 || length.isNonPositive() || *size % length.getSExtValue())
        return {};
      count = b.getIndexAttr(*size / length.getSExtValue());
    }
  } else {
    return dequantize.decline(
        "the kernel needs a constant block_size, and this "
        "one is known only at run time");
  }
  return decodeBlocks(b, dequantize, dequantize.operand("zero_point"), scale,
                      blocks);
}

Expansion findQuantizationExpansion(StringRef name) {
  return llvm::StringSwitch<Expansion>(name)
      .Case("quantized_decomposed.quantize_per_tensor.default", expandQuantize)
      .Cases({"quantized_decomposed.dequantize_per_tensor.default",
              "quantized_decomposed.dequantize_per_tensor.tensor"},
             expandPerTensor)
      .Case("quantized_decomposed.dequantize_per_channel.default",
            expandPerChannel)
      .Case("torchao.dequantize_affine.default", expandAffine)
      .Default(nullptr);
}

} // namespace mlir::lowering
