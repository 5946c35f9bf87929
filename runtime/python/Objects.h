// Between Python's objects and the runtime's.

#ifndef LOWERING_RUNTIME_PYTHON_OBJECTS_H
#define LOWERING_RUNTIME_PYTHON_OBJECTS_H

#include "DLPack.h"

#include "lowering_abi.h"

#include <exception>
#include <memory>

namespace lowering {

constexpr const char *kFunctionCapsule = "lowering.Function";

/// Thrown when Python's error indicator has been set.
struct PythonError : std::exception {};

struct Decref {
  void operator()(PyObject *object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Decref>;

struct ResultType {
  ElementType element;
  std::vector<int64_t> shape;
};

/// All that stays the same from one call to the next.
struct Function {
  Reference library;
  LoweringFunction entry = nullptr;
  std::vector<LoweringSlot> leadingSlots;
  std::vector<ResultType> results;
  /// For each of the last results, the slot of the argument that it updates.
  std::vector<int64_t> updatedSlots;
  size_t resultSlotCount = 0;
  int threads = 1;
  Demand demand = Demand::Once;
};

template <typename T> T checked(T result) {
  if (!result)
    throw PythonError();
  return result;
}

template <typename Visit> void forEachItem(PyObject *list, Visit visit) {
  Py_ssize_t size = PyList_Size(list);
  checked(size >= 0);
  for (Py_ssize_t i = 0; i < size; ++i)
    visit(checked(PyList_GetItem(list, i)));
}

inline int64_t toInteger(PyObject *object) {
  int64_t value = PyLong_AsLongLong(object);
  checked(value != -1 || !PyErr_Occurred());
  return value;
}

/// Addresses and sizes both come as integers.
inline void appendSlots(PyObject *list, std::vector<LoweringSlot> &slots) {
  static_assert(sizeof(void *) == sizeof(int64_t));
  forEachItem(list, [&](PyObject *item) {
    slots.emplace_back().size = toInteger(item);
  });
}

inline std::vector<LoweringSlot> joinSlots(const Function &function,
                                           PyObject *trailingSlots) {
  std::vector<LoweringSlot> slots = function.leadingSlots;
  appendSlots(trailingSlots, slots);
  return slots;
}

template <typename T>
PyObject *toCapsule(std::unique_ptr<T> value, const char *name) {
  PyObject *capsule = checked(PyCapsule_New(value.get(), name, [](PyObject *c) {
    delete static_cast<T *>(PyCapsule_GetPointer(c, PyCapsule_GetName(c)));
  }));
  [[maybe_unused]] T *ownedByCapsule = value.release();
  return capsule;
}

template <typename T> T &fromCapsule(PyObject *capsule, const char *name) {
  return *static_cast<T *>(checked(PyCapsule_GetPointer(capsule, name)));
}

} // namespace lowering

#endif
