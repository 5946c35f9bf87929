#include "Limits.h"

#include <algorithm>
#include <fstream>
#include <sched.h>
#include <sys/sysinfo.h>
#include <thread>

constexpr int64_t kUnlimited = INT64_MAX;

/// Reads one limit from a group's folder, in either version of cgroups.
using ReadLimit = int64_t (*)(const std::string &group);

static int affinityCount() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
    return CPU_COUNT(&cpus);
  return static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
}

/// Whole CPUs only: threads that outrun a quota are all stopped together.
static int64_t cpuQuotaOf(const std::string &group) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(group + "/cpu.max") >> quota >> period)) {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0)
    return kUnlimited;
  return std::max<int64_t>(1, quota / period);
}

static int64_t memoryLimitOf(const std::string &group) {
  int64_t bytes = 0;
  if (!(std::ifstream(group + "/memory.max") >> bytes))
    std::ifstream(group + "/memory.limit_in_bytes") >> bytes;
  return bytes > 0 ? bytes : kUnlimited;
}

/// A group is bound by its ancestors. In a container, the mount itself may be
/// the only one of them that is visible.
static int64_t tightestAbove(const std::string &mount, std::string group,
                             ReadLimit read) {
  int64_t tightest = read(mount + group);
  for (size_t slash; (slash = group.rfind('/')) != std::string::npos;) {
    group.resize(slash);
    tightest = std::min(tightest, read(mount + group));
  }
  return tightest;
}

static int64_t cgroupLimit(const std::string &root,
                           const std::string &controller, ReadLimit read) {
  const std::string unified = root + "/sys/fs/cgroup";
  const std::string own = unified + "/" + controller;
  const std::string entry = "," + controller + ",";
  int64_t limit = kUnlimited;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id, controllers, group;
  while (std::getline(groups, id, ':') &&
         std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    if (controllers.empty())
      limit = std::min(limit, tightestAbove(unified, group, read));
    else if (("," + controllers + ",").find(entry) != std::string::npos)
      limit = std::min(limit, tightestAbove(own, group, read));
  }
  return limit;
}

int lowering::usableCpuCount(const std::string &root) {
  return static_cast<int>(
      std::min<int64_t>(affinityCount(), cgroupLimit(root, "cpu", cpuQuotaOf)));
}

int64_t lowering::usableMemoryBytes(const std::string &root) {
  int64_t limit = cgroupLimit(root, "memory", memoryLimitOf);
  struct sysinfo machine = {};
  if (sysinfo(&machine) != 0)
    return limit;
  auto bytes = [&](uint64_t units) {
    return static_cast<int64_t>(units * machine.mem_unit);
  };
  return std::min(limit, bytes(machine.totalram)) + bytes(machine.totalswap);
}
