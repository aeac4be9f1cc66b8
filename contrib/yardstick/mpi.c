/* mpi CASE SIZE, on two ranks: prints one figure and its unit, and checks the bytes that it moves.
 * It fails unless Weft is loaded exactly when YARDSTICK_ON_WEFT is set. */
#define _GNU_SOURCE
#include <mpi.h>

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 32, SMALL_WINDOW = 256, BLOCK = 128 };

static const double TIMED_SECONDS = 0.05;

static int rank;
static int size;
static int slots;
static uint64_t* outgoing;
static uint64_t* incoming;
static MPI_Datatype shuffled = MPI_DATATYPE_NULL;

static void require(int condition, const char* complaint)
{
    if (!condition) {
        fprintf(stderr, "%s\n", complaint);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static size_t words(void)
{
    return (size_t)size * slots / sizeof(uint64_t);
}

static void fill(uint64_t* data, uint64_t seed)
{
    for (size_t i = 0, count = words(); i < count; i++) {
        data[i] = seed + i;
    }
}

static void check(const uint64_t* data, uint64_t seed)
{
    uint64_t difference = 0;
    for (size_t i = 0, count = words(); i < count; i++) {
        difference |= data[i] ^ (seed + i);
    }
    require(difference == 0, "wrong bytes arrived");
}

static void ping_pong(void)
{
    MPI_Datatype type = shuffled != MPI_DATATYPE_NULL ? shuffled : MPI_BYTE;
    int count = shuffled != MPI_DATATYPE_NULL ? 1 : size;
    for (int turn = 0; turn < 2; turn++) {
        if (turn == rank) {
            MPI_Send(outgoing, count, type, !rank, 1, MPI_COMM_WORLD);
        } else {
            MPI_Recv(incoming, count, type, !rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
}

static void stream(void)
{
    MPI_Request requests[SMALL_WINDOW];
    for (int i = 0; i < slots; i++) {
        size_t at = (size_t)i * size;
        if (rank == 0) {
            MPI_Isend((char*)outgoing + at, size, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &requests[i]);
        } else {
            MPI_Irecv((char*)incoming + at, size, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &requests[i]);
        }
    }
    MPI_Waitall(slots, requests, MPI_STATUSES_IGNORE);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Send(NULL, 0, MPI_BYTE, 0, 2, MPI_COMM_WORLD);
    }
}

/* As in a stencil code: each side writes its whole face, and reads all of the other's. */
static void halo(void)
{
    static uint64_t step;
    MPI_Request requests[2];
    MPI_Irecv(incoming, size, MPI_BYTE, !rank, 1, MPI_COMM_WORLD, &requests[0]);
    fill(outgoing, 2 * ++step + rank);
    MPI_Isend(outgoing, size, MPI_BYTE, !rank, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    check(incoming, 2 * step + !rank);
}

static double time_steps(void (*step)(void), long count)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = -MPI_Wtime();
    for (long i = 0; i < count; i++) {
        step();
    }
    seconds += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static double seconds_per_step(void (*step)(void))
{
    outgoing = aligned_alloc(4096, (size_t)size * slots + 4096);
    incoming = aligned_alloc(4096, (size_t)size * slots + 4096);
    require(outgoing != NULL && incoming != NULL, "out of memory");
    fill(outgoing, 1);
    fill(incoming, 2);
    long count = 1;
    while (time_steps(step, count) < TIMED_SECONDS) {
        count *= 2;
    }
    fill(outgoing, 3);
    double seconds = time_steps(step, 3 * count);
    if (step != halo && rank == 1) {
        check(incoming, 3);
    }
    return seconds / (3 * count);
}

/* Neighbouring blocks change places, so that MPI has to pack them. */
static void make_shuffled_type(void)
{
    require(size % (2 * BLOCK) == 0, "a derived type's SIZE is a multiple of 256");
    int* places = malloc(size / BLOCK * sizeof *places);
    require(places != NULL, "out of memory");
    for (int i = 0; i < size / BLOCK; i++) {
        places[i] = (i ^ 1) * BLOCK;
    }
    MPI_Type_create_indexed_block(size / BLOCK, BLOCK, places, MPI_BYTE, &shuffled);
    MPI_Type_commit(&shuffled);
    free(places);
}

static double measure(const char* name, const char** unit)
{
    int is_rate = strcmp(name, "rate") == 0;
    if (is_rate || strcmp(name, "bandwidth") == 0) {
        slots = is_rate ? SMALL_WINDOW : WINDOW;
        *unit = is_rate ? "Mmsg/s" : "GB/s";
        return (is_rate ? 1e-6 : size * 1e-9) * slots / seconds_per_step(stream);
    }
    int is_halo = strcmp(name, "halo") == 0;
    if (strcmp(name, "derived") == 0) {
        make_shuffled_type();
    } else {
        require(is_halo || strcmp(name, "latency") == 0,
                "the case is latency, derived, rate, bandwidth or halo");
    }
    slots = 1;
    *unit = "us";
    return 1e6 * (is_halo ? seconds_per_step(halo) : seconds_per_step(ping_pong) / 2);
}

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    size = argc == 3 ? (int)strtol(argv[2], NULL, 0) : 0;
    require(size > 0 && size % 8 == 0, "usage: mpi CASE SIZE, where SIZE is a multiple of 8");
    require((dlsym(RTLD_DEFAULT, "weft_version") != NULL) == (getenv("YARDSTICK_ON_WEFT") != NULL),
            "the wrong library is loaded");
    const char* unit = NULL;
    double figure = measure(argv[1], &unit);
    if (rank == 0) {
        printf("%.4g %s\n", figure, unit);
    }
    MPI_Finalize();
    return 0;
}
