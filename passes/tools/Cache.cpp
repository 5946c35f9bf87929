// An entry is a checksum of its key and its code, followed by the code.

#include "tools/Cache.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

#include <cstdlib>
#include <fcntl.h>
#include <link.h>
#include <sys/time.h>

namespace mlir::lowering {

using llvm::StringRef;

constexpr size_t kDigestLength = 64;

/// `first` must have a fixed length, or two pairs could run together.
static std::string digest(StringRef first, StringRef second) {
  llvm::BLAKE3 hasher;
  hasher.update(first);
  hasher.update(second);
  return llvm::toHex(hasher.final(), /*LowerCase=*/true);
}

/// The size and date of each shared library in this process. MLIR and LLVM are
/// among them, and are too large to hash on every run.
static std::string describeLibraries() {
  std::string description;
  auto add = [](dl_phdr_info *library, size_t, void *text) {
    llvm::sys::fs::file_status file;
    if (!llvm::sys::fs::status(library->dlpi_name, file))
      llvm::raw_string_ostream(*static_cast<std::string *>(text))
          << file.getSize() << ' '
          << llvm::sys::toTimeT(file.getLastModificationTime()) << '\n';
    return 0;
  };
  dl_iterate_phdr(add, &description);
  return description;
}

Cache::Cache(StringRef folder, StringRef tool) {
  if (folder.empty())
    return;
  auto program = llvm::MemoryBuffer::getFile(tool);
  if (!program)
    return;
  compiler = digest(digest("", (*program)->getBuffer()), describeLibraries());
  this->folder = folder.str() + "/";
}

std::string Cache::getKey(StringRef recipe) const {
  return digest(compiler, recipe);
}

std::optional<std::string> Cache::find(StringRef recipe) const {
  std::string key = getKey(recipe), path = folder + key;
  if (folder.empty() || !llvm::sys::fs::is_regular_file(path))
    return std::nullopt;
  // Volatile, and so read and not mapped: another process may cut it short.
  auto entry = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                           /*RequiresNullTerminator=*/true,
                                           /*IsVolatile=*/true);
  if (!entry)
    return std::nullopt;
  StringRef contents = (*entry)->getBuffer(),
            code = contents.substr(kDigestLength);
  if (contents.take_front(kDigestLength) != digest(key, code))
    return std::nullopt;
  (void)utimes(path.c_str(), nullptr);
  return code.str();
}

void Cache::store(StringRef recipe, StringRef code) const {
  if (folder.empty())
    return;
  namespace fs = llvm::sys::fs;
  std::string key = getKey(recipe);
  // LLVM's unique files would replace every '%' in the folder's name too.
  std::string draft = folder + "draft-XXXXXX";
  int descriptor = mkostemp(draft.data(), O_CLOEXEC);
  if (descriptor < 0)
    return;
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  stream << digest(key, code) << code;
  stream.close();
  if (stream.has_error() || fs::rename(draft, folder + key))
    (void)fs::remove(draft);
  stream.clear_error();
}

} // namespace mlir::lowering
