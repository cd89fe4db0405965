/* The command that runs a model on a .tensor file: an executable, or a WASI module. */
#ifndef ONNC_COMMAND_H
#define ONNC_COMMAND_H

#include "host/host.h"

/* Generated for each model. */
extern const char command_name[];
extern const bool command_holds_weights;
extern const char *const command_messages[];    /* By onnc_status. */
extern const char *const command_size_names[];  /* As in the table of sizes. */
extern const char *const command_size_hints[];  /* The flag that states each, quoted. */
extern const char *const command_input_names[]; /* Each followed by its type and shape. */
extern const bool command_input_is_bool[];
extern const int32_t
    command_size_likes[]; /* The first size of the same name in the model's file. */
extern const uint64_t command_static_bytes;
/* These do nothing in a fixed build. */
int32_t command_prepare(void);
void command_limit_memory(size_t bytes);
/* NULL in a build without threads. */
extern int32_t (*const command_use_threads)(int32_t count);

/* Returns the exit code. */
int command_main(int argument_count, char **arguments);

/* Both write a line to standard error, and know `%s` and, for a uint64_t, `%u`. */
void command_say(const char *format, ...);
_Noreturn void command_refuse(const char *format, ...);

/* Refuses any status but ONNC_OK. */
void command_check(int32_t status, const char *culprit);

/* A size that the user has not stated. */
#define COMMAND_UNKNOWN (-1)

/* Fills the model's inputs, and works out its unknown sizes from their lengths. */
void command_read_inputs(const char *path);

static inline size_t command_text_length(const char *text) {
  const volatile char *end = text; /* Or the loop becomes a call to a C library's strlen. */
  while (*end) end++;
  return (size_t)(end - text);
}

#endif
