#include "DLPack.h"

#include <algorithm>
#include <memory>

using namespace lowering;

/// A consumer renames the capsule when it takes the tensor.
constexpr const char *kUnconsumed = "dltensor";
constexpr const char *kVersioned = "dltensor_versioned";

namespace {

/// The layout of `DLTensor`, which DLPack has frozen like the next two.
struct Tensor {
  void *data = nullptr;
  int32_t deviceType = 1; // kDLCPU
  int32_t deviceId = 0;
  int32_t rank = 0;
  ElementType type;
  int64_t *shape = nullptr;
  int64_t *strides = nullptr; // Null means row-major.
  uint64_t byteOffset = 0;
};

/// `DLManagedTensor`.
struct ManagedTensor : Tensor {
  void *context = nullptr;
  void (*deleter)(ManagedTensor *) = nullptr;
};

/// `DLManagedTensorVersioned`.
struct VersionedTensor {
  uint32_t major, minor;
  void *context, *deleter;
  uint64_t flags;
  Tensor tensor;
};

struct OwningTensor : ManagedTensor {
  Block block;
  std::vector<int64_t> sizes;
};

} // namespace

/// Runs on any thread, with or without the GIL.
static void deleteTensor(ManagedTensor *tensor) {
  delete static_cast<OwningTensor *>(tensor);
}

static void deleteIfUnconsumed(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, kUnconsumed))
    deleteTensor(static_cast<ManagedTensor *>(
        PyCapsule_GetPointer(capsule, kUnconsumed)));
}

PyObject *lowering::toDLPack(Block block, ElementType type,
                             std::vector<int64_t> shape) {
  auto tensor = std::make_unique<OwningTensor>();
  tensor->data = block.data();
  tensor->block = std::move(block);
  tensor->type = type;
  tensor->rank = static_cast<int32_t>(shape.size());
  tensor->sizes = std::move(shape);
  tensor->shape = tensor->sizes.data();
  tensor->deleter = deleteTensor;
  ManagedTensor *managed = tensor.release();
  PyObject *capsule = PyCapsule_New(managed, kUnconsumed, deleteIfUnconsumed);
  if (!capsule)
    deleteTensor(managed);
  return capsule;
}

PyObject *lowering::hasNegativeStride(PyObject *, PyObject *capsule) {
  const Tensor *tensor = nullptr;
  if (PyCapsule_IsValid(capsule, kUnconsumed)) {
    tensor = static_cast<Tensor *>(PyCapsule_GetPointer(capsule, kUnconsumed));
  } else if (PyCapsule_IsValid(capsule, kVersioned)) {
    auto *versioned = static_cast<VersionedTensor *>(
        PyCapsule_GetPointer(capsule, kVersioned));
    tensor = versioned->major == 1 ? &versioned->tensor : nullptr;
  }
  return PyBool_FromLong(
      tensor && tensor->strides &&
      std::any_of(tensor->strides, tensor->strides + tensor->rank,
                  [](int64_t stride) { return stride < 0; }));
}
