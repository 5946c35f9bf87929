#ifndef LOWERING_RUNTIME_C_SHA256_H
#define LOWERING_RUNTIME_C_SHA256_H

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace lowering {

/// Our own, so that a caller needs no library but the standard ones.
class Sha256 {
public:
  Sha256();

  void add(std::string_view bytes);

  /// In hexadecimal. Nothing may be added afterwards.
  std::string finish();

private:
  void compress(const char *block);

  std::array<uint32_t, 8> state;
  std::string pending;
  uint64_t length = 0;
};

} // namespace lowering

#endif
