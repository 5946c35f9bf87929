#ifndef LOWERING_SUPPORT_PACKING_H
#define LOWERING_SUPPORT_PACKING_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// The form in which a register tile reads the factors of a product.
///
/// A step of the tile takes `dot` terms from each row and column. A panel is
/// `[word, column, dot]`, where a word is one step's worth of elements as they
/// are stored. Nibbles are the exception: each element of a word is as wide as
/// the instruction's operand, and holds its terms of several steps, from the
/// low bits up.
struct Packing {
  /// That of f32.
  Packing() = default;

  /// `target` may be null.
  Packing(Operation *product, int64_t dot, TargetAttr target);

  /// For a right factor that is stored as the instruction's operands.
  Packing withReadyWeights() const {
    Packing ready = *this;
    ready.rhs = {};
    return ready;
  }

  bool hasNarrowFactor() const { return lhs || rhs; }

  /// Whether the instruction multiplies integers.
  bool isInteger() const;

  /// The width of the elements that the instruction multiplies.
  int64_t getOperandBits() const {
    return std::max<int64_t>(32 * countSumWords() / dot, 8);
  }

  /// How many floats of scratch a sum takes.
  int64_t countSumWords() const { return isDouble ? 2 : 1; }

  int64_t getWeightBits() const;
  int64_t getStepsPerWord() const;

  int64_t getWordTerms() const { return dot * getStepsPerWord(); }

  /// A depth is padded with zeros to a multiple of this.
  int64_t getDepthUnit() const { return isForAmx ? kAmxDot : getWordTerms(); }

  /// Into how many blocks the right factor's scale and zero divide the depth.
  int64_t countBlocks() const;

  /// Whether the instruction takes the left factor as unsigned bytes.
  bool wantsUnsigned() const;

  /// What is added to each byte of the left factor, to give it the sign that
  /// the instruction wants.
  int64_t getByteShift() const;

  /// Whether the left factor's zero point is taken off the sums, which needs
  /// the sum of each column.
  bool needsColumnSums() const;

  /// The stored integer that stands for 0 in the left factor, if that is a
  /// literal, as it is in a convolution. Else 0.
  int64_t getStoredZero() const;

  /// Whether the left factor is stored as the instruction takes it.
  bool isLhsReady() const;

  /// Null for a factor of f32.
  mutable DecodeOp lhs, rhs;
  int64_t dot = 1;
  /// AMX takes many words of pairs at once. So `dot` is then 2, and a vector's
  /// instruction can read the same panels.
  bool isForAmx = false;
  TargetAttr target;
  bool isDouble = false;

private:
  int64_t batchRank = 0;
};

/// For the target of `product`'s module. `tiles` may be null.
Packing getPacking(Operation *product, TileScheduleAttr tiles);

/// The values of `dot` that can compute `product`, in rising order.
SmallVector<int64_t> getLegalDots(Operation *product);

/// An instruction that multiplies several terms in each lane, and sums them.
struct DotInstruction {
  bool isInteger;
  int64_t dot, lanes;
  /// What the target must have.
  StringRef feature, intrinsic;
  /// Whether it also adds an earlier sum, its first operand.
  bool accumulates = true;
};

/// Null if the target has none, in which case plain arithmetic stands in.
const DotInstruction *findDotInstruction(TargetAttr target, bool isInteger,
                                         int64_t dot, int64_t lanes);

inline const DotInstruction *findDotInstruction(const Packing &packing,
                                                int64_t lanes) {
  return findDotInstruction(packing.target, packing.isInteger(), packing.dot,
                            lanes);
}

} // namespace mlir::lowering

#endif
