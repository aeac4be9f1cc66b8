#include "suite.h"

#include <pthread.h>
#include <stdatomic.h>

enum { threads = 3, rounds = 12 };

static atomic_int rounds_received;
static MPI_Win window;

static void in_threads(void* (*body)(void* index))
{
    pthread_t handles[threads];
    int indices[threads];
    for (int i = 0; i < threads; i++) {
        indices[i] = i;
        VERIFY(pthread_create(&handles[i], NULL, body, &indices[i]) == 0);
    }
    for (int i = 0; i < threads; i++)
        VERIFY(pthread_join(handles[i], NULL) == 0);
}

static int size_in(int round)
{
    return round % 4 == 3 ? LARGE : SMALL + round * 1000;
}

static void* exchange_on_own_tag(void* index)
{
    const int tag = *(int*)index;
    for (int round = 0; round < rounds; round++) {
        const int size = size_in(round);
        void* out = filled(size, rank + tag + round);
        void* in = allocate(size);
        MPI_Sendrecv(out, size, MPI_BYTE, right, tag, in, size, MPI_BYTE, left, tag, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        VERIFY(is_filled(in, size, left + tag + round));
        free(out);
        free(in);
    }
    return NULL;
}

static void receive_any_round(void)
{
    MPI_Message message;
    MPI_Status status;
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
    const int round = status.MPI_TAG;
    void* in = allocate(size_in(round));
    MPI_Mrecv(in, size_in(round), MPI_BYTE, &message, MPI_STATUS_IGNORE);
    VERIFY(is_filled(in, size_in(round), left + round));
    VERIFY((atomic_fetch_or(&rounds_received, 1 << round) & 1 << round) == 0);
    free(in);
}

static void* send_own_rounds_and_receive_any(void* index)
{
    for (int round = *(int*)index; round < rounds; round += threads) {
        void* out = filled(size_in(round), rank + round);
        MPI_Request request;
        MPI_Isend(out, size_in(round), MPI_BYTE, right, round, MPI_COMM_WORLD, &request);
        receive_any_round();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        free(out);
    }
    return NULL;
}

/* Open MPI can crash if a thread exits, dropping its part of a window, while another flushes. */
static pthread_barrier_t all_flushed;

static void* put_to_own_slots(void* index)
{
    for (int round = *(int*)index; round < rounds; round += threads) {
        const int value = rank * rounds + round + 1;
        MPI_Put(&value, 1, MPI_INT, right, round, 1, MPI_INT, window);
        MPI_Win_flush(right, window);
    }
    pthread_barrier_wait(&all_flushed);
    return NULL;
}

static void threads_exchange_messages(void)
{
    in_threads(exchange_on_own_tag);
}

static void threads_compete_for_messages(void)
{
    in_threads(send_own_rounds_and_receive_any);
    VERIFY(rounds_received == (1 << rounds) - 1);
}

static void threads_share_a_window(void)
{
    int slots[rounds] = {0};
    MPI_Win_create(slots, sizeof(slots), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    pthread_barrier_init(&all_flushed, NULL, threads);
    in_threads(put_to_own_slots);
    pthread_barrier_destroy(&all_flushed);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    for (int round = 0; round < rounds; round++)
        VERIFY(slots[round] == left * rounds + round + 1);
}

void test_threads(void)
{
    RUN(threads_exchange_messages, "eager rndv");
    RUN(threads_compete_for_messages, "eager rndv");
    RUN(threads_share_a_window, "put");
}
