/* Preloaded into a process, this kills it just before a chosen change to the file system.
 *
 * It stands in front of the C library, so it also sees what netCDF and HDF5 write.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stddef.h>
#include <sys/stat.h>

static int changes_left = -1;

void kill_after(int changes) { changes_left = changes; }

static void count(int matters) {
    if (matters && changes_left >= 0 && __atomic_fetch_sub(&changes_left, 1, __ATOMIC_SEQ_CST) == 0)
        raise(SIGKILL);
}

/* Nothing remains of what is written to a pipe, or to a file without a name. */
static int lasts(long descriptor) {
    struct stat status;
    return changes_left >= 0 && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink;
}

/* On 64-bit systems each of these takes up to six words, which can be passed on without knowing them. */
typedef long Call(long, long, long, long, long, long);

#define INTERCEPT(name, matters)                                         \
    Call our_##name __asm__(#name);                                      \
    long our_##name(long a, long b, long c, long d, long e, long f) {    \
        count(matters);                                                  \
        return ((Call *)dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f);      \
    }

INTERCEPT(write, lasts(a))
INTERCEPT(pwrite, lasts(a))
INTERCEPT(pwrite64, lasts(a))
INTERCEPT(ftruncate, lasts(a))
INTERCEPT(ftruncate64, lasts(a))
INTERCEPT(sendfile64, lasts(a))
INTERCEPT(copy_file_range, lasts(c))
INTERCEPT(rename, 1)
INTERCEPT(renameat, 1)
INTERCEPT(link, 1)
INTERCEPT(linkat, 1)
INTERCEPT(unlink, 1)
INTERCEPT(unlinkat, 1)
INTERCEPT(rmdir, 1)
