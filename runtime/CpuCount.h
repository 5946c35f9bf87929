#ifndef LOWERING_RUNTIME_CPUCOUNT_H
#define LOWERING_RUNTIME_CPUCOUNT_H

#include <string>

namespace lowering {

/// The number of threads that can run at once: the CPUs in this thread's
/// affinity mask, or the tightest cgroup quota if that is smaller. /proc and
/// /sys are looked for under `root`.
int usableCpuCount(const std::string &root = "");

} // namespace lowering

#endif
