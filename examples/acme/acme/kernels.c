#include <lowering_kernel.h>

#include <math.h>

static void gate_range(const LoweringSlot *arguments, int64_t begin,
                       int64_t end, void *scratch) {
  const LoweringKernelCall *call = arguments[0].data;
  const float *x = call->operands[0].data, *y = call->operands[1].data;
  float gain = (float)*(const double *)call->attributes[0].data;
  float *result = call->results[0].data;
  for (int64_t i = begin; i < end; ++i)
    result[i] = x[i] / (1 + expf(-x[i])) * y[i] * gain;
}

/* Runs on the model's own threads. */
LOWERING_KERNEL(acme_gate, call) {
  LoweringSlot argument = {(void *)call};
  return call->runtime->parallel_for(call->runtime, gate_range, &argument,
                                     lowering_count(&call->results[0]), 0);
}

LOWERING_KERNEL(acme_isqrt, call) {
  const int32_t *x = call->operands[0].data;
  int32_t *root = call->results[0].data;
  for (int64_t i = 0; i < lowering_count(&call->results[0]); ++i) {
    if (x[i] < 0)
      return 1;
    root[i] = (int32_t)sqrt(x[i]);
  }
  return LOWERING_OK;
}
