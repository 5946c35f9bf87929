// What the machine and this process's cgroups allow. /proc and /sys are looked
// for under `root`.

#ifndef LOWERING_RUNTIME_LIMITS_H
#define LOWERING_RUNTIME_LIMITS_H

#include <cstdint>
#include <string>

namespace lowering {

/// The number of threads that can run at once: the CPUs in this thread's
/// affinity mask, or the tightest cgroup quota if that is smaller.
int usableCpuCount(const std::string &root = "");

/// The machine's memory, or the tightest cgroup limit if that is smaller, plus
/// the swap space.
int64_t usableMemoryBytes(const std::string &root = "");

} // namespace lowering

#endif
