#include "DLPack.h"

#include <memory>

using namespace lowering;

/// A consumer renames the capsule when it takes the tensor.
constexpr const char *kUnconsumed = "dltensor";

namespace {

/// The layout of `DLManagedTensor`, which DLPack has frozen.
struct ManagedTensor {
  void *data = nullptr;
  int32_t deviceType = 1; // kDLCPU
  int32_t deviceId = 0;
  int32_t rank = 0;
  ElementType type;
  int64_t *shape = nullptr;
  int64_t *strides = nullptr; // Null means row-major.
  uint64_t byteOffset = 0;
  void *context = nullptr;
  void (*deleter)(ManagedTensor *) = nullptr;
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
