#ifndef LOWERING_RUNTIME_SIMULATOR_FAULT_H
#define LOWERING_RUNTIME_SIMULATOR_FAULT_H

#include <sstream>
#include <stdexcept>
#include <string>

namespace lowering::simulator {

template <typename... Parts> std::string join(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Something that a GPU refuses, or whose outcome it leaves undefined.
class Fault : public std::runtime_error {
public:
  template <typename... Parts>
  explicit Fault(const Parts &...parts) : runtime_error(join(parts...)) {}
};

} // namespace lowering::simulator

#endif
