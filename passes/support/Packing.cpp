#include "support/Packing.h"

#include "mlir/IR/TypeUtilities.h"
#include "support/Encodings.h"
#include "support/Kernels.h"
#include "support/Sizes.h"
#include "support/Target.h"

namespace mlir::lowering {

// None of these saturates. LLVM joins a pmaddwd and its addition into a
// vpdpwssd where the chip has that.
static const DotInstruction kDotInstructions[] = {
    {true, 2, 4, "sse2", "llvm.x86.sse2.pmadd.wd", false},
    {true, 2, 8, "avx2", "llvm.x86.avx2.pmadd.wd", false},
    {true, 2, 16, "avx512bw", "llvm.x86.avx512.pmaddw.d.512", false},
    {true, 4, 4, "avxvnni", "llvm.x86.avx512.vpdpbusd.128"},
    {true, 4, 8, "avxvnni", "llvm.x86.avx512.vpdpbusd.256"},
    {true, 4, 4, "avx512vnni", "llvm.x86.avx512.vpdpbusd.128"},
    {true, 4, 8, "avx512vnni", "llvm.x86.avx512.vpdpbusd.256"},
    {true, 4, 16, "avx512vnni", "llvm.x86.avx512.vpdpbusd.512"},
    {true, 4, 4, "dotprod", "llvm.aarch64.neon.sdot"},
    {true, kMatrixDot, 4, "i8mm", "llvm.aarch64.neon.smmla"},
    {false, 2, 8, "avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.256"},
    {false, 2, 16, "avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512"},
};

const DotInstruction *findDotInstruction(TargetAttr target, bool isInteger,
                                         int64_t dot, int64_t lanes) {
  if (!target)
    return nullptr;
  bool lacksShortForms = lanes < 16 && !hasFeature(target, "avx512vl");
  for (const DotInstruction &instruction : kDotInstructions)
    if (instruction.isInteger == isInteger && instruction.dot == dot &&
        instruction.lanes == lanes && hasFeature(target, instruction.feature) &&
        !(lacksShortForms && instruction.feature.starts_with("avx512")))
      return &instruction;
  return nullptr;
}

Packing::Packing(Operation *product, int64_t dot, TargetAttr target)
    : dot(dot == kAmxDot ? 2 : dot), isForAmx(dot == kAmxDot), target(target) {
  if (!isa<MatmulOp, ConvOp>(product))
    return;
  isDouble = getElementTypeOrSelf(product->getResult(0)).isF64();
  lhs = product->getOperand(0).getDefiningOp<DecodeOp>();
  rhs = product->getOperand(1).getDefiningOp<DecodeOp>();
  batchRank = getPanelOperands(product).front().batchRank;
}

bool Packing::isInteger() const {
  return lhs && lowering::isInteger(lhs.getEncoding());
}

int64_t Packing::getWeightBits() const {
  return rhs ? countBits(rhs.getEncoding()) : getOperandBits();
}

int64_t Packing::getStepsPerWord() const {
  return getWeightBits() == 4 ? getOperandBits() / 4 : 1;
}

int64_t Packing::countBlocks() const {
  if (!rhs || !rhs.getScale())
    return 1;
  return typeOf(rhs.getScale()).getDimSize(batchRank + rhs.getPacked());
}

/// x86 multiplies unsigned bytes by signed ones, and Arm signed by signed.
bool Packing::wantsUnsigned() const {
  return dot == 4 && !(target && hasFeature(target, "neon"));
}

int64_t Packing::getByteShift() const {
  if (!isInteger() || getOperandBits() != 8)
    return 0;
  return 128 * (wantsUnsigned() - (lhs.getEncoding() == Encoding::U8));
}

bool Packing::needsColumnSums() const {
  return isInteger() && getOperandBits() == 8 &&
         getLiteralZero(lhs.getZero()) != -getByteShift();
}

int64_t Packing::getStoredZero() const {
  return lhs ? getLiteralZero(lhs.getZero()).value_or(0) : 0;
}

bool Packing::isLhsReady() const {
  return !lhs || (countBits(lhs.getEncoding()) == getOperandBits() &&
                  getByteShift() == 0);
}

Packing getPacking(Operation *product, TileScheduleAttr tiles) {
  auto module = product->getParentOfType<ModuleOp>();
  return {product, tiles ? tiles.getDot() : 1,
          module->getAttrOfType<TargetAttr>(kTargetAttr)};
}

SmallVector<int64_t> getLegalDots(Operation *product) {
  Packing packing(product, 1, {});
  DecodeOp lhs = packing.lhs, rhs = packing.rhs;
  if (!packing.isInteger()) {
    bool areBF16 = lhs && rhs && lhs.getEncoding() == Encoding::BF16 &&
                   rhs.getEncoding() == Encoding::BF16;
    return areBF16 ? SmallVector<int64_t>{1, 2, kAmxDot}
                   : SmallVector<int64_t>{1};
  }
  // Only 16 bits hold the difference of a byte and its zero point.
  if (rhs.getZero() || rhs.getEncoding() == Encoding::U8)
    return {2};
  SmallVector<int64_t> dots = {2, 4};
  packing.dot = kMatrixDot;
  int64_t blocks = packing.countBlocks();
  if (blocks == 1 ||
      rhs.getType().getShape().end()[-2] / blocks % packing.getWordTerms() == 0)
    dots.push_back(kMatrixDot);
  return dots;
}

} // namespace mlir::lowering
