/* What the client programs share: checks of data, and proof that Weft carried it. */
#ifndef WEFT_TEST_VERIFY_H
#define WEFT_TEST_VERIFY_H

#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/** Ends the process, and so the job, unless `condition` holds. */
#define VERIFY(condition)                                                                          \
    ((condition) ? (void)0 : fail("%s:%d: %s", __FILE__, __LINE__, #condition))

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char* format, ...);

/** Zeroed memory, for free(). */
void* allocate(size_t size);

/** Writes bytes that are never zero, and that differ with `seed` and with their position. */
void fill(void* buffer, size_t size, int seed);

/** New memory as fill() leaves it, for free(). */
void* filled(size_t size, int seed);

int is_filled(const void* buffer, size_t size, int seed);

/**
 * Names the transport that must carry all that goes to other processes: "shm", "tcp" or "rc".
 * With "reference", the program is being tried on OpenUCX, and the checks below do nothing.
 */
void expect_transport(const char* name);

int on_reference(void);

/** Fails unless every UCX library in this process is Weft's. */
void verify_weft_is_loaded(void);

/**
 * Fails unless, since the last call, this process started an operation of each protocol whose
 * name starts with one of the words in `protocols`, and used no transport but the expected one.
 */
void verify_traffic(const char* protocols);

/** How many operations of exactly this protocol the process has started over `over`. */
uint64_t operations_started(const char* over, const char* protocol);

#endif
