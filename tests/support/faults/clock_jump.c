/* Preloaded into a process, moves its wall clock by the seconds in the file that CLOCK_JUMP names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

static int (*true_clock)(clockid_t, struct timespec *);
static volatile int64_t *jump_s;

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!true_clock) {
        jump_s = mmap(0, sizeof *jump_s, PROT_READ, MAP_SHARED, open(getenv("CLOCK_JUMP"), O_RDONLY), 0);
        true_clock = dlsym(RTLD_NEXT, "clock_gettime");
    }
    int status = true_clock(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += *jump_s;
    return status;
}

int gettimeofday(struct timeval *now, void *zone) {
    struct timespec exact;
    int status = clock_gettime(CLOCK_REALTIME, &exact);
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return status;
}
