// The forms in which narrow numbers are stored.

#ifndef LOWERING_SUPPORT_ENCODINGS_H
#define LOWERING_SUPPORT_ENCODINGS_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

inline bool isInteger(Encoding encoding) {
  return llvm::is_contained({Encoding::U8, Encoding::S8, Encoding::S4},
                            encoding);
}

/// What an element takes once it is packed.
int64_t countBits(Encoding encoding);

/// The least and the greatest value of a byte that holds such an integer.
inline std::pair<int64_t, int64_t> getByteRange(Encoding encoding) {
  return encoding == Encoding::U8 ? std::pair(0, 255) : std::pair(-128, 127);
}

/// The encoding of `type`, if it is a small float.
std::optional<Encoding> getEncoding(Type type);

/// The small float of `encoding`, or null for an integer.
Type getFloatType(MLIRContext *context, Encoding encoding);

/// The values of `stored`, a scalar or a vector of integers, as `element`s.
Value widenElements(ImplicitLocOpBuilder &b, Value stored, Encoding encoding,
                    Type element);

/// The one value of `zero`, a decode's zero point or null, if it is a literal.
std::optional<int64_t> getLiteralZero(Value zero);

} // namespace mlir::lowering

#endif
