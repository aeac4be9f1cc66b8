#include "verdict.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct verdict* verdict;

void stop(enum outcome outcome, const char* format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!atomic_exchange(&verdict->is_stopped, true)) {
        verdict->outcome = outcome;
        vsnprintf(verdict->reason, sizeof verdict->reason, format, arguments);
    }
    va_end(arguments);
    _exit(outcome);
}

void complain(const char* format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (*verdict->complaint == '\0') {
        vsnprintf(verdict->complaint, sizeof verdict->complaint, format, arguments);
    }
    va_end(arguments);
}

void note(const char* format, ...)
{
    const size_t used = strlen(verdict->figures);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(verdict->figures + used, sizeof verdict->figures - used, format, arguments);
    va_end(arguments);
}

void conclude(void)
{
    EXPECT(*verdict->complaint == '\0', "%s", verdict->complaint);
    _exit(PASSED);
}
