#ifndef LOWERING_RUNTIME_C_FILES_H
#define LOWERING_RUNTIME_C_FILES_H

#include "../Library.h"
#include "../Memory.h"
#include "../lowering_model.h"

#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

namespace lowering {

/// An artifact's files, checked against its description and its manifest.
/// Failures are thrown as `std::runtime_error`.
class Files {
public:
  Files(const LoweringDescription &model, const std::string &folder);

  std::vector<Block> read(const LoweringSpan *spans, int64_t count);

  const std::string &getCode() const { return code; }

private:
  std::string code;
  std::ifstream tensors;
};

/// Loads a copy, so that the artifact may be replaced while it runs.
class CopiedLibrary {
public:
  explicit CopiedLibrary(const std::string &code);

  LoweringFunction function(const char *name) const {
    return library.function(name);
  }

private:
  /// While it is open, no other library gets its path.
  std::unique_ptr<FILE, int (*)(FILE *)> copy;
  Library library;
};

} // namespace lowering

#endif
