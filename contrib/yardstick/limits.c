/* limits CASE SIZE: what two cores of this machine do with no library between them.
 * Prints one figure and its unit, as bench does. */
#include "pair.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/mman.h>

static const double TIMED_SECONDS = 0.25;

static void* shared_pages(size_t length)
{
    void* pages = mmap(NULL, length, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    return pages;
}

/* One way of a ping-pong on one cache line that both sides write. */
static void cache_line(pair_t* p)
{
    const long turns = 4000000;
    _Atomic long* line = shared_pages(4096);
    pair_fork(p);
    pair_pin(p);
    free(pair_swap(p, "", 1));
    double start = now();
    for (long turn = p->rank; turn < turns; turn += 2) {
        while (atomic_load_explicit(line, memory_order_acquire) != turn) {
        }
        atomic_store_explicit(line, turn + 1, memory_order_release);
    }
    double seconds = now() - start;
    pair_join(p);
    printf("%.4g us\n", seconds / turns * 1e6);
}

/* Both cores copy half each of a working set of SIZE bytes, with no system call. */
static void two_core_copy(pair_t* p, size_t size)
{
    char* from = shared_pages(size);
    char* to = shared_pages(size);
    pair_fork(p);
    pair_pin(p);
    size_t half = size / 2;
    size_t at = p->rank * half;
    size_t copied = 0;
    memset(from + at, 1, half);
    memset(to + at, 2, half);
    free(pair_swap(p, "", 1));
    double start = now();
    for (; now() - start < TIMED_SECONDS; copied += half) {
        for (size_t done = 0; done < half; done += 64 * KIB) {
            memcpy(to + at + done, from + at + done,
                   half - done < 64 * KIB ? half - done : 64 * KIB);
        }
    }
    double mine = copied / (now() - start);
    double* theirs = pair_swap(p, &mine, sizeof mine);
    pair_join(p);
    printf("%.4g GB/s\n", (mine + *theirs) * 1e-9);
}

static int loopback_socket(pair_t* p)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    int fd;
    int on = 1;
    REQUIRE(listener >= 0 && bind(listener, (void*)&address, length) == 0 &&
            listen(listener, 1) == 0);
    REQUIRE(getsockname(listener, (void*)&address, &length) == 0);
    pair_fork(p);
    pair_pin(p);
    if (p->rank == 0) {
        fd = accept(listener, NULL, NULL);
    } else {
        fd = socket(AF_INET, SOCK_STREAM, 0);
        REQUIRE(fd >= 0 && connect(fd, (void*)&address, length) == 0);
    }
    REQUIRE(fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
    return fd;
}

static void spin_io(int fd, char* data, size_t size, int sending)
{
    for (size_t done = 0; done < size;) {
        ssize_t moved = sending ? send(fd, data + done, size - done, MSG_DONTWAIT)
                                : recv(fd, data + done, size - done, MSG_DONTWAIT);
        REQUIRE(moved != 0);
        done += moved > 0 ? moved : 0;
    }
}

static void tcp_latency(pair_t* p, size_t size)
{
    const int turns = 40000;
    int fd = loopback_socket(p);
    char* data = calloc(1, size);
    double start = now();
    for (int turn = 0; turn < turns; turn++) {
        spin_io(fd, data, size, turn % 2 == p->rank);
    }
    double seconds = now() - start;
    free(data);
    pair_join(p);
    printf("%.4g us\n", seconds / turns * 1e6);
}

/* One blocking stream over a working set of SIZE bytes. */
static void tcp_stream(pair_t* p, size_t size)
{
    const size_t passes = 1024 * MIB / size + 1;
    int fd = loopback_socket(p);
    char* data = memset(malloc(size), 1, size);
    free(pair_swap(p, "", 1));
    double start = now();
    for (size_t pass = 0; pass < passes; pass++) {
        REQUIRE((p->rank ? recv(fd, data, size, MSG_WAITALL) : send(fd, data, size, 0)) ==
                (ssize_t)size);
    }
    free(pair_swap(p, "", 1));
    double seconds = now() - start;
    free(data);
    pair_join(p);
    printf("%.4g GB/s\n", passes * size / seconds * 1e-9);
}

int main(int argc, char** argv)
{
    pair_t p = {0};
    REQUIRE(argc == 3);
    size_t size = strtoull(argv[2], NULL, 0);
    if (!strcmp(argv[1], "cache-line")) {
        cache_line(&p);
    } else if (!strcmp(argv[1], "two-core-copy")) {
        two_core_copy(&p, size);
    } else if (!strcmp(argv[1], "tcp-latency")) {
        tcp_latency(&p, size);
    } else {
        REQUIRE(!strcmp(argv[1], "tcp-stream"));
        tcp_stream(&p, size);
    }
    return 0;
}
