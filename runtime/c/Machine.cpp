#include "Machine.h"

#include <stdexcept>

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

using namespace lowering;

/// Adds features that are each one bit of `word`.
static void add(CpuFeatures &features, uint64_t word,
                std::initializer_list<std::pair<const char *, int>> bits) {
  for (auto [name, bit] : bits)
    features[name] = (word >> bit & 1) != 0;
}

#ifdef __x86_64__

constexpr const char *kArchitecture = "x86_64";

/// All zero for a leaf that the CPU lacks.
static auto readCpuid(unsigned leaf, unsigned subleaf) {
  struct {
    unsigned eax, ebx, ecx, edx;
  } words = {};
  __get_cpuid_count(leaf, subleaf, &words.eax, &words.ebx, &words.ecx,
                    &words.edx);
  return words;
}

/// All ones if the system saves these sets of registers, and else zero.
static unsigned ifSaved(unsigned sets) {
  unsigned saved = 0, high = 0;
  if (readCpuid(1, 0).ecx & bit_OSXSAVE)
    asm volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
  return (saved & sets) == sets ? ~0U : 0;
}

CpuFeatures lowering::findCpuFeatures() {
  unsigned avx = ifSaved(0x6), avx512 = ifSaved(0xe6), amx = ifSaved(0x60000),
           apx = ifSaved(0x80000);
  CpuFeatures features;
  add(features, readCpuid(1, 0).ecx,
      {{"sse3", 0},
       {"pclmul", 1},
       {"ssse3", 9},
       {"cx16", 13},
       {"sse4.1", 19},
       {"sse4.2", 20},
       {"crc32", 20},
       {"movbe", 22},
       {"popcnt", 23},
       {"aes", 25}});
  add(features, readCpuid(1, 0).ecx & avx,
      {{"fma", 12}, {"avx", 28}, {"f16c", 29}});
  add(features, readCpuid(7, 0).ebx,
      {{"bmi", 3}, {"bmi2", 8}, {"adx", 19}, {"sha", 29}});
  add(features, readCpuid(7, 0).ebx & avx, {{"avx2", 5}});
  add(features, readCpuid(7, 0).ebx & avx512,
      {{"avx512f", 16},
       {"avx512dq", 17},
       {"avx512ifma", 21},
       {"avx512cd", 28},
       {"avx512bw", 30},
       {"avx512vl", 31}});
  add(features, readCpuid(7, 0).ecx, {{"gfni", 8}});
  add(features, readCpuid(7, 0).ecx & avx, {{"vaes", 9}, {"vpclmulqdq", 10}});
  add(features, readCpuid(7, 0).ecx & avx512,
      {{"avx512vbmi", 1},
       {"avx512vbmi2", 6},
       {"avx512vnni", 11},
       {"avx512bitalg", 12},
       {"avx512vpopcntdq", 14}});
  add(features, readCpuid(7, 0).edx & avx512,
      {{"avx512vp2intersect", 8}, {"avx512fp16", 23}});
  add(features, readCpuid(7, 0).edx & amx,
      {{"amx-bf16", 22}, {"amx-tile", 24}, {"amx-int8", 25}});
  add(features, readCpuid(7, 1).eax,
      {{"raoint", 3}, {"cmpccxadd", 7}, {"movrs", 31}});
  add(features, readCpuid(7, 1).eax & avx,
      {{"sha512", 0}, {"sm3", 1}, {"sm4", 2}, {"avxvnni", 4}, {"avxifma", 23}});
  add(features, readCpuid(7, 1).eax & avx512, {{"avx512bf16", 5}});
  add(features, readCpuid(7, 1).eax & amx, {{"amx-fp16", 21}});
  add(features, readCpuid(7, 1).edx & avx,
      {{"avxvnniint8", 4}, {"avxneconvert", 5}, {"avxvnniint16", 10}});
  add(features, readCpuid(7, 1).edx & amx, {{"amx-complex", 8}});
  add(features, readCpuid(7, 1).edx & apx,
      {{"ccmp", 21},
       {"cf", 21},
       {"egpr", 21},
       {"ndd", 21},
       {"nf", 21},
       {"ppx", 21},
       {"push2pop2", 21},
       {"zu", 21}});
  add(features, readCpuid(0x1e, 1).eax & amx,
      {{"amx-fp8", 4}, {"amx-tf32", 6}, {"amx-avx512", 7}, {"amx-movrs", 8}});
  add(features, readCpuid(0x80000001, 0).ecx,
      {{"sahf", 0}, {"lzcnt", 5}, {"sse4a", 6}, {"tbm", 21}});
  add(features, readCpuid(0x80000001, 0).ecx & avx,
      {{"xop", 11}, {"fma4", 16}});
  bool hasAvx10 = ((readCpuid(7, 1).edx & avx512) >> 19 & 1) != 0;
  unsigned avx10Version = hasAvx10 ? readCpuid(0x24, 0).ebx & 0xff : 0;
  features["avx10.1"] = avx10Version >= 1;
  features["avx10.2"] = avx10Version >= 2;
  return features;
}

#else

constexpr const char *kArchitecture = "aarch64";

/// The ciphers are left out: LLVM counts them in for chips that are also sold
/// without. It does use SHA-3's instructions for plain logic.
CpuFeatures lowering::findCpuFeatures() {
  constexpr unsigned long kHwcap3 = 29;
  CpuFeatures features;
  add(features, getauxval(AT_HWCAP),
      {{"fp-armv8", 0},      {"neon", 1},        {"crc", 7},
       {"lse", 8},           {"fullfp16", 10},   {"rdm", 12},
       {"jsconv", 13},       {"complxnum", 14},  {"rcpc", 15},
       {"sha3", 17},         {"dotprod", 20},    {"sve", 22},
       {"fp16fml", 23},      {"lse2", 25},       {"rcpc-immo", 26},
       {"flagm", 27},        {"cmpbr", 33},      {"fprcvt", 34},
       {"f8f32mm", 35},      {"f8f16mm", 36},    {"sve-f16f32mm", 37},
       {"sve-bfscale", 40},  {"sve2p2", 41},     {"sme2p2", 42},
       {"ssve-bitperm", 43}, {"ssve-fexpa", 45}, {"sme-tmop", 46},
       {"sme-mop4", 47}});
  add(features, getauxval(AT_HWCAP2),
      {{"sve2", 1},         {"sve-bitperm", 4},   {"sve-sha3", 5},
       {"altnzcv", 7},      {"fptoint", 8},       {"f32mm", 10},
       {"f64mm", 11},       {"i8mm", 13},         {"bf16", 14},
       {"sme", 23},         {"sme-i16i64", 24},   {"sme-f64f64", 25},
       {"sme-fa64", 30},    {"cssc", 34},         {"sve2p1", 36},
       {"sme2", 37},        {"sme2p1", 38},       {"sme-b16b16", 41},
       {"sme-f16f16", 42},  {"mops", 43},         {"hbc", 44},
       {"sve-b16b16", 45},  {"rcpc3", 46},        {"lse128", 47},
       {"lut", 49},         {"faminmax", 50},     {"fp8", 51},
       {"fp8fma", 52},      {"fp8dot4", 53},      {"fp8dot2", 54},
       {"sme-lutv2", 57},   {"sme-f8f16", 58},    {"sme-f8f32", 59},
       {"ssve-fp8fma", 60}, {"ssve-fp8dot4", 61}, {"ssve-fp8dot2", 62}});
  add(features, getauxval(kHwcap3),
      {{"lsfe", 2},
       {"sve-b16mm", 4},
       {"sve2p3", 5},
       {"sme2p3", 7},
       {"f16mm", 8},
       {"f16f32dot", 9},
       {"f16f32mm", 10}});
  return features;
}

#endif

void lowering::checkMachine(const LoweringDescription &model) {
  if (std::string built = model.architecture; built != kArchitecture)
    throw std::runtime_error("it was built for " + built +
                             " and this machine is " + kArchitecture);
  CpuFeatures present = findCpuFeatures();
  std::string missing;
  for (const char *const *name = model.features; *name; ++name)
    if (auto found = present.find(*name);
        found != present.end() && !found->second)
      missing += (missing.empty() ? "" : ", ") + found->first;
  if (!missing.empty())
    throw std::runtime_error("it needs CPU features that this machine lacks: " +
                             missing);
}
