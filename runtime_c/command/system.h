/* The few things that the command needs of an operating system. */
#ifndef ONNC_SYSTEM_H
#define ONNC_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Why a call failed, in words; NULL if it did not. */
typedef const char *system_failure;

enum { SYSTEM_STANDARD_ERROR = 2 };

/* Opens a regular file to read. */
system_failure system_open(const char *path, int *file, uint64_t *size);
/* Both may move fewer bytes than `*count`, and leave in it how many they did. */
system_failure system_read(int file, uint64_t offset, void *bytes, size_t *count);
system_failure system_write(int file, const void *bytes, size_t *count);

/* Whether the path names a device or a pipe, which must be written to and not replaced. */
bool system_is_stream(const char *path);
/* Whether both paths lead to one regular file. */
bool system_is_same_file(const char *one, const char *other);
/* Opens a stream, or creates a file that must not exist, to write. */
system_failure system_create(const char *path, bool stream, int *file);
system_failure system_close(int file);
system_failure system_rename(const char *from, const char *to);
void system_remove(const char *path);

/* A number that no other process running now is likely to get. */
uint32_t system_unique(void);
_Noreturn void system_exit(int code);

#endif
