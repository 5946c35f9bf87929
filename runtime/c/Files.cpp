#include "Files.h"

#include "Sha256.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <sys/mman.h>

using namespace lowering;

constexpr int64_t kPieceBytes = 1 << 16;

static std::ifstream openFile(const std::string &folder, const char *name) {
  std::ifstream file(folder + "/" + name, std::ios::binary);
  if (!file)
    throw std::runtime_error(std::string(name) + " cannot be read");
  return file;
}

static std::string readWhole(const std::string &folder, const char *name) {
  std::ifstream file = openFile(folder, name);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Of the file's first `count` bytes, or all that it has.
static std::string digestOf(std::ifstream &file, uint64_t count) {
  Sha256 hash;
  std::string piece(kPieceBytes, 0);
  for (file.seekg(0); file && count > 0; count -= file.gcount()) {
    file.read(piece.data(), int64_t(std::min<uint64_t>(count, kPieceBytes)));
    hash.add({piece.data(), size_t(file.gcount())});
  }
  file.clear();
  return hash.finish();
}

Files::Files(const LoweringDescription &model, const std::string &folder)
    : code(readWhole(folder, "model.so")),
      tensors(openFile(folder, "constants.safetensors")) {
  Sha256 hash;
  hash.add(code);
  uint64_t layoutBytes = 0;
  tensors.read(reinterpret_cast<char *>(&layoutBytes), sizeof(layoutBytes));
  if (hash.finish() != model.library_digest ||
      digestOf(tensors, sizeof(layoutBytes) + layoutBytes) !=
          model.layout_digest)
    throw std::runtime_error("it is damaged, or this program was built with "
                             "the model.h of another artifact");
  // The values may be newer than the description, so the manifest judges them.
  if (readWhole(folder, "manifest.json").find(digestOf(tensors, UINT64_MAX)) ==
      std::string::npos)
    throw std::runtime_error(
        "it is damaged: constants.safetensors does not match manifest.json");
}

std::vector<Block> Files::read(const LoweringSpan *spans, int64_t count) {
  std::vector<Block> blocks;
  for (const LoweringSpan *span = spans; span != spans + count; ++span) {
    void *data =
        blocks.emplace_back(Block::allocate(span->bytes, Demand::Once)).data();
    if (!data)
      throw std::bad_alloc();
    if (!tensors.seekg(span->offset)
             .read(static_cast<char *>(data), span->bytes))
      throw std::runtime_error("constants.safetensors is cut short");
  }
  return blocks;
}

static std::string fill(FILE *copy, const std::string &code) {
  if (!copy || fwrite(code.data(), 1, code.size(), copy) != code.size() ||
      fflush(copy) != 0)
    throw std::runtime_error("model.so cannot be copied to memory");
  return "/proc/self/fd/" + std::to_string(fileno(copy));
}

CopiedLibrary::CopiedLibrary(const std::string &code)
    : copy(fdopen(memfd_create("model.so", MFD_CLOEXEC), "w"), fclose),
      library(fill(copy.get(), code).c_str()) {}
