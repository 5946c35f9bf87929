#ifndef LOWERING_RUNTIME_C_MACHINE_H
#define LOWERING_RUNTIME_C_MACHINE_H

#include "../lowering_model.h"

namespace lowering {

/// Throws `std::runtime_error` unless this machine can run the model's code.
void checkMachine(const LoweringDescription &model);

} // namespace lowering

#endif
