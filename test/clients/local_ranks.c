/* Prints what a rank learns about its host: its place there, and a neighbour's word in a window. */
#include <mpi.h>

#include <stdio.h>

int main(int argc, char** argv)
{
    MPI_Comm host;
    MPI_Win window;
    MPI_Aint size = 0;
    int rank = 0;
    int local_rank = 0;
    int local_ranks = 0;
    int unit = 0;
    int* own = NULL;
    int* first = NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &local_rank);
    MPI_Comm_size(host, &local_ranks);

    MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
    *own = 42 + rank;
    MPI_Win_fence(0, window);
    MPI_Win_shared_query(window, 0, &size, &unit, &first);
    printf("rank %d is %d of %d here, and reads %d\n", rank, local_rank, local_ranks, *first);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);

    MPI_Win_free(&window);
    MPI_Comm_free(&host);
    MPI_Finalize();
    return 0;
}
