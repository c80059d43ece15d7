// Lets a test see how a program's memory grows, without changing what the program prints.
#pragma once
#include "program.h"

// Appends the process's resident kilobytes to the file named by MEMORY_LOG, if that is set.
static inline void note_memory_use(void) {
    const char *path = getenv("MEMORY_LOG");
    if (!path) return;
    FILE *statm = fopen("/proc/self/statm", "r"), *log = fopen(path, "a");
    long pages;
    ENSURE(fscanf(statm, "%*d %ld", &pages) == 1);
    fprintf(log, "%ld\n", pages * (getpagesize() / 1024));
    fclose(statm);
    fclose(log);
}
