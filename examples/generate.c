/* Decodes greedily from a saved generator, with no Python. docs/generating.md
   says how to build it.

     generate FOLDER/decoder COUNT TOKEN...

   It prints the COUNT token ids that follow the given ones. */

#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The decoder's inputs. The tensors of the cache come last. */
enum { IDS, POSITIONS, MASK, PAST_MASK, KEPT, CACHE };

static void fail(const char *message) {
  fprintf(stderr, "generate: %s\n", message);
  exit(1);
}

static void *allocate(int64_t count, size_t bytes) {
  void *data = calloc(count, bytes);
  if (!data)
    fail("out of memory");
  return data;
}

/* For one text. The first size of each is the number of texts. */
static LoweringTensor create_cache(const LoweringSpec *spec) {
  int64_t *sizes = allocate(spec->rank, sizeof *sizes);
  memcpy(sizes, spec->sizes, spec->rank * sizeof *sizes);
  sizes[0] = 1;
  LoweringTensor tensor = {NULL, spec->type, spec->rank, sizes};
  tensor.data = allocate(lowering_count(&tensor), sizeof(float));
  return tensor;
}

static int64_t find_largest(const LoweringTensor *logits) {
  const float *values = logits->data;
  int64_t best = 0;
  for (int64_t i = 1; i < lowering_count(logits); ++i)
    if (values[i] > values[best])
      best = i;
  return best;
}

int main(int count, char **arguments) {
  const LoweringDescription *description = lowering_description();
  if (count < 4 || atoll(arguments[2]) < 0)
    fail("expected the decoder's folder, a count, and the prompt's token ids");
  if (description->results[0].type != LOWERING_F32 ||
      strcmp(description->inputs[CACHE].name, "cache[0]") != 0)
    fail("this example is for float32 logits, and for no encoder");
  LoweringModel *model = lowering_open(description, arguments[1], 0);
  if (!model)
    fail(lowering_error());

  int64_t length = count - 3, total = length + atoll(arguments[2]);
  int64_t *ids = allocate(total, sizeof *ids);
  int64_t *positions = allocate(total, sizeof *positions);
  int64_t *ones = allocate(total, sizeof *ones);
  for (int64_t i = 0; i < total; ++i) {
    ids[i] = i < length ? atoll(arguments[3 + i]) : 0;
    positions[i] = i;
    ones[i] = 1;
  }
  LoweringTensor inputs[description->input_count];
  for (int64_t i = CACHE; i < description->input_count; ++i)
    inputs[i] = create_cache(&description->inputs[i]);

  /* The first step takes the whole prompt, and each later one a token. */
  for (int64_t past = 0; length < total; past = length++) {
    int64_t new[] = {1, length - past}, old[] = {1, past}, one[] = {1};
    int64_t last = length - past - 1;
    inputs[IDS] = (LoweringTensor){ids + past, LOWERING_I64, 2, new};
    inputs[POSITIONS] =
        (LoweringTensor){positions + past, LOWERING_I64, 2, new};
    inputs[MASK] = (LoweringTensor){ones, LOWERING_I64, 2, new};
    inputs[PAST_MASK] = (LoweringTensor){ones, LOWERING_I64, 2, old};
    inputs[KEPT] = (LoweringTensor){&last, LOWERING_I64, 1, one};
    LoweringResults *results =
        lowering_run_in_place(model, inputs, description->input_count);
    if (!results)
      fail(lowering_error());
    ids[length] = find_largest(&results->tensors[0]);
    lowering_free(results);
    printf("%lld\n", (long long)ids[length]);
  }
  lowering_close(model);
  return 0;
}
