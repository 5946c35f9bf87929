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

/// A Python function of any producer's capsule, which it does not consume.
PyObject *hasNegativeStride(PyObject *module, PyObject *capsule);

} // namespace lowering

#endif
