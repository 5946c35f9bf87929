/* For a C kernel that serves a composite or a custom call:

     LOWERING_KERNEL(acme_negate, call) {
       const float *x = call->operands[0].data;
       float *y = call->results[0].data;
       for (int64_t i = 0; i < lowering_count(&call->results[0]); ++i)
         y[i] = -x[i];
       return LOWERING_OK;
     }

   A kernel writes every element of its results and nothing else. It may be
   called from several threads at once, in advance if it reads only weights, or
   not at all if its results are unused. Any status but LOWERING_OK ends the
   model's call with an error. */

#ifndef LOWERING_KERNEL_H
#define LOWERING_KERNEL_H

#include "lowering_abi.h"
#include "lowering_tensor.h"

#include <stddef.h>

/* The attributes are those that the CKernel names, in its order. An integer is
   an I64, a float an F64, and a list has rank 1. A string is I8s that end in 0.
   One that this use lacks is LOWERING_ABSENT. */
typedef struct LoweringKernelCall {
  LoweringRuntime *runtime;
  int64_t operand_count, attribute_count, result_count;
  const LoweringTensor *operands, *attributes, *results;
} LoweringKernelCall;

/* The slots hold the three counts, then each tensor's type, rank and sizes, and
   then the data of each that is present. */
static inline int32_t
lowering_enter_kernel(int32_t (*kernel)(const LoweringKernelCall *),
                      LoweringRuntime *runtime, const LoweringSlot *slot) {
  int64_t operands = slot[0].size, attributes = slot[1].size;
  int64_t results = slot[2].size, count = operands + attributes + results;
  LoweringTensor tensors[count];
  slot += 3;
  for (int64_t i = 0; i < count; ++i) {
    tensors[i].type = (LoweringType)slot[0].size;
    tensors[i].rank = slot[1].size;
    tensors[i].sizes = &slot[2].size;
    slot += 2 + tensors[i].rank;
  }
  for (int64_t i = 0; i < count; ++i)
    tensors[i].data = tensors[i].type == LOWERING_ABSENT ? NULL : slot++->data;
  LoweringKernelCall call = {runtime,
                             operands,
                             attributes,
                             results,
                             tensors,
                             tensors + operands,
                             tensors + operands + attributes};
  return kernel(&call);
}

#define LOWERING_KERNEL(symbol, call)                                          \
  static int32_t symbol##_body(const LoweringKernelCall *);                    \
  int32_t symbol(LoweringRuntime *runtime, const LoweringSlot *slots) {        \
    return lowering_enter_kernel(symbol##_body, runtime, slots);               \
  }                                                                            \
  static int32_t symbol##_body(const LoweringKernelCall *call)

#endif
