#include "Cuda.h"

#include "Objects.h"
#include "Signals.h"
#include "cuda/GpuCall.h"

using namespace lowering;
using namespace lowering::cuda;

constexpr const char *kGpuCapsule = "lowering.Gpu";
constexpr const char *kModulesCapsule = "lowering.Modules";
constexpr const char *kQueueCapsule = "lowering.Queue";

using SharedGpu = std::shared_ptr<const Gpu>;
using SharedModules = std::shared_ptr<Modules>;

PyObject *lowering::openGpu(PyObject *arguments) {
  const char *driver = nullptr;
  int ordinal = 0;
  checked(PyArg_ParseTuple(arguments, "yi", &driver, &ordinal));
  SharedGpu gpu = std::make_shared<Gpu>(driver, ordinal);
  return Py_BuildValue("Nyi",
                       toCapsule(std::make_unique<SharedGpu>(gpu), kGpuCapsule),
                       gpu->name.c_str(), gpu->chip);
}

PyObject *lowering::newModules(PyObject *arguments) {
  PyObject *gpu = nullptr;
  checked(PyArg_ParseTuple(arguments, "O", &gpu));
  return toCapsule(std::make_unique<SharedModules>(std::make_shared<Modules>(
                       fromCapsule<SharedGpu>(gpu, kGpuCapsule))),
                   kModulesCapsule);
}

PyObject *lowering::newQueue(PyObject *arguments) {
  PyObject *modules = nullptr, *stream = nullptr;
  checked(PyArg_ParseTuple(arguments, "OO", &modules, &stream));
  void *handle = PyLong_AsVoidPtr(stream);
  checked(!PyErr_Occurred());
  return toCapsule(std::make_unique<Queue>(
                       fromCapsule<SharedModules>(modules, kModulesCapsule),
                       static_cast<CUstream>(handle)),
                   kQueueCapsule);
}

PyObject *lowering::isCapturing(PyObject *arguments) {
  PyObject *capsule = nullptr;
  checked(PyArg_ParseTuple(arguments, "O", &capsule));
  const auto &queue = fromCapsule<Queue>(capsule, kQueueCapsule);
  Gpu::Scope scope(queue.getGpu());
  return PyBool_FromLong(queue.getGpu().isCapturing(queue.stream));
}

PyObject *lowering::countReplays(PyObject *arguments) {
  PyObject *capsule = nullptr;
  checked(PyArg_ParseTuple(arguments, "O", &capsule));
  return PyLong_FromLongLong(
      fromCapsule<Queue>(capsule, kQueueCapsule).countReplays());
}

/// Calls Python from a thread that has let go of the GIL as `state`.
static void *allocateIn(PyObject *allocator, int64_t bytes,
                        PyThreadState *state) {
  PyEval_RestoreThread(state);
  Reference address(
      PyObject_CallFunction(allocator, "L", static_cast<long long>(bytes)));
  void *data = address ? PyLong_AsVoidPtr(address.get()) : nullptr;
  address.reset();
  PyEval_SaveThread();
  return checked(data);
}

PyObject *lowering::callOnGpu(PyObject *arguments) {
  PyObject *capsule = nullptr, *trailingSlots = nullptr,
           *queueCapsule = nullptr, *allocator = nullptr;
  checked(PyArg_ParseTuple(arguments, "OOOO", &capsule, &trailingSlots,
                           &queueCapsule, &allocator));
  const auto &function = fromCapsule<Function>(capsule, kFunctionCapsule);
  auto &queue = fromCapsule<Queue>(queueCapsule, kQueueCapsule);
  std::vector<LoweringSlot> slots = joinSlots(function, trailingSlots);
  std::vector<LoweringSlot> results(function.resultSlotCount);

  int32_t status = LOWERING_OK;
  PyThreadState *state = PyEval_SaveThread();
  Interruption interruption;
  interruption.isWanted = [state] { return runSignalHandlers(state); };
  try {
    GpuCall call(
        queue,
        [&](int64_t bytes) { return allocateIn(allocator, bytes, state); },
        interruption);
    status = call.finish(
        function.entry(&call.runtime, slots.data(), results.data()));
  } catch (const std::exception &error) {
    PyEval_RestoreThread(state);
    checked(!interruption.hasHappened());
    const auto *answer = dynamic_cast<const DriverError *>(&error);
    if (answer && answer->code == kOutOfMemory)
      return PyErr_Format(PyExc_MemoryError, "%s", error.what());
    throw;
  }
  PyEval_RestoreThread(state);

  if (status != LOWERING_OK)
    return PyLong_FromLong(status);
  Reference list(checked(PyList_New(0)));
  for (LoweringSlot slot : results) {
    Reference number(checked(PyLong_FromLongLong(slot.size)));
    checked(PyList_Append(list.get(), number.get()) == 0);
  }
  return list.release();
}
