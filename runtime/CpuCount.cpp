#include "CpuCount.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <sched.h>
#include <thread>

static int affinityCount() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
    return CPU_COUNT(&cpus);
  return static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
}

/// Whole CPUs only: threads that outrun a quota are all stopped together.
static int64_t quotaOf(const std::string &group) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(group + "/cpu.max") >> quota >> period)) {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0)
    return INT_MAX;
  return std::max<int64_t>(1, quota / period);
}

/// A group is bound by its ancestors. In a container, the mount itself may be
/// the only one of them that is visible.
static int64_t tightestQuota(const std::string &mount, std::string group) {
  int64_t tightest = quotaOf(mount + group);
  for (size_t slash; (slash = group.rfind('/')) != std::string::npos;) {
    group.resize(slash);
    tightest = std::min(tightest, quotaOf(mount + group));
  }
  return tightest;
}

int lowering::usableCpuCount(const std::string &root) {
  int64_t count = affinityCount();
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id, controllers, group;
  while (std::getline(groups, id, ':') &&
         std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    if (controllers.empty())
      count = std::min(count, tightestQuota(root + "/sys/fs/cgroup", group));
    else if (("," + controllers + ",").find(",cpu,") != std::string::npos)
      count =
          std::min(count, tightestQuota(root + "/sys/fs/cgroup/cpu", group));
  }
  return static_cast<int>(count);
}
