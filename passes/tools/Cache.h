#ifndef LOWERING_TOOLS_CACHE_H
#define LOWERING_TOOLS_CACHE_H

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace mlir::lowering {

/// Object files in a folder, each named by a hash of all that went into it.
/// No fault of the folder is an error: it only makes a lookup miss. Whoever
/// names the folder keeps it private, and removes the entries touched longest
/// ago.
class Cache {
public:
  /// With no `folder`, it holds nothing. `tool` is the path of this program.
  Cache(llvm::StringRef folder, llvm::StringRef tool);

  /// `recipe` is everything but the compiler that the code depends on.
  std::optional<std::string> find(llvm::StringRef recipe) const;
  void store(llvm::StringRef recipe, llvm::StringRef code) const;

private:
  std::string getKey(llvm::StringRef recipe) const;

  std::string folder, compiler;
};

} // namespace mlir::lowering

#endif
