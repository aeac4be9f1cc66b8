/* Every case runs on each flavour of window, since each reaches UCP with other memory. */
#include "suite.h"

#include <string.h>
#include <unistd.h>

/* MPICH sends atomics, and all access to a dynamic window, as active messages. */
#ifdef OPEN_MPI
#define PROTOCOLS "put get atomic"
#define DYNAMIC_PROTOCOLS PROTOCOLS
#else
#define PROTOCOLS "put get eager"
#define DYNAMIC_PROTOCOLS "eager"
#endif

enum { rounds = 10 };
static const int sizes[] = {1, SMALL, 9001, LARGE};

struct contents {
    int64_t sum, ticket, owner, guarded;
    int32_t narrow_sum;
    double vector[1000];
    unsigned char bytes[LARGE];
};

struct window {
    MPI_Win handle;
    struct contents* local;
    MPI_Aint* bases; /* Each rank's displacement of its contents. */
};

#define AT(window, peer, field)                                                                    \
    MPI_Aint_add((window)->bases[peer], offsetof(struct contents, field))

/* Makes what other ranks have completed visible to this one's loads, and keeps them from going
 * on before they all have. */
static void synchronise(const struct window* window)
{
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window->handle);
    MPI_Win_sync(window->handle);
    MPI_Win_unlock(rank, window->handle);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void put_right(const struct window* window, const void* out, int size)
{
    MPI_Put(out, size, MPI_BYTE, right, AT(window, right, bytes), size, MPI_BYTE, window->handle);
}

static void put_and_get_between_fences(const struct window* window, int size)
{
    void* out = filled(size, rank + size);
    void* in = allocate(size);
    MPI_Win_fence(0, window->handle);
    put_right(window, out, size);
    MPI_Win_fence(0, window->handle);
    VERIFY(is_filled(window->local->bytes, size, left + size));
    MPI_Get(in, size, MPI_BYTE, right, AT(window, right, bytes), size, MPI_BYTE, window->handle);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle);
    VERIFY(is_filled(in, size, rank + size));
    free(out);
    free(in);
}

static void put_and_get_with_requests(const struct window* window, int size)
{
    void* out = filled(size, rank - size);
    void* in = allocate(size);
    const MPI_Aint target = AT(window, right, bytes);
    MPI_Request request;
    MPI_Win_lock_all(0, window->handle);
    MPI_Rput(out, size, MPI_BYTE, right, target, size, MPI_BYTE, window->handle, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(right, window->handle);
    MPI_Rget(in, size, MPI_BYTE, right, target, size, MPI_BYTE, window->handle, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    VERIFY(is_filled(in, size, rank - size));
    MPI_Win_unlock_all(window->handle);
    synchronise(window);
    VERIFY(is_filled(window->local->bytes, size, left - size));
    MPI_Barrier(MPI_COMM_WORLD);
    free(out);
    free(in);
}

/* The last get of a burst is held back, and its answer is there before the origin's next call. */
static void get_while_computing(const struct window* window)
{
    const MPI_Aint target = AT(window, right, bytes);
    if (rank == 0) {
        unsigned char* in = allocate(LARGE);
        unsigned char firsts[8];
        MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window->handle);
        for (size_t i = 0; i < COUNT(firsts); i++)
            MPI_Get(&firsts[i], 1, MPI_BYTE, right, target, 1, MPI_BYTE, window->handle);
        MPI_Get(in, LARGE, MPI_BYTE, right, target, LARGE, MPI_BYTE, window->handle);
        usleep(50000);
        MPI_Win_unlock(right, window->handle);
        VERIFY(is_filled(in, LARGE, rank - LARGE));
        for (size_t i = 0; i < COUNT(firsts); i++)
            VERIFY(firsts[i] == in[0]);
        free(in);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static MPI_Group group_of(int peer)
{
    MPI_Group world;
    MPI_Group group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &peer, &group);
    MPI_Group_free(&world);
    return group;
}

static void put_between_post_and_wait(const struct window* window)
{
    MPI_Group origin = group_of(left);
    MPI_Group target = group_of(right);
    void* out = filled(SMALL, rank + 77);
    MPI_Win_post(origin, 0, window->handle);
    MPI_Win_start(target, 0, window->handle);
    put_right(window, out, SMALL);
    MPI_Win_complete(window->handle);
    MPI_Win_wait(window->handle);
    VERIFY(is_filled(window->local->bytes, SMALL, left + 77));
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
    free(out);
}

/* A read, an addition and a write lose updates unless the lock really excludes. */
static void count_under_exclusive_lock(const struct window* window)
{
    for (int round = 0; round < rounds; round++) {
        int64_t value = -1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window->handle);
        MPI_Get(&value, 1, MPI_INT64_T, 0, AT(window, 0, guarded), 1, MPI_INT64_T, window->handle);
        MPI_Win_flush(0, window->handle);
        value++;
        MPI_Put(&value, 1, MPI_INT64_T, 0, AT(window, 0, guarded), 1, MPI_INT64_T, window->handle);
        MPI_Win_unlock(0, window->handle);
    }
    synchronise(window);
    VERIFY(rank != 0 || window->local->guarded == rounds * ranks);
}

static void accumulate_on_rank_zero(const struct window* window)
{
    const int64_t wide = (1LL << 33) + 1;
    const int32_t narrow = 3;
    double halves[COUNT(window->local->vector)];
    const int count = COUNT(halves);
    for (int i = 0; i < count; i++)
        halves[i] = i / 2.0;

    MPI_Win_lock_all(0, window->handle);
    for (int round = 0; round < rounds; round++) {
        MPI_Accumulate(&wide, 1, MPI_INT64_T, 0, AT(window, 0, sum), 1, MPI_INT64_T, MPI_SUM,
                       window->handle);
        MPI_Accumulate(&narrow, 1, MPI_INT32_T, 0, AT(window, 0, narrow_sum), 1, MPI_INT32_T,
                       MPI_SUM, window->handle);
    }
    MPI_Accumulate(halves, count, MPI_DOUBLE, 0, AT(window, 0, vector), count, MPI_DOUBLE, MPI_SUM,
                   window->handle);
    MPI_Win_unlock_all(window->handle);
    synchronise(window);

    const int contributors = rank == 0 ? ranks : 0;
    VERIFY(window->local->sum == wide * rounds * contributors);
    VERIFY(window->local->narrow_sum == narrow * rounds * contributors);
    for (int i = 0; i < count; i++)
        VERIFY(window->local->vector[i] == halves[i] * contributors);
}

static int64_t sum_over_ranks(int64_t value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

static void draw_distinct_tickets(const struct window* window)
{
    const int64_t one = 1;
    int64_t drawn = 0;
    MPI_Win_lock_all(0, window->handle);
    for (int round = 0; round < rounds; round++) {
        int64_t ticket = -1;
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, AT(window, 0, ticket), MPI_SUM,
                         window->handle);
        MPI_Win_flush(0, window->handle);
        drawn += ticket;
    }
    MPI_Win_unlock_all(window->handle);
    const int64_t tickets = (int64_t)rounds * ranks;
    VERIFY(sum_over_ranks(drawn) == tickets * (tickets - 1) / 2);
}

static void elect_one_owner(const struct window* window)
{
    const int64_t nobody = 0;
    const int64_t me = rank + 1;
    int64_t previous = -1;
    MPI_Win_lock_all(0, window->handle);
    MPI_Compare_and_swap(&me, &nobody, &previous, MPI_INT64_T, 0, AT(window, 0, owner),
                         window->handle);
    MPI_Win_unlock_all(window->handle);
    VERIFY(sum_over_ranks(previous == nobody) == 1);
    const int64_t winner = sum_over_ranks(previous == nobody ? me : 0);
    VERIFY(previous == nobody || previous == winner);
}

/* Runs every case on `handle`, whose local part is `local` at displacement `base`. */
static void exercise(MPI_Win handle, struct contents* local, MPI_Aint base)
{
    const struct window window = {handle, local, allocate(ranks * sizeof(MPI_Aint))};
    memset(local, 0, sizeof(*local));
    MPI_Allgather(&base, 1, MPI_AINT, window.bases, 1, MPI_AINT, MPI_COMM_WORLD);
    synchronise(&window);

    for (size_t i = 0; i < COUNT(sizes); i++) {
        put_and_get_between_fences(&window, sizes[i]);
        put_and_get_with_requests(&window, sizes[i]);
    }
    get_while_computing(&window);
    put_between_post_and_wait(&window);
    MPI_Barrier(MPI_COMM_WORLD);
    count_under_exclusive_lock(&window);
    accumulate_on_rank_zero(&window);
    draw_distinct_tickets(&window);
    elect_one_owner(&window);
    free(window.bases);
}

static void created_window(void)
{
    struct contents* local = allocate(sizeof(*local));
    MPI_Win handle;
    MPI_Win_create(local, sizeof(*local), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &handle);
    exercise(handle, local, 0);
    MPI_Win_free(&handle);
    free(local);
}

static void allocated_window(void)
{
    struct contents* local = NULL;
    MPI_Win handle;
    MPI_Win_allocate(sizeof(*local), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &local, &handle);
    exercise(handle, local, 0);
    MPI_Win_free(&handle);
}

static void dynamic_window(void)
{
    struct contents* local = allocate(sizeof(*local));
    MPI_Win handle;
    MPI_Aint base = 0;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &handle);
    MPI_Win_attach(handle, local, sizeof(*local));
    MPI_Get_address(local, &base);
    exercise(handle, local, base);
    MPI_Win_detach(handle, local);
    MPI_Win_free(&handle);
    free(local);
}

static void window_that_is_empty_on_most_ranks(void)
{
    int total = 0;
    const int one = 1;
    MPI_Win handle;
    MPI_Win_create(&total, rank == 0 ? sizeof(total) : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &handle);
    MPI_Win_fence(0, handle);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, handle);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, handle);
    VERIFY(total == (rank == 0 ? ranks : 0));
    MPI_Win_free(&handle);
}

/* Open MPI 4's UCX component cannot make this kind, so weft-run must leave it to another. */
static void shared_window(void)
{
    MPI_Comm host;
    MPI_Win handle;
    int* local = NULL;
    int* first = NULL;
    MPI_Aint size = 0;
    int unit = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, host, &local, &handle);
    *local = rank + 1;
    MPI_Win_fence(0, handle);
    MPI_Win_shared_query(handle, 0, &size, &unit, &first);

    int lowest = rank;
    MPI_Bcast(&lowest, 1, MPI_INT, 0, host);
    VERIFY(*first == lowest + 1);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, handle);
    MPI_Win_free(&handle);
    MPI_Comm_free(&host);
}

/* Unless it is told otherwise, Open MPI gives a window that it allocates on one host to osc/sm. */
static int allocated_windows_use_ucp(void)
{
#ifdef OPEN_MPI
    MPI_Comm host;
    int local_ranks = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &local_ranks);
    MPI_Comm_free(&host);
    const char* choice = getenv("OMPI_MCA_osc");
    return local_ranks < ranks || (choice != NULL && strcmp(choice, "ucx") == 0);
#else
    return 1;
#endif
}

void test_one_sided(void)
{
    RUN(created_window, PROTOCOLS);
    RUN(allocated_window, allocated_windows_use_ucp() ? PROTOCOLS : "");
    RUN(dynamic_window, DYNAMIC_PROTOCOLS);
    RUN(window_that_is_empty_on_most_ranks, "");
    RUN(shared_window, "");
}
