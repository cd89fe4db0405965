/* Runs a model once under the sanitizers. sanitized.py writes what this includes and reads.

   Usage: PROGRAM TASKS < weights, sizes, inputs > status, sizes, outputs */
#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* As floats these are NaN, so a value that was never written shows in the results. */
enum { SOIL = 0xFF };

static uint8_t *soiled(size_t bytes) {
  void *block;
  if (posix_memalign(&block, 64, bytes)) abort();
  if (!bytes) ASAN_POISON_MEMORY_REGION(block, 1); /* The allocator gave one anyway. */
  return memset(block, SOIL, bytes);
}

#include "model.c"

typedef struct {
  size_t offset, bytes;
} extent;

typedef struct {
  onnc_call *call;
  size_t bytes;
} scratch_need;

/* Defines `buffers` and `scratch_needs`, each with a last row spare. */
#include "tables.h"

#define ROWS(table) (sizeof table / sizeof *table - 1)

static int32_t status, task_count;

void onnc_fault(onnc_status fault) {
  if (status == ONNC_OK) status = fault;
}

void onnc_fail(onnc_status fault, const char *, const int64_t *) { onnc_fault(fault); }
bool onnc_faulted(void) { return status != ONNC_OK; }
int32_t onnc_thread_count(void) { return task_count; }

/* The tasks run in order, each with new scratch memory of just the size that the call asked for. */
static void in_tasks(onnc_call *call, int32_t count) {
  if (onnc_faulted()) return;
  const scratch_need *need = scratch_needs;
  while (need->call != call) need++;
  for (int32_t index = 0; index < count; index++) {
    void *own = soiled(need->bytes);
    call(&(onnc_task){.index = index, .count = count, .scratch = own, .thread = index});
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

static size_t bytes_of(const onnc_model *model, const onnc_port *port) {
  size_t bytes = port->element_bytes;
  for (int32_t i = 0; i < port->rank; i++) {
    const onnc_axis axis = port->axes[i];
    bytes *= axis.size == ONNC_FIXED ? axis.fixed : model->sizes[axis.size];
  }
  return bytes;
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
  if (model->prepare) model->prepare();
  for (int32_t i = 0; i < model->input_count; i++)
    receive(model->inputs[i].data, bytes_of(model, &model->inputs[i]));
  model->run();
  send(&status, sizeof status);
  send(model->sizes, model->size_count * sizeof *model->sizes);
  for (int32_t i = 0; i < model->output_count && status == ONNC_OK; i++)
    send(model->outputs[i].data, bytes_of(model, &model->outputs[i]));
  return 0;
}
