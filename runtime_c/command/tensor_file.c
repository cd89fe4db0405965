/* Reads a .tensor file into a model's inputs. The file states neither types nor shapes. */
#include "files.h"

typedef struct {
  uint64_t offset, size;
} table_entry;

enum { COUNT_OFFSET = 8, TABLE_OFFSET = 16 };

static void check_header(const input_file *file, uint64_t input_count) {
  if (!file_has_magic(file, ".TSR\0\0\0")) command_refuse("%s: not a .tensor file", file->path);
  uint64_t count;
  file_read(file, COUNT_OFFSET, &count, sizeof count);
  if (count != input_count)
    command_refuse("%s: holds %u tensors, but the model takes %u", file->path, count, input_count);
}

static table_entry read_entry(const input_file *file, uint64_t index, uint64_t count) {
  table_entry entry;
  file_read(file, TABLE_OFFSET + index * sizeof entry, &entry, sizeof entry);
  if (entry.offset > file->size || entry.size > file->size - entry.offset)
    command_refuse("%s: tensor %u lies past the end of the file", file->path, index);
  if (entry.size && entry.offset < TABLE_OFFSET + count * sizeof entry)
    command_refuse("%s: tensor %u lies inside the table", file->path, index);
  return entry;
}

/* The one size of a port that is unknown, if there is exactly one. */
static int32_t only_unknown_size(const onnc_port *port, const int32_t *sizes) {
  int32_t found = COMMAND_UNKNOWN;
  for (int32_t axis = 0; axis < port->rank; axis++) {
    int32_t size = port->axes[axis].size;
    if (size == ONNC_FIXED || size == found || sizes[size] != COMMAND_UNKNOWN) continue;
    if (found != COMMAND_UNKNOWN) return COMMAND_UNKNOWN;
    found = size;
  }
  return found;
}

static uint64_t bytes_with(const onnc_port *port, int32_t *size, int32_t value) {
  *size = value;
  uint64_t bytes = file_port_bytes(port);
  *size = COMMAND_UNKNOWN;
  return bytes;
}

/* Sets a size from the length of an input, and tells whether it could. A search does it, because
   the size may stand on several axes. */
static bool infer_size(const onnc_model *model, const input_file *file, int32_t input) {
  const onnc_port *port = &model->inputs[input];
  int32_t index = only_unknown_size(port, model->sizes);
  if (index == COMMAND_UNKNOWN) return false;
  int32_t *size = &model->sizes[index];
  onnc_bounds bounds = model->size_bounds[index];
  if (bytes_with(port, size, bounds.high) == 0) return false;

  uint64_t bytes = read_entry(file, input, model->input_count).size;
  int32_t low = bounds.low;
  for (int32_t high = bounds.high; low < high;) {
    int32_t middle = low + (high - low) / 2;
    if (bytes_with(port, size, middle) < bytes)
      low = middle + 1;
    else
      high = middle;
  }
  if (bytes_with(port, size, low) != bytes)
    command_refuse("%s: %u bytes do not make input %s for any %s in %u..%u", file->path, bytes,
                   command_input_names[input], command_size_names[index], (uint64_t)bounds.low,
                   (uint64_t)bounds.high);
  *size = low;
  return true;
}

/* Takes sizes that share a name in the model's file as equal, and tells whether that set any. */
static bool assume_alike(const onnc_model *model) {
  int32_t *sizes = model->sizes;
  bool progress = false;
  for (int32_t i = 0; i < model->given_size_count; i++) {
    int32_t *own = &sizes[i], *first = &sizes[command_size_likes[i]];
    if ((*own == COMMAND_UNKNOWN) == (*first == COMMAND_UNKNOWN)) continue;
    *own = *first = onnc_max(*own, *first);
    progress = true;
  }
  return progress;
}

static void infer_sizes(const onnc_model *model, const input_file *file) {
  for (bool progress = true; progress;) {
    progress = false;
    for (int32_t i = 0; i < model->input_count; i++) progress |= infer_size(model, file, i);
    if (!progress) progress = assume_alike(model);
  }
  for (int32_t i = 0; i < model->given_size_count; i++)
    if (model->sizes[i] == COMMAND_UNKNOWN)
      command_refuse("%s: the lengths of its tensors do not tell the size %s: add %s", file->path,
                     command_size_names[i], command_size_hints[i]);
}

static void check_length(const onnc_model *model, const input_file *file, int32_t input) {
  const onnc_port *port = &model->inputs[input];
  table_entry entry = read_entry(file, input, model->input_count);
  if (entry.size != file_port_bytes(port))
    command_refuse("%s: input %s takes %u bytes, not %u", file->path, command_input_names[input],
                   file_port_bytes(port), entry.size);
}

static void read_input(const onnc_model *model, const input_file *file, int32_t input) {
  const onnc_port *port = &model->inputs[input];
  table_entry entry = read_entry(file, input, model->input_count);
  const size_t bytes = (size_t)file_port_bytes(port);
  file_read(file, entry.offset, port->data, bytes);
  for (size_t i = 0; command_input_is_bool[input] && i < bytes; i++)
    if (((uint8_t *)port->data)[i] > 1)
      command_refuse("%s: input %s takes only 0 and 1", file->path, command_input_names[input]);
}

void command_read_inputs(const char *path) {
  const onnc_model *model = ONNC_PUBLIC(layout)();
  input_file file = file_open(path);
  check_header(&file, model->input_count);
  infer_sizes(model, &file);
  for (int32_t i = 0; i < model->input_count; i++) check_length(model, &file, i);
  command_check(command_prepare(), path);
  for (int32_t i = 0; i < model->input_count; i++) read_input(model, &file, i);
}
