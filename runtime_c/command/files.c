#include "files.h"

#include "system.h"

/* A WASI runtime may copy all that one call moves. */
enum { MAX_BYTES_A_CALL = 1 << 22, MAX_PATH_BYTES = 4096 };

static size_t slice_of(size_t count) { return count < MAX_BYTES_A_CALL ? count : MAX_BYTES_A_CALL; }

input_file file_open(const char *path) {
  input_file file = {.path = path};
  system_failure failure = system_open(path, &file.descriptor, &file.size);
  if (failure) command_refuse("%s: %s", path, failure);
  return file;
}

void file_read(const input_file *file, uint64_t offset, void *bytes, size_t count) {
  for (size_t done = 0, slice; done < count; done += slice) {
    slice = slice_of(count - done);
    system_failure failure =
        system_read(file->descriptor, offset + done, (uint8_t *)bytes + done, &slice);
    if (failure || slice == 0)
      command_refuse("%s: %s", file->path, failure ? failure : "cut short");
  }
}

bool file_has_magic(const input_file *file, const void *magic) {
  uint64_t found, expected;
  if (file->size < sizeof found) return false;
  file_read(file, 0, &found, sizeof found);
  __builtin_memcpy(&expected, magic, sizeof expected);
  return found == expected;
}

static system_failure write_all(int file, const uint8_t *bytes, size_t count) {
  for (size_t done = 0, slice; done < count; done += slice) {
    slice = slice_of(count - done);
    system_failure failure = system_write(file, bytes + done, &slice);
    if (failure) return failure;
  }
  return NULL;
}

/* A rename is atomic only within a file system, so the draft lies beside its target. */
static const char *draft_path(const char *path) {
  static char draft[MAX_PATH_BYTES + sizeof ".12345678"];
  size_t length = command_text_length(path);
  if (length > MAX_PATH_BYTES) command_refuse("%s: the path is too long", path);
  __builtin_memcpy(draft, path, length);
  draft[length++] = '.';
  for (uint32_t unique = system_unique(); unique; unique >>= 4)
    draft[length++] = "0123456789abcdef"[unique & 15];
  return draft;
}

uint64_t file_port_bytes(const onnc_port *port) {
  const int32_t *sizes = ONNC_PUBLIC(sizes)();
  uint64_t bytes = (uint64_t)port->element_bytes;
  for (const onnc_axis *axis = port->axes; axis != port->axes + port->rank; axis++) {
    const uint64_t size = (uint64_t)(axis->size == ONNC_FIXED ? axis->fixed : sizes[axis->size]);
    bytes = (double)bytes * (double)size > 0x1p63 ? UINT64_MAX : bytes * size;
  }
  return bytes;
}

void file_write_ports(const char *path, const onnc_port *ports, int32_t count) {
  bool stream = system_is_stream(path);
  const char *draft = stream ? path : draft_path(path);
  int file;
  system_failure failure = system_create(draft, stream, &file);
  if (failure) command_refuse("%s: cannot write: %s", path, failure);
  for (int32_t i = 0; i < count && !failure; i++)
    failure = write_all(file, ports[i].data, (size_t)file_port_bytes(&ports[i]));
  if (!failure) failure = system_close(file);
  if (!failure && !stream) failure = system_rename(draft, path);
  if (failure && !stream) system_remove(draft);
  if (failure) command_refuse("%s: cannot write: %s", path, failure);
}
