#ifndef LOWERING_RUNTIME_C_INPUTS_H
#define LOWERING_RUNTIME_C_INPUTS_H

#include "../lowering_model.h"

#include <vector>

namespace lowering {

/// Throws `std::runtime_error` unless compiled code can take these.
void checkInputs(const LoweringDescription &model, const LoweringTensor *inputs,
                 int64_t count);

/// The same, unless each written input has its memory to itself.
void checkApart(const LoweringDescription &model,
                const std::vector<int64_t> &written,
                const LoweringTensor *inputs);

int64_t countBytes(const LoweringTensor &tensor);

/// Fills `copy` with the row-major `tensor`, with dimension 1 last in memory.
void moveChannelsLast(const LoweringTensor &tensor, void *copy);

/// The reverse, for a `tensor` whose data has dimension 1 last.
void moveChannelsFirst(const LoweringTensor &tensor, void *copy);

} // namespace lowering

#endif
