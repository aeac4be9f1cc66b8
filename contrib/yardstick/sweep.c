/* Reads lines of "latency SIZE" or "bandwidth SIZE", and answers each with the seconds that one
 * message took. It sleeps in between, so that several libraries can take turns at short intervals.
 */
#include "pair.h"

enum { WINDOW = 32, SMALL_WINDOW = 256, PAGE = 4096 };

static const double TIMED_SECONDS = 0.008;
static const size_t LARGEST = 256 * MIB;
static const size_t IN_FLIGHT = 64 * MIB;

typedef struct {
    size_t size; /* 0 ends the program */
    size_t slots;
    size_t is_latency;
} order_t;

static pair_t pair;
static unsigned char* data;

static void* post(int sends, void* at, size_t size)
{
    return sends ? ucp_tag_send_nbx(pair.ep, at, size, 1, &no_params)
                 : ucp_tag_recv_nbx(pair.worker, at, size, 1, ALL_BITS, &no_params);
}

/* The answer is the message itself for a latency, and otherwise empty. */
static void step(const order_t* order)
{
    void* requests[SMALL_WINDOW];
    for (size_t i = 0; i < order->slots; i++) {
        requests[i] = post(pair.rank == 0, data + i * order->size, order->size);
    }
    for (size_t i = 0; i < order->slots; i++) {
        OK(pair_wait(&pair, requests[i]));
    }
    OK(pair_wait(&pair, post(pair.rank == 1, data, order->is_latency ? order->size : 0)));
}

static double time_steps(const order_t* order, long count)
{
    pair_barrier(&pair);
    double start = now();
    for (long i = 0; i < count; i++) {
        step(order);
    }
    double seconds = now() - start;
    double* theirs = pair_swap(&pair, &seconds, sizeof seconds);
    seconds = pair.rank == 0 ? seconds : *theirs;
    free(theirs);
    return seconds;
}

/* Marks a byte of each page, and the last one; or checks those marks. */
static void stamp(size_t length, unsigned serial, int checks)
{
    for (size_t page = 0; page < length + PAGE; page += PAGE) {
        size_t at = page < length ? page : length - 1;
        unsigned char mark = serial + at / PAGE * 7 + at / MIB;
        REQUIRE(!checks || data[at] == mark);
        data[at] = mark;
    }
}

static double measure(const order_t* order)
{
    static unsigned serial;
    size_t length = order->size * order->slots;
    stamp(length, ++serial + pair.rank * 128, 0);
    long count = 1;
    double seconds = time_steps(order, count);
    stamp(length, serial, 1);
    while (seconds < TIMED_SECONDS / 2) {
        long wanted = count * TIMED_SECONDS / seconds;
        count = wanted < 16 * count ? wanted : 16 * count;
        seconds = time_steps(order, count);
    }
    return seconds / count / (order->is_latency ? 2 : order->slots);
}

static order_t read_order(void)
{
    char line[64];
    if (fgets(line, sizeof line, stdin) == NULL) {
        return (order_t){0};
    }
    const char* gap = strchr(line, ' ');
    size_t size = gap != NULL ? strtoull(gap, NULL, 0) : 0;
    REQUIRE(size != 0 && size <= LARGEST);
    if (strncmp(line, "latency", strlen("latency")) == 0) {
        return (order_t){size, 1, 1};
    }
    size_t fit = size < IN_FLIGHT ? IN_FLIGHT / size : 1;
    return (order_t){size, size <= 256 ? SMALL_WINDOW : fit < WINDOW ? fit : WINDOW, 0};
}

static order_t next_order(void)
{
    order_t order = pair.rank == 0 ? read_order() : (order_t){0};
    order_t* theirs = pair_swap(&pair, &order, sizeof order);
    order = pair.rank == 0 ? order : *theirs;
    free(theirs);
    return order;
}

int main(void)
{
    pair_fork(&pair);
    pair_pin(&pair);
    data = aligned_alloc(PAGE, LARGEST);
    REQUIRE(data != NULL);
    pair_connect(&pair, UCP_FEATURE_TAG);
    for (order_t order; (order = next_order()).size != 0;) {
        double seconds = measure(&order);
        if (pair.rank == 0) {
            printf("seconds %g\n", seconds);
            fflush(stdout);
        }
    }
    pair_disconnect(&pair);
    pair_join(&pair);
    return 0;
}
