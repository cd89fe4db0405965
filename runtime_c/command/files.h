/* Reading and writing that either succeeds whole or ends the command with a message. */
#ifndef ONNC_FILES_H
#define ONNC_FILES_H

#include "command.h"

typedef struct {
  const char *path;
  int descriptor;
  uint64_t size;
} input_file;

input_file file_open(const char *path);
void file_read(const input_file *file, uint64_t offset, void *bytes, size_t count);
/* Whether the file starts with these eight bytes. */
bool file_has_magic(const input_file *file, const void *magic);

/* How many bytes a port holds, at the sizes in the model's table, or UINT64_MAX past 2^63. */
uint64_t file_port_bytes(const onnc_port *port);

/* Replaces the file with the bytes of the ports, one after another, or leaves it as it was. */
void file_write_ports(const char *path, const onnc_port *ports, int32_t count);

#endif
