/* NAME IN.tensor NAME.weight [-o OUT] [--dim NAME=N]... [--max-memory BYTES] [--seed N]
   [--threads N] */
#include "files.h"
#include "system.h"

typedef struct {
  const char *inputs, *weights, *result;
} command_paths;

static _Noreturn void usage(int exit_code) {
  const onnc_model *model = ONNC_PUBLIC(layout)();
  command_say("usage: %s IN.tensor%s [-o OUT] [--dim NAME=N]... [--max-memory BYTES]%s%s",
              command_name, command_holds_weights ? "" : " NAME.weight",
              model->generator ? " [--seed N]" : "", command_use_threads ? " [--threads N]" : "");
  command_say("Writes the bytes of the outputs to OUT, by default result.numpy. The inputs are:");
  for (int32_t i = 0; i < model->input_count; i++) command_say("  %s", command_input_names[i]);
  system_exit(exit_code);
}

/* What follows `prefix` in `text`, or NULL. */
static const char *after(const char *prefix, const char *text) {
  while (*prefix)
    if (*prefix++ != *text++) return NULL;
  return text;
}

static bool equal(const char *one, const char *other) {
  const char *rest = after(one, other);
  return rest && !*rest;
}

/* Negative if the text is not a number. One too large for any use comes back as 2^40. */
static int64_t number_in(const char *text) {
  int64_t number = *text ? 0 : -1;
  for (; *text; text++) {
    if (*text < '0' || *text > '9') return -1;
    number = number * 10 + (*text - '0');
    if (number > (int64_t)1 << 40) number = (int64_t)1 << 40;
  }
  return number;
}

static void state_size(const onnc_model *model, const char *binding) {
  for (int32_t i = 0; i < model->given_size_count; i++) {
    const char *rest = after(command_size_names[i], binding);
    int64_t size = rest && *rest == '=' ? number_in(rest + 1) : -1;
    if (size < 0) continue;
    onnc_bounds bounds = model->size_bounds[i];
    if (size < bounds.low || size > bounds.high)
      command_refuse("--dim %s: the model was built for %u..%u", binding, (uint64_t)bounds.low,
                     (uint64_t)bounds.high);
    model->sizes[i] = (int32_t)size;
    return;
  }
  command_say("--dim %s: not NAME=N for a size of the inputs", binding);
  usage(2);
}

static void state_seed(const char *text) {
  uint64_t seed = 0;
  const char *digit = text;
  for (; *digit >= '0' && *digit <= '9' && seed <= (UINT64_MAX - (*digit - '0')) / 10; digit++)
    seed = seed * 10 + (*digit - '0');
  if (*digit || !*text) command_refuse("--seed %s: not a number from 0 to %u", text, UINT64_MAX);
  ONNC_PUBLIC(seed)(seed);
}

static void limit_memory(int64_t cap) {
  if (cap < 1) usage(2);
  if (command_static_bytes > (uint64_t)cap)
    command_refuse("%s: the model needs at least %u bytes, and the cap is %u",
                   command_messages[ONNC_OUT_OF_MEMORY], command_static_bytes, (uint64_t)cap);
  command_limit_memory(cap > UINT32_MAX ? SIZE_MAX : (size_t)cap);
}

static void state_threads(const char *text) {
  const int64_t count = number_in(text);
  if (count < 1) command_refuse("--threads %s: not a positive integer", text);
  command_use_threads(count < INT32_MAX ? (int32_t)count : INT32_MAX);
}

static command_paths parse(const onnc_model *model, int count, char **arguments) {
  const char *positional[2] = {NULL, NULL}, *result = "result.numpy";
  int found = 0;
  for (int32_t i = 0; i < model->given_size_count; i++) {
    onnc_bounds bounds = model->size_bounds[i];
    model->sizes[i] = bounds.low == bounds.high ? bounds.low : COMMAND_UNKNOWN;
  }
  for (int i = 1; i < count; i++) {
    if (equal(arguments[i], "-h") || equal(arguments[i], "--help"))
      usage(0);
    else if (equal(arguments[i], "-o") && i + 1 < count)
      result = arguments[++i];
    else if (equal(arguments[i], "--dim") && i + 1 < count)
      state_size(model, arguments[++i]);
    else if (equal(arguments[i], "--seed") && i + 1 < count)
      state_seed(arguments[++i]);
    else if (equal(arguments[i], "--max-memory") && i + 1 < count)
      limit_memory(number_in(arguments[++i]));
    else if (equal(arguments[i], "--threads") && i + 1 < count && command_use_threads)
      state_threads(arguments[++i]);
    else if (arguments[i][0] != '-' && found < 2)
      positional[found++] = arguments[i];
    else
      usage(2);
  }
  /* A command that holds its weights ignores a path for them, so that scripts need not know. */
  if (found < (command_holds_weights ? 1 : 2)) usage(2);
  for (int i = 0; i < found; i++)
    if (system_is_same_file(result, positional[i]))
      command_refuse("%s: is an input, and would be lost; name another output", result);
  return (command_paths){positional[0], positional[1], result};
}

static void read_weights(const onnc_model *model, const char *path) {
  input_file file = file_open(path);
  if (!file_has_magic(&file, model->weight_header)) command_refuse("%s: not a weight file", path);
  if (file.size != model->weight_bytes)
    command_refuse("%s: has %u bytes, but the weights of this build have %u", path, file.size,
                   (uint64_t)model->weight_bytes);
  file_read(&file, 0, model->weights, model->weight_bytes);
}

int command_main(int argument_count, char **arguments) {
  const onnc_model *model = ONNC_PUBLIC(layout)();
  if (model->generator) ONNC_PUBLIC(entropy)(system_unique());
  command_paths paths = parse(model, argument_count, arguments);
  if (!command_holds_weights) read_weights(model, paths.weights);
  command_check(ONNC_PUBLIC(init)(), command_holds_weights ? command_name : paths.weights);
  command_read_inputs(paths.inputs);
  command_check(ONNC_PUBLIC(run)(), paths.inputs);
  file_write_ports(paths.result, model->outputs, model->output_count);
  return 0;
}
