#define _GNU_SOURCE
#include "hold.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kPauseUs = 1000 };

static atomic_int has_arrived, is_past_the_hold;
/* The number of the call in which this process was held, or 0 if it was not. */
static _Atomic uint32_t held_call;

/* Opens a file in the folder of the hold. Returns its descriptor, or -1. */
static int open_in(const char* folder, const char* name, int flags) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return open(path, flags | O_CLOEXEC, 0600);
}

/* Adds this process's line to `arrivals`. Returns whether it is the first line there. */
static int announce(const char* folder, const char* line) {
  const int file = open_in(folder, "arrivals", O_WRONLY | O_CREAT | O_APPEND);
  if (file < 0) return 0;
  const ssize_t length = strlen(line);
  const int is_first = write(file, line, length) == length && lseek(file, 0, SEEK_CUR) == length;
  close(file);
  return is_first;
}

/* Whether the run may go on. It also may if the folder is gone, since nobody could release it. */
static int is_released(const char* folder) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/released", folder);
  return access(path, F_OK) == 0 || access(folder, F_OK) != 0;
}

/* Has the kernel kill this process group as soon as cuda-compare lets go of the lifeline, however
 * it dies. A stopped process could not notice that by itself. Returns the lifeline's descriptor, or
 * -1 if that cannot be arranged. */
static int tie_to_lifeline(const char* folder) {
  const int lifeline = open_in(folder, "lifeline", O_RDONLY | O_NONBLOCK);
  if (lifeline < 0) return -1;
  if (fcntl(lifeline, F_SETOWN, -getpgrp()) != 0 || fcntl(lifeline, F_SETSIG, SIGKILL) != 0 ||
      fcntl(lifeline, F_SETFL, O_NONBLOCK | O_ASYNC) != 0) {
    close(lifeline);
    return -1;
  }
  /* A pipe reads as ended if it has no writer, so cuda-compare has died already. */
  char unused;
  if (read(lifeline, &unused, 1) == 0) kill(0, SIGKILL);
  return lifeline;
}

/* Sets PWD to the path in the file `released`, which leads to this run's folder and is the same in
 * all runs. NVRTC puts that variable into the code by which it looks in its cache, and would
 * otherwise compile everything again. Adding a variable would not be safe beside other threads. */
static void take_usual_pwd(const char* folder) {
  const int released = open_in(folder, "released", O_RDONLY);
  if (released < 0) return;
  char path[PATH_MAX] = "";
  if (read(released, path, sizeof path - 1) > 0 && getenv("PWD")) setenv("PWD", path, 1);
  close(released);
}

/* Stops the whole process group until cuda-compare releases it. Where it could be left stopped for
 * ever, it goes on at once, and cuda-compare takes no times from the run. */
static void stop_until_released(const char* folder) {
  const int lifeline = tie_to_lifeline(folder);
  if (lifeline < 0) return;
  kill(0, SIGSTOP);
  /* Another thread may take the signal, and this one run on for a moment. */
  while (!is_released(folder)) usleep(kPauseUs);
  fcntl(lifeline, F_SETFL, O_NONBLOCK);
  close(lifeline);
  take_usual_pwd(folder);
}

void hold_before_context(const struct CallSite* site) {
  if (is_past_the_hold) return;
  if (!strstr(site->function, "CtxCreate") && !strstr(site->function, "PrimaryCtxRetain")) return;
  const char* folder = getenv("CUDA_COMPARE_HOLD");
  if (folder && atomic_exchange(&has_arrived, 1)) {
    /* Another thread of this process has come first. */
    while (!is_past_the_hold) usleep(kPauseUs);
  } else if (folder) {
    const int must_wait = !is_released(folder);
    if (must_wait) held_call = site->call;
    const int is_watched = dlsym(RTLD_DEFAULT, "cuda_compare_watches_writes") != NULL;
    const int is_first = announce(folder, is_watched ? "ready\n" : "unwatched\n");
    if (must_wait && is_first) stop_until_released(folder);
  }
  is_past_the_hold = 1;
}

void hold_context_created(void) {
  const char* folder = getenv("CUDA_COMPARE_HOLD");
  if (!folder || atomic_exchange(&has_arrived, 1)) return;
  announce(folder, "late\n");
  is_past_the_hold = 1;
}

int began_before_release(uint32_t call) { return held_call && call <= held_call; }
