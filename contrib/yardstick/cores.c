/* cores THREADS: the bare rate of so many loopback TCP streams, each with a thread at both ends.
 * They move a gibibyte once for each stream. It checks no bytes. */
#include "pair.h"

#include <arpa/inet.h>
#include <pthread.h>

enum { MAX_THREADS = 16 };

static const size_t TOTAL = 1024 * MIB;

typedef struct {
    int socket;
    int sends;
    char* data;
} end_t;

static int threads;

static void* move(void* argument)
{
    const end_t* end = argument;
    size_t part = TOTAL / threads;
    for (int round = 0; round < threads; round++) {
        for (size_t at = 0; at < part;) {
            size_t left = part - at;
            ssize_t moved = end->sends
                                ? send(end->socket, end->data + at, left < MIB ? left : MIB, 0)
                                : recv(end->socket, end->data + at, left, 0);
            REQUIRE(moved > 0);
            at += moved;
        }
    }
    return NULL;
}

int main(int argc, char** argv)
{
    REQUIRE(argc == 2);
    threads = (int)strtol(argv[1], NULL, 0);
    REQUIRE(threads >= 1 && threads <= MAX_THREADS);
    char* data = malloc(2 * TOTAL);
    REQUIRE(data != NULL);
    memset(data, 7, 2 * TOTAL);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(listener >= 0 && bind(listener, (struct sockaddr*)&address, length) == 0 &&
            listen(listener, 1) == 0 &&
            getsockname(listener, (struct sockaddr*)&address, &length) == 0);
    end_t ends[MAX_THREADS][2];
    for (int i = 0; i < threads; i++) {
        char* part = data + i * (TOTAL / threads);
        ends[i][0] = (end_t){socket(AF_INET, SOCK_STREAM, 0), 1, part};
        REQUIRE(ends[i][0].socket >= 0 &&
                connect(ends[i][0].socket, (struct sockaddr*)&address, length) == 0);
        ends[i][1] = (end_t){accept(listener, NULL, NULL), 0, part + TOTAL};
    }

    pthread_t movers[2 * MAX_THREADS];
    double start = now();
    double used = processor_seconds();
    for (int i = 0; i < 2 * threads; i++) {
        REQUIRE(pthread_create(&movers[i], NULL, move, &ends[i / 2][i % 2]) == 0);
    }
    for (int i = 0; i < 2 * threads; i++) {
        pthread_join(movers[i], NULL);
    }
    double seconds = now() - start;
    printf("%.3g cores\n%.4g GB/s\n", (processor_seconds() - used) / seconds,
           threads * (double)TOTAL / seconds * 1e-9);
    free(data);
    return 0;
}
