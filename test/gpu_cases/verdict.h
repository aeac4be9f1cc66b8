/* How a case ends, which all of its processes share. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* They are also the program's exit statuses. */
enum outcome { PASSED = 0, FAILED = 1, SKIPPED = 77 };

struct verdict {
    atomic_bool is_stopped;
    enum outcome outcome;
    char reason[400];    /* Given by the first process to stop. */
    char complaint[200]; /* The first thing that was wrong, in a case that went on. */
    char figures[400];   /* As far as the case has come. */
};

extern struct verdict* verdict;

/* Ends the case at once. */
__attribute__((noreturn, format(printf, 2, 3))) void stop(enum outcome outcome, const char* format,
                                                          ...);
/* Fails the case, but lets it go on to gather its figures. */
__attribute__((format(printf, 1, 2))) void complain(const char* format, ...);
/* Adds to the figures. */
__attribute__((format(printf, 1, 2))) void note(const char* format, ...);
/* Ends the case, which passes unless there was a complaint. */
__attribute__((noreturn)) void conclude(void);

#define EXPECT(condition, ...) ((condition) ? (void)0 : stop(FAILED, __VA_ARGS__))
#define CHECK(condition) EXPECT(condition, "%s, line %d: %s", __func__, __LINE__, #condition)
