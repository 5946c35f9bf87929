#ifndef LOWERING_RUNTIME_PYTHON_DLPACK_H
#define LOWERING_RUNTIME_PYTHON_DLPACK_H

#include <Python.h>

#include "Memory.h"

#include <vector>

namespace lowering {

/// DLPack's `DLDataType`.
struct ElementType {
  uint8_t code = 0;
  uint8_t bits = 0;
  uint16_t lanes = 1;
};

/// A DLPack capsule of a dense tensor. Whoever consumes it owns `block`.
PyObject *toDLPack(Block block, ElementType type, std::vector<int64_t> shape);

} // namespace lowering

#endif
