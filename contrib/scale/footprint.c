/* footprint resident|tables|descriptors|time COUNT: what each of COUNT endpoints adds to a process,
 * in KiB, descriptors or microseconds to connect. The peers are the workers of a second process. */
#include "support.h"

#include <dirent.h>

enum { MAX_PEERS = 4096, WINDOW = 32, WINDOWS = 32 };

static pair_t pair;
static ucp_worker_h workers[MAX_PEERS + 1];

static double status_field(const char* name)
{
    char line[256];
    FILE* file = fopen("/proc/self/status", "r");
    REQUIRE(file != NULL);
    do {
        REQUIRE(fgets(line, sizeof line, file) != NULL);
    } while (strncmp(line, name, strlen(name)) != 0);
    fclose(file);
    return strtod(line + strlen(name), NULL);
}

static double descriptors(void)
{
    int count = 0;
    DIR* listing = opendir("/proc/self/fd");
    REQUIRE(listing != NULL);
    while (readdir(listing) != NULL) {
        count++;
    }
    closedir(listing);
    return count;
}

static double usage_of(const char* what)
{
    if (is(what, "descriptors")) {
        return descriptors();
    }
    return is(what, "time") ? now() * 1e6 : status_field(is(what, "tables") ? "VmPTE:" : "VmRSS:");
}

/* `windows` times, `width` messages of 8 bytes go one way and then come back. */
static void converse(ucp_worker_h worker, int windows, uint64_t width)
{
    ucp_ep_h ep = connect_across(&pair, worker);
    for (int turn = 0; turn < 2 * windows; turn++) {
        for (uint64_t i = 0; i < width; i++) {
            if (turn % 2 == pair.rank) {
                send_word(worker, ep, i, i);
            } else {
                REQUIRE(receive_word(worker, i, ALL_BITS) == i);
            }
        }
    }
}

int main(int argc, char** argv)
{
    int peers = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (peers < 1 || peers > MAX_PEERS ||
        !(is(argv[1], "resident") || is(argv[1], "tables") || is(argv[1], "descriptors") ||
          is(argv[1], "time"))) {
        fprintf(stderr, "usage: footprint resident|tables|descriptors|time COUNT, of 1 to %d\n",
                MAX_PEERS);
        return 2;
    }
    pair_fork(&pair);
    pair.context = open_context();
    pair_pin(&pair);
    for (int i = 0; i <= peers; i++) {
        workers[i] = i == 0 || pair.rank == 1 ? open_worker(pair.context, UCS_THREAD_MODE_SINGLE)
                                              : workers[0];
    }
    converse(workers[0], WINDOWS, WINDOW); /* What only the first endpoint costs is left out. */
    double before = usage_of(argv[1]);
    for (int i = 1; i <= peers; i++) {
        is(argv[1], "time") ? converse(workers[i], 1, 1) : converse(workers[i], WINDOWS, WINDOW);
    }
    if (pair.rank == 0) {
        printf("%g\n", (usage_of(argv[1]) - before) / peers);
    }
    leave_together(&pair);
}
