/* system.h on WASI preview 1, with no C library between. */
#include "command.h"
#include "system.h"

#define WASI(name)                                                                                 \
  __attribute__((import_module("wasi_snapshot_preview1"), import_name(#name))) wasi_##name

typedef struct {
  const void *bytes;
  size_t count;
} wasi_span;

typedef struct {
  uint64_t device, inode;
  uint8_t type;
  uint64_t links, size, accessed, modified, changed;
} wasi_file_status;

typedef struct {
  uint8_t kind;
  size_t name_length;
} wasi_preopen;

int WASI(args_sizes_get)(size_t *count, size_t *bytes);
int WASI(args_get)(char **arguments, char *text);
int WASI(fd_prestat_get)(int file, wasi_preopen *preopen);
int WASI(fd_prestat_dir_name)(int file, char *name, size_t length);
int WASI(path_open)(int folder, int lookup, const char *path, size_t length, int flags,
                    uint64_t rights, uint64_t inherited_rights, int file_flags, int *file);
int WASI(path_filestat_get)(int folder, int lookup, const char *path, size_t length,
                            wasi_file_status *status);
int WASI(path_rename)(int from_folder, const char *from, size_t from_length, int to_folder,
                      const char *to, size_t to_length);
int WASI(path_unlink_file)(int folder, const char *path, size_t length);
int WASI(fd_pread)(int file, const wasi_span *spans, size_t count, uint64_t offset, size_t *moved);
int WASI(fd_write)(int file, const wasi_span *spans, size_t count, size_t *moved);
int WASI(fd_close)(int file);
int WASI(random_get)(void *bytes, size_t count);
_Noreturn void WASI(proc_exit)(int code);

enum { FIRST_PREOPEN = 3, FOLLOW_LINKS = 1, REGULAR_FILE = 4, CREATE = 1, EXCLUSIVE = 4 };
enum { RIGHT_TO_READ = 1 << 1, RIGHT_TO_SEEK = 1 << 2, RIGHT_TO_WRITE = 1 << 6 };
enum { NO_FOLDER = -1, MAX_PATH_BYTES = 4096, MAX_ARGUMENTS = 256 };

static system_failure failure_of(int error) {
  switch (error) {
  case 0:
    return NULL;
  case 2:
    return "Permission denied";
  case 8:  /* A bad descriptor: NO_FOLDER. */
  case 63: /* These two are a path that leads out of its folder. */
  case 76:
    return "outside the folders that the WASI runtime was given";
  case 31:
    return "Is a directory";
  case 44:
    return "No such file or directory";
  case 51:
    return "No space left on device";
  case 54:
    return "Not a directory";
  case 69:
    return "Read-only file system";
  default:
    return "Input/output error";
  }
}

/* WASI has no current folder: every path is relative to one that the runtime opened. */
typedef struct {
  int folder;
  const char *path;
  size_t length;
} place;

static const char *without_leading_separators(const char *path) {
  while (path[0] == '/' || (path[0] == '.' && (path[1] == '/' || !path[1]))) path++;
  return path;
}

/* The rest of `path` if it lies in `folder`, or else NULL. */
static const char *within(const char *folder, const char *path) {
  folder = without_leading_separators(folder);
  path = without_leading_separators(path);
  if (!*folder) return path;
  for (; *folder; folder++, path++)
    if (*folder != *path) return NULL;
  return *path == '/' || path[-1] == '/' ? without_leading_separators(path) : NULL;
}

/* Takes the deepest folder, as wasi-libc does, but first among those that are absolute or
   relative as the path is. */
static place locate(const char *path) {
  static char name[MAX_PATH_BYTES + 1];
  place best = {NO_FOLDER, path, 0};
  bool best_is_alike = false;
  wasi_preopen preopen;
  for (int folder = FIRST_PREOPEN; wasi_fd_prestat_get(folder, &preopen) == 0; folder++) {
    if (preopen.name_length > MAX_PATH_BYTES) continue;
    if (wasi_fd_prestat_dir_name(folder, name, preopen.name_length)) continue;
    name[preopen.name_length] = '\0';
    const char *rest = within(name, path);
    bool alike = (name[0] == '/') == (path[0] == '/');
    if (!rest || (best_is_alike && !alike)) continue;
    if (alike == best_is_alike && rest < best.path) continue;
    best = (place){folder, rest, command_text_length(rest)};
    best_is_alike = alike;
  }
  return best;
}

static int status_of(place at, wasi_file_status *status) {
  return wasi_path_filestat_get(at.folder, FOLLOW_LINKS, at.path, at.length, status);
}

static int open_at(place at, int flags, uint64_t rights, int *file) {
  return wasi_path_open(at.folder, FOLLOW_LINKS, at.path, at.length, flags, rights, 0, 0, file);
}

system_failure system_open(const char *path, int *file, uint64_t *size) {
  place at = locate(path);
  wasi_file_status status;
  int error = status_of(at, &status);
  if (error) return failure_of(error);
  if (status.type != REGULAR_FILE) return "not a regular file";
  *size = status.size;
  return failure_of(open_at(at, 0, RIGHT_TO_READ | RIGHT_TO_SEEK, file));
}

system_failure system_read(int file, uint64_t offset, void *bytes, size_t *count) {
  return failure_of(wasi_fd_pread(file, &(wasi_span){bytes, *count}, 1, offset, count));
}

system_failure system_write(int file, const void *bytes, size_t *count) {
  return failure_of(wasi_fd_write(file, &(wasi_span){bytes, *count}, 1, count));
}

bool system_is_stream(const char *path) {
  wasi_file_status status;
  return status_of(locate(path), &status) == 0 && status.type != REGULAR_FILE;
}

/* A runtime that knows no inodes gives 0 for all. */
bool system_is_same_file(const char *one, const char *other) {
  wasi_file_status a, b;
  return status_of(locate(one), &a) == 0 && status_of(locate(other), &b) == 0 &&
         a.type == REGULAR_FILE && a.inode && a.device == b.device && a.inode == b.inode;
}

system_failure system_create(const char *path, bool stream, int *file) {
  return failure_of(open_at(locate(path), stream ? 0 : CREATE | EXCLUSIVE, RIGHT_TO_WRITE, file));
}

system_failure system_close(int file) { return failure_of(wasi_fd_close(file)); }

system_failure system_rename(const char *from, const char *to) {
  place a = locate(from), b = locate(to);
  return failure_of(wasi_path_rename(a.folder, a.path, a.length, b.folder, b.path, b.length));
}

void system_remove(const char *path) {
  place at = locate(path);
  wasi_path_unlink_file(at.folder, at.path, at.length);
}

uint32_t system_unique(void) {
  uint32_t number = 1;
  wasi_random_get(&number, sizeof number);
  return number;
}

void system_exit(int code) { wasi_proc_exit(code); }

__attribute__((export_name("_start"))) void wasi_start(void) {
  static char *arguments[MAX_ARGUMENTS + 1], text[4 * MAX_PATH_BYTES];
  size_t count, bytes;
  if (wasi_args_sizes_get(&count, &bytes) || count > MAX_ARGUMENTS || bytes > sizeof text ||
      wasi_args_get(arguments, text))
    command_refuse("the command line is too long");
  system_exit(command_main((int)count, arguments));
}
