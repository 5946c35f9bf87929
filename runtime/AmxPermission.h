#ifndef LOWERING_AMX_PERMISSION_H
#define LOWERING_AMX_PERMISSION_H

#include <sys/syscall.h>
#include <unistd.h>

namespace lowering {

/// Asks Linux to let all of this process's threads use AMX's registers.
inline bool requestAmx() {
#ifdef __x86_64__
  // Older headers lack ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA.
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

} // namespace lowering

#endif
