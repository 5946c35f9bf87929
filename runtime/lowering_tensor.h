/* A tensor, as C kernels and C callers see it. */

#ifndef LOWERING_TENSOR_H
#define LOWERING_TENSOR_H

#include <stdint.h>

typedef enum LoweringType {
  LOWERING_ABSENT,
  LOWERING_BOOL,
  LOWERING_I8,
  LOWERING_I16,
  LOWERING_I32,
  LOWERING_I64,
  LOWERING_U8,
  LOWERING_U16,
  LOWERING_U32,
  LOWERING_U64,
  LOWERING_F16,
  LOWERING_BF16,
  LOWERING_F32,
  LOWERING_F64
} LoweringType;

/* Dense and row-major. An input is aligned only as its elements need. */
typedef struct LoweringTensor {
  void *data;
  LoweringType type;
  int64_t rank;
  const int64_t *sizes;
} LoweringTensor;

static inline int64_t lowering_count(const LoweringTensor *tensor) {
  int64_t count = 1;
  for (int64_t dim = 0; dim < tensor->rank; ++dim)
    count *= tensor->sizes[dim];
  return count;
}

#endif
