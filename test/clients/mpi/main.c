/* Usage: mpi-suite shm|tcp|rc|reference single|multiple */
#include "suite.h"

#include <stdio.h>
#include <string.h>

int rank, ranks, left, right;

void run_case(const char* name, void (*function)(void), const char* protocols)
{
    if (rank == 0)
        fprintf(stderr, "running %s\n", name);
    verify_traffic("");
    function();
    verify_traffic(protocols);
    MPI_Barrier(MPI_COMM_WORLD);
}

void shift(const void* out, int out_count, MPI_Datatype out_type, void* in, int in_count,
           MPI_Datatype in_type)
{
    MPI_Sendrecv(out, out_count, out_type, right, 0, in, in_count, in_type, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

static void join_ring(void)
{
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    VERIFY(ranks >= 2);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;
}

int main(int argc, char** argv)
{
    if (argc != 3)
        fail("usage: %s shm|tcp|rc|reference single|multiple", argv[0]);
    expect_transport(argv[1]);
    const int wanted = strcmp(argv[2], "multiple") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided = 0;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    VERIFY(provided >= wanted);
    verify_weft_is_loaded();
    join_ring();

    test_point_to_point();
    test_datatypes();
    test_collectives();
    test_one_sided();
    if (wanted == MPI_THREAD_MULTIPLE)
        test_threads();

    MPI_Finalize();
    if (rank == 0)
        printf("all cases passed on %d ranks\n", ranks);
    return 0;
}
