/* Loaded by LD_PRELOAD, this makes a process behave as on another host. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <sys/syscall.h>

typedef long (*Syscall)(long, ...);

#ifdef MUSL
/* glibc uses `clone`. So does musl where there is no SYS_fork. */
#ifdef SYS_fork
int fork(void) { return ((Syscall)dlsym(RTLD_NEXT, "syscall"))(SYS_fork); }
#endif
#else
/* Landlock reports its version as ever, but rejects a ruleset whose field number REJECTED is set:
   0 for files, 1 for the network, 2 for scopes. */
long syscall(long call, long a, long b, long c, long d, long e, long f) {
    if (call == SYS_landlock_create_ruleset && a && ((uint64_t *)a)[REJECTED]) {
        errno = EINVAL;
        return -1;
    }
    return ((Syscall)dlsym(RTLD_NEXT, "syscall"))(call, a, b, c, d, e, f);
}
#endif
