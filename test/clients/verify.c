#define _GNU_SOURCE
#include "verify.h"

#include <weft/ext.h>

#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct counters {
    size_t count;
    weft_counter_t items[64];
};

static const char* transport;

void fail(const char* format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "pid %d failed: %s\n", getpid(), text);
    _exit(1);
}

void* allocate(size_t size)
{
    void* memory = calloc(size + 1, 1);
    VERIFY(memory != NULL);
    return memory;
}

static unsigned char pattern(size_t position, int seed)
{
    const uint32_t mixed = ((uint32_t)position + (uint32_t)seed * 7919U) * 2654435761U;
    return 1 + (mixed >> 16) % 255;
}

void fill(void* buffer, size_t size, int seed)
{
    for (size_t i = 0; i < size; i++)
        ((unsigned char*)buffer)[i] = pattern(i, seed);
}

void* filled(size_t size, int seed)
{
    void* buffer = allocate(size);
    fill(buffer, size, seed);
    return buffer;
}

int is_filled(const void* buffer, size_t size, int seed)
{
    for (size_t i = 0; i < size; i++) {
        if (((const unsigned char*)buffer)[i] != pattern(i, seed)) {
            fprintf(stderr, "byte %zu of %zu is wrong\n", i, size);
            return 0;
        }
    }
    return 1;
}

void expect_transport(const char* name)
{
    transport = strcmp(name, "reference") == 0 ? NULL : name;
}

int on_reference(void)
{
    return transport == NULL;
}

/* Looked up at run time: the programs are linked with MPI alone, as a user's would be. */
static __typeof__(&weft_process_counters) counter_reader(void)
{
    void* function = dlsym(RTLD_DEFAULT, "weft_process_counters");
    if (function == NULL)
        fail("Weft is not loaded");
    return function;
}

void verify_weft_is_loaded(void)
{
    if (on_reference())
        return;
    Dl_info weft;
    char directory[PATH_MAX];
    VERIFY(dladdr(counter_reader(), &weft) != 0 && realpath(weft.dli_fname, directory) != NULL);
    strrchr(directory, '/')[1] = '\0';

    FILE* maps = fopen("/proc/self/maps", "r");
    VERIFY(maps != NULL);
    int mappings = 0;
    for (char line[PATH_MAX + 128]; fgets(line, sizeof(line), maps) != NULL;) {
        if (fnmatch("*/libuc[pstm].so*", line, 0) != 0)
            continue;
        if (strstr(line, directory) == NULL)
            fail("this library is not Weft's: %s", strchr(line, '/'));
        mappings++;
    }
    fclose(maps);
    VERIFY(mappings > 0);
}

static uint64_t operations(const struct counters* counters, const char* protocol, size_t length)
{
    uint64_t sum = 0;
    for (const weft_counter_t* c = counters->items; c < counters->items + counters->count; c++) {
        if (strcmp(c->transport, "self") == 0)
            continue;
        if (strcmp(c->transport, transport) != 0)
            fail("%s went over %s, not %s", c->protocol, c->transport, transport);
        if (strncmp(c->protocol, protocol, length) == 0)
            sum += c->operations;
    }
    return sum;
}

static struct counters read_counters(void)
{
    struct counters now;
    now.count = counter_reader()(now.items, COUNT(now.items));
    VERIFY(now.count <= COUNT(now.items));
    return now;
}

uint64_t operations_started(const char* over, const char* protocol)
{
    const struct counters now = read_counters();
    for (const weft_counter_t* c = now.items; c < now.items + now.count; c++)
        if (strcmp(c->transport, over) == 0 && strcmp(c->protocol, protocol) == 0)
            return c->operations;
    return 0;
}

void verify_traffic(const char* protocols)
{
    static struct counters before;
    if (on_reference())
        return;
    const struct counters now = read_counters();

    for (const char* word = protocols; *word != '\0'; word += strspn(word, " ")) {
        const size_t length = strcspn(word, " ");
        if (operations(&now, word, length) <= operations(&before, word, length))
            fail("Weft counted no %.*s over %s", (int)length, word, transport);
        word += length;
    }
    before = now;
}
