// Switches, the log, the lock and the handle pools.
#include "driver.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

Switches switches;
_Atomic int reasons_to_watch;
bool initialised, torn_down, forked_too_late, expects_signals;
_Atomic uint64_t kernels_run;
uint32_t calls_made;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *call_in_progress;
static void (*_Atomic on_every_call)(const char *call);
static __thread struct {
    const char *call;
    void (*callback)(void);
} inside_next;
static __thread sigset_t mask_before_lock;

// A handler that called the driver while its own thread held the lock would wait for ever.
static void acquire(void) {
    if (expects_signals) {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, &mask_before_lock);
    }
    pthread_mutex_lock(&lock);
}

static void release(void) {
    pthread_mutex_unlock(&lock);
    if (expects_signals) pthread_sigmask(SIG_SETMASK, &mask_before_lock, NULL);
}

static uint64_t number(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : 0;
}

static void in_child(void) {
    forked_too_late = switches.strict_fork && initialised;
    reasons_to_watch += forked_too_late;
    release();
}

__attribute__((constructor)) static void start(void) {
    const char *log = getenv("STAND_IN_LOG");
    switches = (Switches){
        .log = log ? strdup(log) : NULL,
        .fault_at = number("STAND_IN_FAULT_AT"),
        .fault_lag = number("STAND_IN_FAULT_LAG"),
        .hang_at = number("STAND_IN_HANG_AT"),
        .block_at = number("STAND_IN_BLOCK_AT"),
        .block_ns = number("STAND_IN_BLOCK_NS"),
        .number_ns = number("STAND_IN_NUMBER_NS"),
        .copy_fault_at = number("STAND_IN_COPY_FAULT_AT"),
        .fault_error = number("STAND_IN_FAULT_ERROR") ?: CUDA_ERROR_ILLEGAL_ADDRESS,
        .init_error = number("STAND_IN_INIT_ERROR"),
        .version = number("STAND_IN_VERSION") ?: DRIVER_VERSION,
        .no_code = number("STAND_IN_NO_CODE"),
        .no_queries = number("STAND_IN_NO_QUERIES"),
        .hang_alone = number("STAND_IN_HANG_ALONE"),
        .unlike_gpus = number("STAND_IN_UNLIKE_GPUS"),
        .strict_fork = number("STAND_IN_STRICT_FORK"),
    };
    reasons_to_watch = log || switches.fault_at || switches.copy_fault_at || switches.hang_at || switches.block_at ||
                       switches.block_ns || switches.number_ns;
    // The real driver is unusable in a forked child. By default this one works, so that a tracer can be seen to.
    pthread_atfork(acquire, release, in_child);
}

__attribute__((destructor)) static void stop(void) {
    log_line("\"call\":\"(teardown)\"");
    torn_down = true;
    reasons_to_watch++;
}

void standInOnEveryCall(void (*callback)(const char *call)) {
    on_every_call = callback;
    reasons_to_watch++;
}

void standInInsideNext(const char *call, void (*callback)(void)) {
    if (!inside_next.call) reasons_to_watch++;
    inside_next.callback = callback;
    inside_next.call = call;
}

void standInExpectSignals(void) {
    expects_signals = true;
    kernels_run = 0;
}

uint64_t standInKernelsRun(void) { return kernels_run; }

// Opens the file for each line, so that the driver holds no descriptor for a program to close.
void log_line(const char *format, ...) {
    if (!switches.log) return;
    int saved = errno;
    char *fields, *line;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&fields, format, arguments) < 0) abort();
    va_end(arguments);
    int length = asprintf(&line, "{\"pid\":%d,%s}\n", getpid(), fields);
    int file = open(switches.log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (length < 0 || write(file, line, length) != length) abort();
    close(file);
    free(fields);
    free(line);
    errno = saved;
}

int enter(const char *call) {
    if (on_every_call) on_every_call(call);
    if (inside_next.call && !strncmp(call, inside_next.call, strlen(inside_next.call))) {
        inside_next.call = NULL;
        reasons_to_watch--;
        inside_next.callback();
    }
    acquire();
    call_in_progress = call;
    calls_made++;
    log_line("\"call\":\"%s\"", call);
    return 0;
}

int lock_quietly(void) {
    acquire();
    return 0;
}

void leave(int *guard) { release(); }

const char *current_call(void) { return call_in_progress; }

void block_for_ever(void) {
    log_line("\"blocked\":\"%s\"", call_in_progress);
    release();
    for (;;) pause();
}

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

void sleep_until(uint64_t ns) {
    if (ns <= now_ns()) return;
    struct timespec until = {ns / 1000000000, ns % 1000000000};
    release();
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {
    }
    acquire();
}

// Always the lowest free slot, so that a freed handle is the next one handed out.
void *take(Pool *pool) {
    for (; pool->lowest_free < pool->capacity; pool->lowest_free++) {
        bool *live = (bool *)(pool->slots + pool->lowest_free * pool->slot_size);
        if (*live) continue;
        if (pool->lowest_free >= pool->high_water) pool->high_water = pool->lowest_free + 1;
        *live = true;
        return live;
    }
    fprintf(stderr, "stand-in driver: %s ran out of handles\n", call_in_progress);
    abort();
}

void give_back(Pool *pool, void *handle) {
    size_t slot = ((char *)handle - pool->slots) / pool->slot_size;
    memset(handle, 0, pool->slot_size);
    if (slot < pool->lowest_free) pool->lowest_free = slot;
}
