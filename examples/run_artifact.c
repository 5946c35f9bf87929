/* Runs any artifact with no Python. docs/artifacts.md says how to build it.

     run_artifact FOLDER [FILE:SHAPE]...

   Each FILE has an input's raw elements, and SHAPE is like 1x3x32x32, or empty.
   The results' elements go to standard output, and their shapes to standard
   error. */

#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void fail(const char *message) {
  fprintf(stderr, "run_artifact: %s\n", message);
  exit(1);
}

static size_t bytes_of(const LoweringTensor *tensor) {
  static const size_t widths[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return widths[tensor->type] * lowering_count(tensor);
}

static LoweringTensor read_input(char *argument, LoweringType type) {
  char *shape = strrchr(argument, ':');
  if (!shape)
    fail("an input must be FILE:SHAPE");
  *shape++ = 0;
  int64_t *sizes = calloc(strlen(shape) + 1, sizeof *sizes);
  LoweringTensor input = {NULL, type, 0, sizes};
  for (char *size = strtok(shape, "x"); size; size = strtok(NULL, "x"))
    sizes[input.rank++] = atoll(size);
  size_t bytes = bytes_of(&input);
  FILE *file = fopen(argument, "rb");
  input.data = malloc(bytes + 1);
  if (!file || !input.data || fread(input.data, 1, bytes + 1, file) != bytes)
    fail("an input's file is missing, or does not fit its shape");
  fclose(file);
  return input;
}

int main(int count, char **arguments) {
  const LoweringDescription *description = lowering_description();
  if (count != 2 + description->input_count)
    fail("expected the artifact's folder, and FILE:SHAPE for each input");
  LoweringTensor inputs[count];
  for (int i = 0; i < description->input_count; ++i)
    inputs[i] = read_input(arguments[2 + i], description->inputs[i].type);

  LoweringModel *model = lowering_open(description, arguments[1], 0);
  if (!model)
    fail(lowering_error());
  LoweringResults *results =
      lowering_run(model, inputs, description->input_count);
  if (!results)
    fail(lowering_error());

  for (int64_t i = 0; i < results->count; ++i) {
    const LoweringTensor *result = &results->tensors[i];
    fprintf(stderr, "%s:", description->results[i].name);
    for (int64_t dim = 0; dim < result->rank; ++dim)
      fprintf(stderr, " %lld", (long long)result->sizes[dim]);
    fprintf(stderr, "\n");
    fwrite(result->data, 1, bytes_of(result), stdout);
  }
  lowering_free(results);
  lowering_close(model);
  return 0;
}
