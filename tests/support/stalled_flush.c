/* Preloaded into a process, makes each flush wait for as long as the file that STALLED_FLUSH names exists. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    while (access(getenv("STALLED_FLUSH"), F_OK) == 0) usleep(10000);
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) { return fsync(file); }
