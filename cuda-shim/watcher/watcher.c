/* Notes every file that a build looks at, so that the build is reused only while they are
 * unchanged. It is preloaded into each of the build's processes.
 *
 * CUDA_COMPARE_WATCH names a folder with two files:
 *   seen    a table of hashes that all the processes share, so that each note is written once
 *   notes   for each: a letter, an absolute path and a zero byte
 * The letters are r for read or looked for, d for a folder listed, l for opened by the linker,
 * x for run, and ? for something that cannot be watched, such as the network. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kSlots = 1 << 22, kMostProbes = 64 };

static _Atomic uint64_t* seen;
static char notes[PATH_MAX];
static int is_linker;

static int is_new(const char* text) {
  uint64_t hash = 0xcbf29ce484222325;
  while (*text) hash = (hash ^ (unsigned char)*text++) * 0x100000001b3;
  for (int probe = 0; seen && probe < kMostProbes; ++probe) {
    uint64_t found = 0;
    if (atomic_compare_exchange_strong(&seen[(hash + probe) % kSlots], &found, hash)) break;
    if (found == hash) return 0;
  }
  return 1;
}

/* It runs in signal handlers and after vfork, so it allocates nothing and keeps no descriptor. */
static void note(char letter, int folder, const char* path) {
  if (!*notes || !path || !*path) return;
  const int error = errno;
  char line[2 * PATH_MAX] = {letter};
  long length = 1;
  if (*path != '/') {
    char link[32] = "/proc/self/cwd";
    if (folder != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    const long found = syscall(SYS_readlinkat, AT_FDCWD, link, line + 1, PATH_MAX - 2);
    if (found < 0) *line = '?';
    if (found > 0) length += found;
    line[length++] = '/';
  }
  strncat(line, path, PATH_MAX - 1);
  if (is_new(line)) {
    const long file = syscall(SYS_openat, AT_FDCWD, notes, O_WRONLY | O_APPEND | O_CLOEXEC);
    syscall(SYS_write, file, line, strlen(line) + 1);
    syscall(SYS_close, file);
  }
  errno = error;
}

__attribute__((constructor)) static void start(void) {
  const char* folder = getenv("CUDA_COMPARE_WATCH");
  if (!folder) return;
  snprintf(notes, sizeof notes, "%s/seen", folder);
  const long file = syscall(SYS_openat, AT_FDCWD, notes, O_RDWR | O_CLOEXEC);
  if (syscall(SYS_ftruncate, file, kSlots * sizeof *seen) == 0) {
    void* table = mmap(NULL, kSlots * sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (table != MAP_FAILED) seen = table;
  }
  syscall(SYS_close, file);
  snprintf(notes, sizeof notes, "%s/notes", folder);

  char program[PATH_MAX] = "";
  syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof program - 1);
  note('r', AT_FDCWD, program);
  const char* name = program_invocation_short_name;
  const char* dash = strrchr(name, '-');
  if (dash) name = dash + 1;
  is_linker = !strcmp(name, "ld") || !strncmp(name, "ld.", 3) || !strcmp(name, "mold");
  errno = 0;
}

static void opened(int folder, const char* path, long flags) {
  if ((flags & O_ACCMODE) == O_WRONLY || flags & O_TRUNC) return;
  note(is_linker ? 'l' : flags & O_DIRECTORY && !(flags & O_PATH) ? 'd' : 'r', folder, path);
}

static void connected(const struct sockaddr* to) {
  if (to && (to->sa_family == AF_INET || to->sa_family == AF_INET6)) note('?', AT_FDCWD, "/");
}

typedef long Call(long, long, long, long, long, long);

/* Newer C libraries keep the __xstat family only under its first version. */
static Call* real(const char* name) {
  void* found = dlsym(RTLD_NEXT, name);
  if (!found) found = dlvsym(RTLD_NEXT, name, "GLIBC_2.2.5");
  if (!found) found = dlvsym(RTLD_NEXT, name, "GLIBC_2.4");
  if (!found) found = dlvsym(RTLD_NEXT, name, "GLIBC_2.17");
  return (Call*)found;
}

/* Every argument of these calls travels in a register, so one signature forwards them all. */
#define WATCH(name, action)                                                \
  __attribute__((visibility("default"))) Call watch_##name __asm__(#name); \
  long watch_##name(long a, long b, long c, long d, long e, long f) {      \
    static Call* next;                                                     \
    if (!next) next = real(#name);                                         \
    action;                                                                \
    return next(a, b, c, d, e, f);                                         \
  }
#define WATCH_64(name, action) WATCH(name, action) WATCH(name##64, action)
#define TEXT(argument) ((const char*)(argument))

WATCH_64(open, opened(AT_FDCWD, TEXT(a), b))
WATCH(__open_2, opened(AT_FDCWD, TEXT(a), b))
WATCH(__open64_2, opened(AT_FDCWD, TEXT(a), b))
WATCH_64(openat, opened(a, TEXT(b), c))
WATCH(__openat_2, opened(a, TEXT(b), c))
WATCH(__openat64_2, opened(a, TEXT(b), c))
WATCH_64(fopen, opened(AT_FDCWD, TEXT(a), *TEXT(b) == 'r' ? O_RDONLY : O_WRONLY))
WATCH_64(freopen, opened(AT_FDCWD, TEXT(a), *TEXT(b) == 'r' ? O_RDONLY : O_WRONLY))
WATCH(opendir, note('d', AT_FDCWD, TEXT(a)))
WATCH_64(stat, note('r', AT_FDCWD, TEXT(a)))
WATCH_64(lstat, note('r', AT_FDCWD, TEXT(a)))
WATCH_64(fstatat, note('r', a, TEXT(b)))
WATCH_64(__xstat, note('r', AT_FDCWD, TEXT(b)))
WATCH_64(__lxstat, note('r', AT_FDCWD, TEXT(b)))
WATCH_64(__fxstatat, note('r', b, TEXT(c)))
WATCH(statx, note('r', a, TEXT(b)))
WATCH(access, note('r', AT_FDCWD, TEXT(a)))
WATCH(eaccess, note('r', AT_FDCWD, TEXT(a)))
WATCH(faccessat, note('r', a, TEXT(b)))
WATCH(execve, note('x', AT_FDCWD, TEXT(a)))
WATCH(execv, note('x', AT_FDCWD, TEXT(a)))
WATCH(execvp, note('x', AT_FDCWD, TEXT(a)))
WATCH(connect, connected((const struct sockaddr*)b))
