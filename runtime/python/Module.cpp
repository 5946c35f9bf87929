// The extension `lowering._runtime`. lowering/_runtime.pyi describes it.

#include "Cuda.h"
#include "Objects.h"
#include "Signals.h"

#include "GuardedCall.h"
#include "Library.h"
#include "Limits.h"
#include "ProfiledCall.h"
#include "ThreadPool.h"
#include "c/Machine.h"
#include "simulator/SimulatedDevice.h"

#include <algorithm>
#include <stdexcept>

using namespace lowering;

constexpr int64_t kDynamicSize = -1;
constexpr const char *kLibraryCapsule = "lowering.Library";

static ResultType toResultType(PyObject *tuple) {
  ResultType type;
  PyObject *shape = nullptr;
  checked(PyArg_ParseTuple(tuple, "bbO", &type.element.code, &type.element.bits,
                           &shape));
  forEachItem(shape,
              [&](PyObject *size) { type.shape.push_back(toInteger(size)); });
  return type;
}

static PyObject *openLibrary(PyObject *arguments) {
  const char *path = nullptr;
  checked(PyArg_ParseTuple(arguments, "y", &path));
  return toCapsule(std::make_unique<Library>(path), kLibraryCapsule);
}

static PyObject *bindFunction(PyObject *arguments) {
  auto function = std::make_unique<Function>();
  PyObject *library = nullptr, *leadingSlots = nullptr, *results = nullptr;
  PyObject *updatedSlots = nullptr;
  const char *name = nullptr;
  unsigned char demand = 0;
  checked(PyArg_ParseTuple(arguments, "OsOOib|O", &library, &name,
                           &leadingSlots, &results, &function->threads, &demand,
                           &updatedSlots));
  if (updatedSlots)
    forEachItem(updatedSlots, [&](PyObject *slot) {
      function->updatedSlots.push_back(toInteger(slot));
    });
  function->entry =
      fromCapsule<Library>(library, kLibraryCapsule).function(name);
  function->library.reset(Py_NewRef(library));
  function->demand = Demand(demand);
  appendSlots(leadingSlots, function->leadingSlots);
  forEachItem(results, [&](PyObject *item) {
    auto &shape = function->results.emplace_back(toResultType(item)).shape;
    function->resultSlotCount +=
        1 + std::count(shape.begin(), shape.end(), kDynamicSize);
  });
  return toCapsule(std::move(function), kFunctionCapsule);
}

/// The results that update no argument. The others go into `arguments`.
static PyObject *collectResults(const Function &function, Call &call,
                                const LoweringSlot *slot,
                                const std::vector<LoweringSlot> &arguments) {
  Reference list(checked(PyList_New(0)));
  std::vector<Journal::Copy> updates;
  size_t outputs = function.results.size() - function.updatedSlots.size();
  for (size_t i = 0; i < function.results.size(); ++i) {
    const ResultType &type = function.results[i];
    void *data = (slot++)->data;
    std::vector<int64_t> shape = type.shape;
    size_t bytes = type.element.bits / 8;
    for (int64_t &size : shape) {
      if (size == kDynamicSize)
        size = (slot++)->size;
      bytes *= size;
    }
    if (i >= outputs) {
      void *place = arguments[function.updatedSlots[i - outputs]].data;
      updates.push_back(
          {static_cast<char *>(data), static_cast<char *>(place), bytes});
      continue;
    }
    Block block = call.takeResult(data);
    if (!block.data())
      throw std::runtime_error("a result is not a block of its own");
    Reference capsule(
        checked(toDLPack(std::move(block), type.element, std::move(shape))));
    checked(PyList_Append(list.get(), capsule.get()) == 0);
  }
  // A signal since the last poll would else fail a call that has had effect.
  if (!updates.empty())
    checked(PyErr_CheckSignals() == 0);
  call.journal.commit(updates);
  return list.release();
}

/// The library gets `slots`, which may point to copies of the `arguments`.
static PyObject *run(const Function &function, Call &call,
                     const std::vector<LoweringSlot> &arguments,
                     const std::vector<LoweringSlot> &slots,
                     simulator::SimulatedDevice *device = nullptr) {
  std::vector<LoweringSlot> results(function.resultSlotCount);
  PyThreadState *state = PyEval_SaveThread();
  call.interruption.isWanted = [state] { return runSignalHandlers(state); };
  int32_t status = function.entry(device ? &device->runtime : &call.runtime,
                                  slots.data(), results.data());
  PyEval_RestoreThread(state);

  checked(!call.interruption.hasHappened());
  if (device)
    status = device->finish(status);
  if (status == LOWERING_OUT_OF_MEMORY)
    return PyErr_Format(PyExc_MemoryError, "%s",
                        call.describeShortage().c_str());
  if (status != LOWERING_OK)
    return PyLong_FromLong(status);
  return collectResults(function, call, results.data(), arguments);
}

static PyObject *callFunction(PyObject *arguments) {
  PyObject *capsule = nullptr, *trailingSlots = nullptr;
  int undoes = 1;
  checked(
      PyArg_ParseTuple(arguments, "OO|p", &capsule, &trailingSlots, &undoes));
  const auto &function = fromCapsule<Function>(capsule, kFunctionCapsule);
  Call call(function.threads, function.demand);
  call.keepsJournal = undoes;
  std::vector<LoweringSlot> slots = joinSlots(function, trailingSlots);
  return run(function, call, slots, slots);
}

static PyObject *callProfiled(PyObject *arguments) {
  PyObject *capsule = nullptr, *trailingSlots = nullptr;
  int slotCount = 0;
  checked(
      PyArg_ParseTuple(arguments, "OOi", &capsule, &trailingSlots, &slotCount));
  const auto &function = fromCapsule<Function>(capsule, kFunctionCapsule);
  ProfiledCall call(function.threads, function.demand, slotCount);
  std::vector<LoweringSlot> slots = joinSlots(function, trailingSlots);
  Reference outcome(checked(run(function, call, slots, slots)));
  const std::vector<int64_t> &records = call.getRecords();
  return Py_BuildValue("ON", outcome.get(),
                       checked(PyBytes_FromStringAndSize(
                           reinterpret_cast<const char *>(records.data()),
                           Py_ssize_t(records.size() * sizeof(int64_t)))));
}

static PyObject *callGuarded(PyObject *arguments) {
  PyObject *capsule = nullptr, *trailingSlots = nullptr, *buffers = nullptr;
  int guardsEnd = 0;
  checked(PyArg_ParseTuple(arguments, "OOOp", &capsule, &trailingSlots,
                           &buffers, &guardsEnd));
  const auto &function = fromCapsule<Function>(capsule, kFunctionCapsule);
  std::vector<LoweringSlot> slots = joinSlots(function, trailingSlots);
  GuardedCall call(function.threads,
                   guardsEnd ? GuardedEdge::End : GuardedEdge::Start);
  auto slot = slots.begin();
  forEachItem(buffers, [&](PyObject *buffer) {
    long long address = 0, bytes = 0;
    checked(PyArg_ParseTuple(buffer, "LL", &address, &bytes));
    slot = std::find_if(slot, slots.end(),
                        [&](LoweringSlot one) { return one.size == address; });
    if (slot == slots.end())
      throw std::runtime_error("a buffer is not among the call's slots");
    const std::vector<int64_t> &updated = function.updatedSlots;
    slot->data = call.copyArgument(
        slot->data, bytes,
        std::count(updated.begin(), updated.end(), slot - slots.begin()) > 0);
  });
  return run(function, call, joinSlots(function, trailingSlots), slots);
}

static PyObject *callSimulated(PyObject *arguments) {
  PyObject *capsule = nullptr, *trailingSlots = nullptr, *buffers = nullptr;
  checked(
      PyArg_ParseTuple(arguments, "OOO", &capsule, &trailingSlots, &buffers));
  const auto &function = fromCapsule<Function>(capsule, kFunctionCapsule);
  Call call(function.threads, function.demand);
  simulator::SimulatedDevice device(call, function.threads);
  forEachItem(buffers, [&](PyObject *buffer) {
    long long address = 0, bytes = 0;
    checked(PyArg_ParseTuple(buffer, "LL", &address, &bytes));
    device.addArgument(reinterpret_cast<void *>(address), bytes);
  });
  std::vector<LoweringSlot> slots = joinSlots(function, trailingSlots);
  return run(function, call, slots, slots, &device);
}

static PyObject *readCommitted(PyObject *arguments) {
  PyObject *list = nullptr;
  checked(PyArg_ParseTuple(arguments, "O", &list));
  std::vector<Journal::Copy> copies;
  forEachItem(list, [&](PyObject *copy) {
    long long from = 0, to = 0, bytes = 0;
    checked(PyArg_ParseTuple(copy, "LLL", &from, &to, &bytes));
    copies.push_back({reinterpret_cast<char *>(from),
                      reinterpret_cast<char *>(to), size_t(bytes)});
  });
  Journal::readCommitted(copies);
  return Py_NewRef(Py_None);
}

static PyObject *countUsableCpus(PyObject *arguments) {
  const char *root = "";
  checked(PyArg_ParseTuple(arguments, "|s", &root));
  return PyLong_FromLong(std::min(usableCpuCount(root), kMaxThreads));
}

static PyObject *countUsableMemory(PyObject *arguments) {
  const char *root = "";
  checked(PyArg_ParseTuple(arguments, "|s", &root));
  return PyLong_FromLongLong(usableMemoryBytes(root));
}

static PyObject *listCpuFeatures(PyObject *) {
  Reference features(checked(PyDict_New()));
  for (const auto &[name, isPresent] : findCpuFeatures())
    checked(PyDict_SetItemString(features.get(), name.c_str(),
                                 isPresent ? Py_True : Py_False) == 0);
  return features.release();
}

static PyObject *emptyCache(PyObject *) {
  Block::emptyCache();
  return Py_NewRef(Py_None);
}

static PyObject *spareCoresForPython(PyObject *arguments) {
  int count = 0;
  checked(PyArg_ParseTuple(arguments, "i", &count));
  spareCores(count);
  return Py_NewRef(Py_None);
}

/// Turns C++ exceptions into Python's. Not `catch (...)`: that would swallow
/// the unwinding of a daemon thread that the interpreter ends as it exits.
template <PyObject *(*Body)(PyObject *)>
static PyObject *catching(PyObject *, PyObject *arguments) {
  try {
    return Body(arguments);
  } catch (const PythonError &) {
    return nullptr;
  } catch (const std::bad_alloc &) {
    return PyErr_NoMemory();
  } catch (const std::exception &error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

static PyMethodDef methods[] = {
    {"open_library", catching<openLibrary>, METH_VARARGS, nullptr},
    {"bind", catching<bindFunction>, METH_VARARGS, nullptr},
    {"call", catching<callFunction>, METH_VARARGS, nullptr},
    {"call_profiled", catching<callProfiled>, METH_VARARGS, nullptr},
    {"call_guarded", catching<callGuarded>, METH_VARARGS, nullptr},
    {"call_simulated", catching<callSimulated>, METH_VARARGS, nullptr},
    {"read_committed", catching<readCommitted>, METH_VARARGS, nullptr},
    {"open_gpu", catching<openGpu>, METH_VARARGS, nullptr},
    {"new_modules", catching<newModules>, METH_VARARGS, nullptr},
    {"new_queue", catching<newQueue>, METH_VARARGS, nullptr},
    {"is_capturing", catching<isCapturing>, METH_VARARGS, nullptr},
    {"count_replays", catching<countReplays>, METH_VARARGS, nullptr},
    {"call_on_gpu", catching<callOnGpu>, METH_VARARGS, nullptr},
    {"has_negative_stride", hasNegativeStride, METH_O, nullptr},
    {"usable_memory", catching<countUsableMemory>, METH_VARARGS, nullptr},
    {"usable_cpu_count", catching<countUsableCpus>, METH_VARARGS, nullptr},
    {"cpu_features", catching<listCpuFeatures>, METH_NOARGS, nullptr},
    {"spare_cores", catching<spareCoresForPython>, METH_VARARGS, nullptr},
    {"empty_cache", catching<emptyCache>, METH_NOARGS, nullptr},
    {}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                 "lowering._runtime",
                                 nullptr,
                                 0,
                                 methods,
                                 nullptr,
                                 nullptr,
                                 nullptr,
                                 nullptr};

PyMODINIT_FUNC PyInit__runtime() { return PyModuleDef_Init(&definition); }
