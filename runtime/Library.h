#ifndef LOWERING_RUNTIME_LIBRARY_H
#define LOWERING_RUNTIME_LIBRARY_H

#include "lowering_abi.h"

#include <memory>

namespace lowering {

/// A compiled library, loaded. Failures are thrown as `std::runtime_error`.
class Library {
public:
  /// dlopen answers a path it has seen with the library it saw there, so `path`
  /// must name its contents.
  explicit Library(const char *path);

  LoweringFunction function(const char *name) const;

private:
  void *symbol(const char *name) const;

  std::unique_ptr<void, int (*)(void *)> handle;
};

} // namespace lowering

#endif
