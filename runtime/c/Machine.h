#ifndef LOWERING_RUNTIME_C_MACHINE_H
#define LOWERING_RUNTIME_C_MACHINE_H

#include "../lowering_model.h"

#include <map>
#include <string>

namespace lowering {

/// Whether this machine has each extension that computes, by LLVM's names.
/// LLVM's other features are hints for tuning, or instructions that no
/// arithmetic becomes: those for the system, caches, security and randomness,
/// which virtual machines often hide.
using CpuFeatures = std::map<std::string, bool>;
CpuFeatures findCpuFeatures();

/// Throws `std::runtime_error` unless this machine can run the model's code.
void checkMachine(const LoweringDescription &model);

} // namespace lowering

#endif
