#ifndef LOWERING_RUNTIME_PYTHON_SIGNALS_H
#define LOWERING_RUNTIME_PYTHON_SIGNALS_H

#include "Objects.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace lowering {

/// Runs Python's handlers of pending signals, from a thread that has let go of
/// the GIL as `state`. True if the call must end, and an error is then set.
inline bool runSignalHandlers(PyThreadState *state) {
  // Only the main thread runs handlers. Any other would wait for the GIL in
  // vain, and be ended in the middle of a kernel if the interpreter is exiting.
  pid_t process = getpid();
  if (syscall(SYS_gettid) != process)
    return false;
  PyEval_RestoreThread(state);
  if (PyErr_CheckSignals() == 0 && getpid() != process)
    PyErr_SetString(PyExc_RuntimeError,
                    "a signal's handler forked during a call of compiled code, "
                    "which cannot go on in the child");
  bool hasRaised = PyErr_Occurred() != nullptr;
  PyEval_SaveThread();
  return hasRaised;
}

} // namespace lowering

#endif
