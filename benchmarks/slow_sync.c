/* Preloaded into a process, this makes each of its syncs take SLOW_SYNC_MS milliseconds longer.
   With SKIP_SYNCS set, it skips them instead. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int descriptor) {
    if (getenv("SKIP_SYNCS"))
        return 0;
    usleep(1000 * atoi(getenv("SLOW_SYNC_MS")));
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return slowly(SYS_fsync, descriptor); }
int fdatasync(int descriptor) { return slowly(SYS_fdatasync, descriptor); }
