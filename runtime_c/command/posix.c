/* system.h on Linux and macOS. */
#include "command.h"
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static system_failure failure_of(ssize_t result) { return result < 0 ? strerror(errno) : NULL; }

system_failure system_open(const char *path, int *file, uint64_t *size) {
  struct stat status;
  /* Without O_NONBLOCK, a pipe would keep us waiting before we could refuse it. */
  *file = open(path, O_RDONLY | O_NONBLOCK);
  if (*file < 0 || fstat(*file, &status) < 0) return strerror(errno);
  *size = (uint64_t)status.st_size;
  return S_ISREG(status.st_mode) ? NULL : "not a regular file";
}

system_failure system_read(int file, uint64_t offset, void *bytes, size_t *count) {
  ssize_t result = pread(file, bytes, *count, (off_t)offset);
  *count = (size_t)result;
  return failure_of(result);
}

system_failure system_write(int file, const void *bytes, size_t *count) {
  ssize_t result = write(file, bytes, *count);
  *count = (size_t)result;
  return failure_of(result);
}

/* A link counts too: /dev/stdout is one, and may lead to a regular file. */
bool system_is_stream(const char *path) {
  struct stat status;
  return lstat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

bool system_is_same_file(const char *one, const char *other) {
  struct stat a, b;
  return stat(one, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

system_failure system_create(const char *path, bool stream, int *file) {
  *file = open(path, O_WRONLY | O_CREAT | (stream ? O_TRUNC : O_EXCL), 0666);
  return failure_of(*file);
}

system_failure system_close(int file) { return failure_of(close(file)); }

system_failure system_rename(const char *from, const char *to) {
  return failure_of(rename(from, to));
}

void system_remove(const char *path) { unlink(path); }

uint32_t system_unique(void) { return (uint32_t)getpid() ^ (uint32_t)time(NULL) << 22; }

void system_exit(int code) { exit(code); }

int main(int argument_count, char **arguments) {
  signal(SIGXFSZ, SIG_IGN); /* A limit on file size is then an error like a full disk. */
  return command_main(argument_count, arguments);
}
