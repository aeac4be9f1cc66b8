#include "suite.h"

static const int sizes[] = {SMALL, 40000, LARGE};

static void for_each_size(void (*collective)(size_t size))
{
    for (size_t i = 0; i < COUNT(sizes); i++)
        collective(sizes[i]);
}

static void broadcast_from_each_rank(size_t size)
{
    for (int root = 0; root < ranks; root++) {
        void* buffer = rank == root ? filled(size, root) : allocate(size);
        MPI_Bcast(buffer, (int)size, MPI_BYTE, root, MPI_COMM_WORLD);
        VERIFY(is_filled(buffer, size, root));
        free(buffer);
    }
}

static void gather_and_scatter(size_t size)
{
    void* mine = filled(size, rank);
    char* all = allocate(size * ranks);
    MPI_Allgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; peer++)
        VERIFY(is_filled(all + peer * size, size, peer));

    fill(mine, size, -1);
    MPI_Scatter(all, (int)size, MPI_BYTE, mine, (int)size, MPI_BYTE, 0, MPI_COMM_WORLD);
    VERIFY(is_filled(mine, size, rank));
    free(mine);
    free(all);
}

static void all_to_all(size_t size)
{
    char* out = allocate(size * ranks);
    char* in = allocate(size * ranks);
    for (int peer = 0; peer < ranks; peer++)
        fill(out + peer * size, size, rank * ranks + peer);
    MPI_Alltoall(out, (int)size, MPI_BYTE, in, (int)size, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; peer++)
        VERIFY(is_filled(in + peer * size, size, peer * ranks + rank));
    free(out);
    free(in);
}

/* Each rank r gives (r + 1) * i. The two reductions overlap. */
static void reduce_and_scan(size_t size)
{
    const int count = (int)(size / sizeof(long));
    long* mine = allocate(size);
    long* total = allocate(size);
    long* partial = allocate(size);
    for (int i = 0; i < count; i++)
        mine[i] = (rank + 1L) * i;

    MPI_Request request;
    MPI_Iallreduce(mine, total, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Scan(mine, partial, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (long i = 0; i < count; i++)
        VERIFY(total[i] == i * ranks * (ranks + 1) / 2 &&
               partial[i] == i * (rank + 1) * (rank + 2) / 2);
    free(mine);
    free(total);
    free(partial);
}

static void blocking_and_nonblocking_collectives(void)
{
    for_each_size(broadcast_from_each_rank);
    for_each_size(gather_and_scatter);
    for_each_size(all_to_all);
    for_each_size(reduce_and_scan);
}

static void split_communicators(void)
{
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    int highest = -1;
    MPI_Allreduce(&rank, &highest, 1, MPI_INT, MPI_MAX, half);
    VERIFY(highest % 2 == rank % 2 && highest >= ranks - 2);
    MPI_Comm_free(&half);
}

void test_collectives(void)
{
    RUN(blocking_and_nonblocking_collectives, "eager rndv");
    RUN(split_communicators, "eager");
}
