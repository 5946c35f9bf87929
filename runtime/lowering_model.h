/* Runs a saved artifact from C or C++. Include the artifact's own model.h:

     LoweringModel *model = lowering_open(lowering_description(), "folder", 0);
     LoweringResults *results = lowering_run(model, inputs, 1);

   A function that fails returns null, and `lowering_error` then says why. */

#ifndef LOWERING_MODEL_H
#define LOWERING_MODEL_H

#include "lowering_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { LOWERING_DESCRIPTION_VERSION = 2, LOWERING_DYNAMIC = -1 };

/* A size may be LOWERING_DYNAMIC. A complex number is a pair of reals. */
typedef struct LoweringSpec {
  const char *name;
  LoweringType type;
  int64_t rank;
  const int64_t *sizes;
} LoweringSpec;

/* The next two are for `lowering_open`. */
typedef struct LoweringSpan {
  int64_t offset, bytes;
} LoweringSpan;

typedef struct LoweringCondition {
  const char *postfix, *message;
} LoweringCondition;

/* What an artifact's model.h says of it. */
typedef struct LoweringDescription {
  int32_t version;
  int64_t input_count, result_count, state_count;
  const LoweringSpec *inputs;
  /* The outputs, then the new value of each input that the model writes to. */
  const LoweringSpec *results;

  /* The rest is for `lowering_open`. Lists of text end with a null. */
  const char *architecture, *const *features;
  const char *library_digest, *layout_digest;
  const char *const *checks;
  const LoweringCondition *conditions;
  int32_t is_prepared;
  int64_t stored_count, constant_count;
  const LoweringSpan *stored, *state, *initial_state;
} LoweringDescription;

/* What a description of version 2 is the start of. */
typedef struct LoweringDescription2 {
  LoweringDescription first;
  /* The positions of the inputs that the model writes to. */
  int64_t written_count;
  const int64_t *written;
  /* Those that the library reads with dimension 1 last in memory. A caller
     gives them row-major like any other, and each call copies them. */
  int64_t channels_last_count;
  const int64_t *channels_last;
  /* The same for the results, which a caller gets row-major too. */
  int64_t channels_last_result_count;
  const int64_t *channels_last_results;
} LoweringDescription2;

typedef struct LoweringModel LoweringModel;

typedef struct LoweringResults {
  int64_t count;
  const LoweringTensor *tensors;
} LoweringResults;

/* With 0 `threads`, it uses as many as the process may. */
LoweringModel *lowering_open(const LoweringDescription *description,
                             const char *folder, int threads);
void lowering_close(LoweringModel *model);

/* Many threads may call this at once. Calls of a model with state take turns,
   and one that fails leaves the state as it was. Inputs are never written. */
LoweringResults *lowering_run(LoweringModel *model,
                              const LoweringTensor *inputs, int64_t count);

/* The same, but the inputs that the model writes to get their new values, at
   the cost of the change, and only the outputs are returned. Those inputs must
   share no memory with another. A call that fails leaves them as they were. */
LoweringResults *lowering_run_in_place(LoweringModel *model,
                                       const LoweringTensor *inputs,
                                       int64_t count);
void lowering_free(LoweringResults *results);

/* Gives the state the values that it had when the model was compiled. */
void lowering_reset(LoweringModel *model);

/* The cause of this thread's last failure. */
const char *lowering_error(void);

#ifdef __cplusplus
}
#endif

#endif
