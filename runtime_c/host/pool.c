/* A pool of threads over shared memory. A module's host starts the threads, as docs/abi.md says,
   and a native library starts its own.

   The caller offers the parts of a call and then claims them like any worker. It waits only for
   parts that others have begun, so a worker that is asleep or not yet started delays nothing. */
#include "host.h"

#include <stdatomic.h>
#ifndef __wasm__
#include <pthread.h>
#include <signal.h>
#include <unistd.h>
#endif

/* More parts even out cores of unequal speed; fewer repeat less of a kernel's set-up. */
#ifndef ONNC_PARTS_PER_THREAD
#define ONNC_PARTS_PER_THREAD 2
#endif

enum {
  STACK_BYTES = 128 * 1024,
  /* Some 0.3 ms: longer than most gaps between calls, and short beside a frame of video. */
  SPINS_BEFORE_SLEEP = 1 << 19,
  /* A worker that is killed cannot say so. It is given up after about ten seconds. */
  NAP_NANOSECONDS = 10 * 1000 * 1000,
  SPINS_IN_A_NAP = 1 << 24,
  NAPS_BEFORE_GIVING_UP = 1000,
  MAX_PARTS = 31,
  STOPPED = -1,
  FOREVER = -1,
};

/* A counter with a cache line to itself, on which threads can sleep. */
typedef struct {
  _Alignas(64) atomic_int value;
  atomic_int sleepers;
} counter;

static counter unclaimed; /* A bit for each part. */
static counter unfinished;
static atomic_bool lost;
/* Written only while no part is unfinished, and read only by a thread that holds one. */
static onnc_call *current_call;
static int32_t part_count, growths;

static atomic_int thread_count = 1;
static bool caller_may_sleep;

/* Both return early once the counter no longer holds `value`; `spin_on` tells whether it did. */
static bool spin_on(counter *on, int32_t value, int32_t spins) {
  while (spins--)
    if (on->value != value) return true;
  return false;
}

#ifdef __wasm__
static void sleep_on(counter *on, int32_t value, int64_t nanoseconds) {
  on->sleepers++;
  __builtin_wasm_memory_atomic_wait32((int *)&on->value, value, nanoseconds);
  on->sleepers--;
}

static void wake(counter *on) {
  if (on->sleepers) __builtin_wasm_memory_atomic_notify((int *)&on->value, ONNC_THREADS);
}

/* V8 checks bulk memory instructions against a size that each thread keeps for itself, and that
   another's growth reaches only later. Growing by nothing brings it up to date. */
static void catch_up_with_growth(int32_t thread) {
  static int32_t seen[ONNC_THREADS];
  if (seen[thread] == growths) return;
  seen[thread] = growths;
  __builtin_wasm_memory_grow(0, 0);
}
#else
static pthread_mutex_t sleep_lock;
static pthread_cond_t counter_changed;
/* The process that started the workers. A fork has none of them, and must leave their lock alone.
 */
static pid_t workers_process;

/* A native worker cannot die by itself, so there is no time limit. */
static void sleep_on(counter *on, int32_t value, int64_t nanoseconds) {
  (void)nanoseconds;
  pthread_mutex_lock(&sleep_lock);
  on->sleepers++;
  while (on->value == value) pthread_cond_wait(&counter_changed, &sleep_lock);
  on->sleepers--;
  pthread_mutex_unlock(&sleep_lock);
}

static void wake(counter *on) {
  if (!on->sleepers || getpid() != workers_process) return;
  pthread_mutex_lock(&sleep_lock);
  pthread_cond_broadcast(&counter_changed);
  pthread_mutex_unlock(&sleep_lock);
}

static void catch_up_with_growth(int32_t thread) { (void)thread; }
#endif

static void work_on_unclaimed_parts(int32_t thread) {
  const onnc_model *model = onnc_the_model();
  void *scratch = model->scratch + (size_t)thread * model->scratch_bytes;
  for (int32_t left; (left = unclaimed.value) > 0 && thread < thread_count;) {
    /* A thread's own parts are those whose inputs it wrote in the call before, and has in cache. */
    const uint32_t own =
        left & (((1u << ONNC_PARTS_PER_THREAD) - 1) << thread * ONNC_PARTS_PER_THREAD);
    const int32_t part = own ? __builtin_ctz(own) : 31 - __builtin_clz(left);
    if (!atomic_compare_exchange_strong(&unclaimed.value, &left, left & ~(1 << part))) continue;
    if (thread) catch_up_with_growth(thread);
    current_call(&(onnc_task){part, part_count, scratch, thread});
    if (--unfinished.value == 0) wake(&unfinished);
  }
}

static void wait_for_unfinished_parts(void) {
  int32_t naps = 0;
  for (int32_t left; (left = unfinished.value) > 0 && !lost;) {
    if (spin_on(&unfinished, left, caller_may_sleep ? SPINS_BEFORE_SLEEP : SPINS_IN_A_NAP))
      continue;
    if (caller_may_sleep) sleep_on(&unfinished, left, NAP_NANOSECONDS);
    if (++naps == NAPS_BEFORE_GIVING_UP) lost = true;
  }
}

ONNC_INTERNAL void onnc_run_serial(onnc_call *call) {
  if (lost || onnc_faulted()) return;
  call(&(onnc_task){.index = 0, .count = 1, .scratch = onnc_the_model()->scratch});
}

ONNC_INTERNAL void onnc_run_parallel(onnc_call *call) {
  if (thread_count == 1 || lost || onnc_faulted()) {
    onnc_run_serial(call);
    return;
  }
  current_call = call;
  part_count = onnc_min(thread_count * ONNC_PARTS_PER_THREAD, MAX_PARTS);
  unfinished.value = part_count;
  unclaimed.value = (int32_t)((1u << part_count) - 1);
  wake(&unclaimed);
  work_on_unclaimed_parts(0);
  wait_for_unfinished_parts();
  if (lost) onnc_fault(ONNC_WORKER_LOST);
}

ONNC_INTERNAL int32_t onnc_thread_count(void) { return thread_count; }

ONNC_INTERNAL void onnc_memory_grew(void) { growths++; }

ONNC_INTERNAL bool onnc_worker_lost(void) { return lost; }

static void work_until_stopped(int32_t thread) {
  while (unclaimed.value != STOPPED) {
    work_on_unclaimed_parts(thread);
    if (!spin_on(&unclaimed, 0, SPINS_BEFORE_SLEEP)) sleep_on(&unclaimed, 0, FOREVER);
  }
}

static void stop_workers(void) {
  thread_count = 1;
  unclaimed.value = STOPPED;
  wake(&unclaimed);
}

#ifdef __wasm__
static _Alignas(16) uint8_t stacks[ONNC_THREADS - 1][STACK_BYTES];

/* `count` includes the caller. A browser's main thread may not sleep. */
ONNC_EXPORT(void, set_threads)(int32_t count, int32_t may_sleep) {
  thread_count = onnc_max(1, onnc_min(count, ONNC_THREADS));
  caller_may_sleep = may_sleep;
}

/* Workers count from 1. A new instance calls this on the caller's stack, so it must use none. */
ONNC_EXPORT(void *, stack)(int32_t thread) { return stacks[thread - 1] + STACK_BYTES; }

/* A worker's whole life. */
ONNC_EXPORT(void, work)(int32_t thread) { work_until_stopped(thread); }

/* For the host to call when `work` has trapped, or a worker has ended before its time. */
ONNC_EXPORT(void, abandon)(void) {
  lost = true;
  wake(&unfinished);
}

/* Makes every `work` return. Not to be called during a run. */
ONNC_EXPORT(void, stop)(void) { stop_workers(); }
#else
static pthread_t workers[ONNC_THREADS]; /* From 1 on. */

static void *run_worker(void *thread) {
  work_until_stopped((int32_t)(intptr_t)thread);
  return NULL;
}

static void end_workers(void) {
  const int32_t count = thread_count;
  stop_workers();
  if (workers_process == getpid()) {
    for (int32_t thread = 1; thread < count; thread++) pthread_join(workers[thread], NULL);
    pthread_cond_destroy(&counter_changed);
    pthread_mutex_destroy(&sleep_lock);
  }
  workers_process = 0;
  unclaimed.value = unclaimed.sleepers = 0;
}

static void start_workers(int32_t count) {
  pthread_mutex_init(&sleep_lock, NULL);
  pthread_cond_init(&counter_changed, NULL);
  workers_process = getpid();
  caller_may_sleep = true;

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 8 * STACK_BYTES); /* Wider vectors take more. */
  /* Workers inherit the mask, and so leave the program's signals to its own threads. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (intptr_t thread = 1; thread < count; thread++, thread_count++)
    if (pthread_create(&workers[thread], &attributes, run_worker, (void *)thread)) break;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
}

int32_t ONNC_PUBLIC(use_threads)(int32_t count) {
  end_workers();
  if (count > 1) start_workers(onnc_min(count, ONNC_THREADS));
  return thread_count;
}
#endif
