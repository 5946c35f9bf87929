// Why ops did not get a fast kernel. The reasons are for the model's author, so
// each gives the rule and the values that break it, in PyTorch's words.

#ifndef LOWERING_SUPPORT_DECLINES_H
#define LOWERING_SUPPORT_DECLINES_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::lowering {

/// A module's `{location, op, reason}` dictionaries. They are not on the ops or
/// the functions, whose text is hashed.
constexpr llvm::StringLiteral kDeclinedAttr = "lowering.declined";

/// Collects reasons, and adds them to the module's when it is destroyed.
class Declines {
public:
  explicit Declines(ModuleOp module);
  Declines(const Declines &) = delete;
  ~Declines();

  void add(Location location, StringRef op, StringRef reason);

private:
  ModuleOp module;
  SetVector<Attribute> entries;
};

/// Why `kernel` cannot take the elements of `type`, or nothing if they are f32.
std::string findTypeMisfit(StringRef kernel, Type type);

/// As a Python tuple, with `?` for a dynamic size.
std::string describeSizes(ArrayRef<int64_t> sizes);

} // namespace mlir::lowering

#endif
