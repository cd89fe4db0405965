/* Runs a model once under the sanitizers. sanitized.py writes what this includes and reads.

   Usage: PROGRAM TASKS < weights, sizes, inputs > status, sizes, outputs */
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.c"

typedef struct {
  size_t offset, bytes;
} extent;

typedef struct {
  onnc_call *call;
  size_t bytes;
} scratch_need;

/* Defines `buffers`, `input_bytes`, `output_bytes` and `scratch_needs`, each with a last row spare.
 */
#include "tables.h"

#define ROWS(table) (sizeof table / sizeof *table - 1)

/* As floats these are NaN, so a value that was never written shows in the results. */
enum { SOIL = 0xFF };

static int32_t status, task_count;

void onnc_fault(onnc_status fault) {
  if (status == ONNC_OK) status = fault;
}

bool onnc_faulted(void) { return status != ONNC_OK; }

/* The tasks run in order, each with new scratch memory of just the size that the call asked for. */
static void in_tasks(onnc_call *call, int32_t count) {
  const scratch_need *need = scratch_needs;
  while (need->call != call) need++;
  for (int32_t index = 0; index < count; index++) {
    void *own;
    if (posix_memalign(&own, 64, need->bytes)) abort();
    memset(own, SOIL, need->bytes);
    if (!need->bytes) ASAN_POISON_MEMORY_REGION(own, 1); /* The allocator gave one anyway. */
    call(&(onnc_task){.index = index, .count = count, .scratch = own});
    free(own);
  }
}

void onnc_run_serial(onnc_call *call) { in_tasks(call, 1); }
void onnc_run_parallel(onnc_call *call) { in_tasks(call, task_count); }

static void receive(void *data, size_t bytes) {
  if (bytes && fread(data, bytes, 1, stdin) != 1) abort();
}

static void send(const void *data, size_t bytes) {
  if (bytes && fwrite(data, bytes, 1, stdout) != 1) abort();
}

int main(int, char **arguments) {
  const onnc_model *model = onnc_the_model();
  task_count = atoi(arguments[1]);
  memset(memory, SOIL, sizeof memory);
  receive(model->weights, model->weight_bytes);
  ASAN_POISON_MEMORY_REGION(memory, sizeof memory);
  for (size_t i = 0; i != ROWS(buffers); i++)
    ASAN_UNPOISON_MEMORY_REGION(memory + buffers[i].offset, buffers[i].bytes);
  model->setup();

  receive(model->sizes, model->size_count * sizeof *model->sizes);
  for (size_t i = 0; i != ROWS(input_bytes); i++) receive(model->inputs[i].data, input_bytes[i]);
  model->run();
  send(&status, sizeof status);
  send(model->sizes, model->size_count * sizeof *model->sizes);
  for (size_t i = 0; i != ROWS(output_bytes); i++) send(model->outputs[i].data, output_bytes[i]);
  return 0;
}
