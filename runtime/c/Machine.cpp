#include "Machine.h"

#include <map>
#include <stdexcept>
#include <string>

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

/// By LLVM's names, for the extensions that lowering/target.py lists.
using Features = std::map<std::string, bool>;

#ifdef __x86_64__

constexpr const char *kArchitecture = "x86_64";

static Features findFeatures() {
  enum { kEax, kEbx, kEcx, kEdx };
  auto has = [](unsigned leaf, unsigned subleaf, int word, int bit) {
    unsigned words[4] = {};
    __get_cpuid_count(leaf, subleaf, &words[kEax], &words[kEbx], &words[kEcx],
                      &words[kEdx]);
    return (words[word] >> bit & 1) != 0;
  };
  constexpr unsigned extended = 0x80000001;
  // These two also need the system to save their registers.
  bool avx = __builtin_cpu_supports("avx");
  bool avx512 = __builtin_cpu_supports("avx512f");
  return {{"sse3", has(1, 0, kEcx, 0)},
          {"ssse3", has(1, 0, kEcx, 9)},
          {"fma", has(1, 0, kEcx, 12)},
          {"sse4.1", has(1, 0, kEcx, 19)},
          {"sse4.2", has(1, 0, kEcx, 20)},
          {"popcnt", has(1, 0, kEcx, 23)},
          {"f16c", has(1, 0, kEcx, 29)},
          {"avx", avx},
          {"bmi", has(7, 0, kEbx, 3)},
          {"avx2", has(7, 0, kEbx, 5)},
          {"bmi2", has(7, 0, kEbx, 8)},
          {"avx512f", avx512},
          {"avx512dq", has(7, 0, kEbx, 17)},
          {"avx512ifma", has(7, 0, kEbx, 21)},
          {"avx512cd", has(7, 0, kEbx, 28)},
          {"avx512bw", has(7, 0, kEbx, 30)},
          {"avx512vl", has(7, 0, kEbx, 31)},
          {"avx512vbmi", has(7, 0, kEcx, 1)},
          {"avx512vbmi2", has(7, 0, kEcx, 6)},
          {"avx512vnni", has(7, 0, kEcx, 11)},
          {"avx512bitalg", has(7, 0, kEcx, 12)},
          {"avx512vpopcntdq", has(7, 0, kEcx, 14)},
          {"avx512fp16", has(7, 0, kEdx, 23)},
          {"avxvnni", has(7, 1, kEax, 4)},
          {"avx512bf16", has(7, 1, kEax, 5)},
          {"lzcnt", has(extended, 0, kEcx, 5)},
          {"sse4a", has(extended, 0, kEcx, 6)},
          {"fma4", has(extended, 0, kEcx, 16)}};
}

#else

constexpr const char *kArchitecture = "aarch64";

static Features findFeatures() {
  auto has = [](unsigned long word, int bit) {
    return (getauxval(word) >> bit & 1) != 0;
  };
  return {{"neon", has(AT_HWCAP, 1)},     {"fullfp16", has(AT_HWCAP, 10)},
          {"rdm", has(AT_HWCAP, 12)},     {"sha3", has(AT_HWCAP, 17)},
          {"dotprod", has(AT_HWCAP, 20)}, {"sve", has(AT_HWCAP, 22)},
          {"fp16fml", has(AT_HWCAP, 23)}, {"sve2", has(AT_HWCAP2, 1)},
          {"i8mm", has(AT_HWCAP2, 13)},   {"bf16", has(AT_HWCAP2, 14)},
          {"sme", has(AT_HWCAP2, 23)}};
}

#endif

void lowering::checkMachine(const LoweringDescription &model) {
  if (std::string built = model.architecture; built != kArchitecture)
    throw std::runtime_error("it was built for " + built +
                             " and this machine is " + kArchitecture);
  Features present = findFeatures();
  std::string missing;
  for (const char *const *name = model.features; *name; ++name)
    if (auto found = present.find(*name);
        found != present.end() && !found->second)
      missing += (missing.empty() ? "" : ", ") + found->first;
  if (!missing.empty())
    throw std::runtime_error("it needs CPU features that this machine lacks: " +
                             missing);
}
