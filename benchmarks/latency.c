/* Gives the files below one folder the round trips of a network file system. For LD_PRELOAD, with glibc.
 *
 * Opening a file waits 3 ms, asking about a path 1 ms, and the first read from a descriptor 3 ms. Later reads
 * are free, as if the client had read ahead. Threads wait side by side. Nothing waits until `slow_down`.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>

enum trip { OPEN, STAT, FIRST_READ, KINDS };
enum { DESCRIPTORS = 1 << 16 };

static const long MILLISECONDS[KINDS] = {3, 1, 3};
static char folder[4096];
static atomic_bool cold[DESCRIPTORS];
static atomic_long counts[KINDS];

/* With "", nothing is slow any more. */
void slow_down(const char *path) { strncpy(folder, path, sizeof folder - 1); }

/* Returns how many round trips of a kind there were since the last call. */
long take_count(enum trip kind) { return atomic_exchange(&counts[kind], 0); }

static void travel(enum trip kind) {
    counts[kind]++;
    nanosleep(&(struct timespec){.tv_nsec = MILLISECONDS[kind] * 1000000}, NULL);
}

static int travel_to(const char *path, enum trip kind) {
    int below = *folder && path && strncmp(path, folder, strlen(folder)) == 0;
    if (below) travel(kind);
    return below;
}

static int set_cold(int descriptor, int value) {
    return descriptor >= 0 && descriptor < DESCRIPTORS && atomic_exchange(&cold[descriptor], value);
}

/* Defines a function that calls its namesake in the C library, between `before` and `after`. */
#define WRAP(type, name, parameters, arguments, before, after) \
    type name parameters {                                     \
        static type(*next) parameters;                         \
        if (!next) next = dlsym(RTLD_NEXT, #name);             \
        before;                                                \
        type result = next arguments;                          \
        after;                                                 \
        return result;                                         \
    }
#define OPENS(name)                                                            \
    WRAP(int, name, (const char *path, int flags, mode_t mode), (path, flags, mode), \
         int slow = travel_to(path, OPEN), set_cold(result, slow))
/* A stream reads by calls inside the C library, which cannot be wrapped. */
#define OPENS_STREAM(name)                                                 \
    WRAP(void *, name, (const char *path, const char *mode), (path, mode), \
         if (travel_to(path, OPEN)) travel(FIRST_READ), )
#define STATS(name) WRAP(int, name, (const char *path, void *to), (path, to), travel_to(path, STAT), )
#define STATS_OLD(name) \
    WRAP(int, name, (int abi, const char *path, void *to), (abi, path, to), travel_to(path, STAT), )
#define READS(name, parameters, arguments) \
    WRAP(ssize_t, name, parameters, arguments, if (set_cold(from, 0)) travel(FIRST_READ), )
#define READS_AT(name, count) READS(name, (int from, void *to, count n, off_t at), (from, to, n, at))

OPENS(open)
OPENS(open64)
OPENS_STREAM(fopen)
OPENS_STREAM(fopen64)
STATS(stat)
STATS(stat64)
STATS(lstat)
STATS(lstat64)
STATS_OLD(__xstat)
STATS_OLD(__xstat64)
STATS_OLD(__lxstat)
STATS_OLD(__lxstat64)
READS(read, (int from, void *to, size_t n), (from, to, n))
READS_AT(pread, size_t)
READS_AT(pread64, size_t)
READS_AT(preadv, int)
READS_AT(preadv64, int)
WRAP(int, close, (int descriptor), (descriptor), set_cold(descriptor, 0), )
