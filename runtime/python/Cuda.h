// The extension's functions for a GPU. Each takes a tuple, and may throw.

#ifndef LOWERING_RUNTIME_PYTHON_CUDA_H
#define LOWERING_RUNTIME_PYTHON_CUDA_H

#include <Python.h>

namespace lowering {

PyObject *openGpu(PyObject *arguments);
PyObject *newModules(PyObject *arguments);
PyObject *newQueue(PyObject *arguments);
PyObject *isCapturing(PyObject *arguments);
PyObject *countReplays(PyObject *arguments);
PyObject *callOnGpu(PyObject *arguments);

} // namespace lowering

#endif
