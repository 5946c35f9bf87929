/* Forks while another thread calls a model with state, and calls it in each
 * child. */

#include "model.h"

/* A second time, as a larger program may. */
#include "model.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static int call(LoweringModel *model) {
  float x = 1;
  LoweringTensor input = {&x, LOWERING_F32, 0, 0};
  LoweringResults *results = lowering_run(model, &input, 1);
  if (!results)
    return 1;
  lowering_free(results);
  return 0;
}

static void *keep_calling(void *model) {
  while (!call(model))
    ;
  _exit(1);
}

int main(int argc, char **argv) {
  LoweringModel *model =
      lowering_open(lowering_description(), argv[argc - 1], 0);
  pthread_t thread;
  pthread_create(&thread, 0, keep_calling, model);
  int status = 0;
  for (int iteration = 0; iteration < 20 && !status; ++iteration) {
    usleep(1000);
    if (!fork()) {
      alarm(30);
      _exit(call(model));
    }
    wait(&status);
  }
  _exit(status != 0);
}
