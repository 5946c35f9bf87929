#include "tools/Link.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/raw_ostream.h"

#include <cstdlib>

namespace mlir::lowering {

using llvm::StringRef;
namespace fs = llvm::sys::fs;

llvm::Error writeFile(StringRef path, StringRef contents) {
  return llvm::writeToOutput(path, [&](llvm::raw_ostream &stream) {
    stream << contents;
    return llvm::Error::success();
  });
}

/// A wheel has an lld of its own beside `tool`.
static std::string setUpLinker(StringRef tool) {
  std::string folder = llvm::sys::path::parent_path(tool).str();
  std::string bundled = folder + "/ld.lld";
  if (!fs::can_execute(bundled))
    return LOWERING_LLD;
  // Its run path does not serve the libraries that its libraries need. The
  // loader expands $ORIGIN, so the folder's name may hold any character.
  setenv("LD_LIBRARY_PATH", "$ORIGIN/../lib", /*replace=*/1);
  return bundled;
}

/// Calls of libm and libc stay undefined: the process that loads the library
/// has both, and so linking needs no sysroot.
llvm::Error link(llvm::ArrayRef<StringRef> objects,
                 llvm::ArrayRef<std::string> files, StringRef library,
                 StringRef tool) {
  llvm::SmallString<128> folder;
  if (std::error_code error = fs::createUniqueDirectory("lowering", folder))
    return llvm::createFileError(folder, error);
  llvm::scope_exit cleanUp([&] { (void)fs::remove_directories(folder); });

  std::string linker = setUpLinker(tool);
  llvm::SmallVector<std::string> command = {
      linker, "-shared", "-z", "noexecstack", "-o", library.str()};
  for (auto [number, object] : llvm::enumerate(objects)) {
    command.push_back((folder + "/" + llvm::Twine(number) + ".o").str());
    if (llvm::Error error = writeFile(command.back(), object))
      return error;
  }
  llvm::append_range(command, files);
  std::string reason;
  if (llvm::sys::ExecuteAndWait(
          linker, llvm::SmallVector<StringRef>(command.begin(), command.end()),
          std::nullopt, {}, 0, 0, &reason) != 0)
    return llvm::createStringError(linker + " failed. " + reason);
  return llvm::Error::success();
}

} // namespace mlir::lowering
