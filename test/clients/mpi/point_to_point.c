#include "suite.h"

static const int both_sizes[] = {SMALL, LARGE};

static int received_bytes(const MPI_Status* status)
{
    int count = -1;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

/* A send to the right that is under way, filled according to its sender and its tag. */
struct send {
    void* buffer;
    MPI_Request request;
};

static struct send start_send(int size, int tag)
{
    struct send send = {filled(size, rank + tag), MPI_REQUEST_NULL};
    MPI_Isend(send.buffer, size, MPI_BYTE, right, tag, MPI_COMM_WORLD, &send.request);
    return send;
}

static void finish_send(struct send* send)
{
    MPI_Wait(&send->request, MPI_STATUS_IGNORE);
    free(send->buffer);
}

/* Checks a buffer that was one byte larger than the message, and frees it. */
static void verify_message(unsigned char* in, const MPI_Status* status, int size, int tag)
{
    VERIFY(status->MPI_SOURCE == left && status->MPI_TAG == tag && received_bytes(status) == size);
    VERIFY(is_filled(in, size, left + tag) && in[size] == 0);
    free(in);
}

static void receive_by(int source, int wanted_tag, int size, int tag)
{
    unsigned char* in = allocate(size + 1);
    MPI_Status status;
    MPI_Recv(in, size + 1, MPI_BYTE, source, wanted_tag, MPI_COMM_WORLD, &status);
    verify_message(in, &status, size, tag);
}

static void receive(int size, int tag)
{
    receive_by(left, tag, size, tag);
}

static void for_all_sizes(void (*exchange)(int size))
{
    for (int power = 1; power <= 8 << 20; power *= power < 1 << 17 ? 2 : 4)
        for (int size = power - 1; size <= power + 1; size++)
            exchange(size);
}

static void exchange_expected(int size)
{
    unsigned char* in = allocate(size + 1);
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(in, size + 1, MPI_BYTE, left, 1, MPI_COMM_WORLD, &request);
    MPI_Barrier(MPI_COMM_WORLD);
    void* out = filled(size, rank + 1);
    MPI_Send(out, size, MPI_BYTE, right, 1, MPI_COMM_WORLD);
    fill(out, size, -1); /* The buffer is the sender's again. */
    MPI_Wait(&request, &status);
    verify_message(in, &status, size, 1);
    free(out);
}

static void exchange_unexpected(int size)
{
    struct send send = start_send(size, 2);
    MPI_Status status;
    MPI_Probe(MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &status);
    VERIFY(status.MPI_SOURCE == left && received_bytes(&status) == size);
    receive(size, 2);
    finish_send(&send);
}

static void expected_messages(void)
{
    for_all_sizes(exchange_expected);
}

static void unexpected_messages(void)
{
    for_all_sizes(exchange_unexpected);
}

static void messages_to_self(void)
{
    for (size_t i = 0; i < COUNT(both_sizes); i++) {
        const int size = both_sizes[i];
        void* out = filled(size, 3);
        void* in = allocate(size);
        MPI_Sendrecv(out, size, MPI_BYTE, rank, 3, in, size, MPI_BYTE, rank, 3, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        VERIFY(is_filled(in, size, 3));
        free(out);
        free(in);
    }
}

/* Order holds across eager and rendezvous messages, and across all four kinds of mask. */
static void wildcards_keep_order(void)
{
#ifdef MPICH_VERSION
    /* MPICH 5.0 hangs if the callback of an any-source receive runs inside ucp_tag_recv_nbx().
     * OpenUCX runs it there when the message has already arrived. Weft must not. */
    if (on_reference())
        return;
#endif
    struct send sends[12];
    for (int tag = 0; tag < (int)COUNT(sends); tag++)
        sends[tag] = start_send(tag % 3 == 0 ? LARGE : SMALL, tag);
    for (int tag = 0; tag < (int)COUNT(sends); tag++)
        receive_by(tag & 1 ? MPI_ANY_SOURCE : left, tag & 2 ? MPI_ANY_TAG : tag,
                   tag % 3 == 0 ? LARGE : SMALL, tag);
    for (size_t i = 0; i < COUNT(sends); i++)
        finish_send(&sends[i]);
}

/* More than any ring or socket holds, received from the newest to the oldest. */
static void flood_received_backwards(void)
{
    enum { messages = 2000, size = 1000 };
    static struct send sends[messages];
    for (int tag = 0; tag < messages; tag++)
        sends[tag] = start_send(size, tag);
    for (int tag = messages - 1; tag >= 0; tag--)
        receive(size, tag);
    for (int tag = 0; tag < messages; tag++)
        finish_send(&sends[tag]);
}

static void matched_probe(void)
{
    for (size_t i = 0; i < COUNT(both_sizes); i++) {
        const int size = both_sizes[i];
        struct send send = start_send(size, 4);
        MPI_Message message;
        MPI_Status status;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
        VERIFY(received_bytes(&status) == size);

        int still_there = 1;
        MPI_Iprobe(left, 4, MPI_COMM_WORLD, &still_there, MPI_STATUS_IGNORE);
        VERIFY(!still_there);

        unsigned char* in = allocate(size + 1);
        MPI_Mrecv(in, size + 1, MPI_BYTE, &message, &status);
        verify_message(in, &status, size, 4);
        finish_send(&send);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void cancelled_receives(void)
{
    const int sources[] = {left, MPI_ANY_SOURCE};
    char in[SMALL];
    for (size_t i = 0; i < COUNT(sources); i++) {
        MPI_Request request;
        MPI_Status status;
        int cancelled = 0;
        MPI_Irecv(in, SMALL, MPI_BYTE, sources[i], 5, MPI_COMM_WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        VERIFY(cancelled);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    exchange_unexpected(SMALL);
    struct send send = start_send(SMALL, 5);
    receive(SMALL, 5);
    finish_send(&send);
}

static void truncated_receives(void)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (size_t i = 0; i < COUNT(both_sizes); i++) {
        const int room = both_sizes[i] / 2;
        struct send send = start_send(both_sizes[i], 6);
        unsigned char* in = allocate(room + 1);
        int class = MPI_SUCCESS;
        MPI_Error_class(MPI_Recv(in, room, MPI_BYTE, left, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
                        &class);
        VERIFY(class == MPI_ERR_TRUNCATE && in[room] == 0);
        finish_send(&send);
        free(in);
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

static void synchronous_sends(void)
{
    const int sizes[] = {0, SMALL, 20000, LARGE};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct send send = {filled(sizes[i], rank + 7), MPI_REQUEST_NULL};
        MPI_Issend(send.buffer, sizes[i], MPI_BYTE, right, 7, MPI_COMM_WORLD, &send.request);
        MPI_Probe(left, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);

        int done_before_receive = 1;
        MPI_Test(&send.request, &done_before_receive, MPI_STATUS_IGNORE);
        VERIFY(!done_before_receive);
        MPI_Barrier(MPI_COMM_WORLD);
        receive(sizes[i], 7);
        finish_send(&send);
    }
}

static void buffered_sends(void)
{
    int room = SMALL + LARGE + 2 * MPI_BSEND_OVERHEAD;
    void* attached = allocate(room);
    MPI_Buffer_attach(attached, room);
    for (size_t i = 0; i < COUNT(both_sizes); i++) {
        void* out = filled(both_sizes[i], rank + 8);
        MPI_Bsend(out, both_sizes[i], MPI_BYTE, right, 8, MPI_COMM_WORLD);
        free(out);
    }
    for (size_t i = 0; i < COUNT(both_sizes); i++)
        receive(both_sizes[i], 8);
    MPI_Buffer_detach(&attached, &room);
    free(attached);
}

static void persistent_requests(void)
{
    for (size_t i = 0; i < COUNT(both_sizes); i++) {
        const int size = both_sizes[i];
        void* out = allocate(size);
        void* in = allocate(size);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Recv_init(in, size, MPI_BYTE, left, 9, MPI_COMM_WORLD, &requests[0]);
        MPI_Send_init(out, size, MPI_BYTE, right, 9, MPI_COMM_WORLD, &requests[1]);
        for (int round = 0; round < 4; round++) {
            fill(out, size, rank + round);
            MPI_Startall(2, requests);
            MPI_Waitall(2, requests, statuses);
            VERIFY(is_filled(in, size, left + round));
        }
        MPI_Request_free(&requests[0]);
        MPI_Request_free(&requests[1]);
        free(out);
        free(in);
    }
}

static void freed_sends_still_arrive(void)
{
    for (size_t i = 0; i < COUNT(both_sizes); i++) {
        struct send send = start_send(both_sizes[i], 10);
        MPI_Request_free(&send.request);
        receive(both_sizes[i], 10);
        MPI_Barrier(MPI_COMM_WORLD);
        free(send.buffer);
    }
}

void test_point_to_point(void)
{
    RUN(expected_messages, "eager rndv");
    RUN(unexpected_messages, "eager rndv");
    RUN(messages_to_self, "");
    RUN(wildcards_keep_order, "eager rndv");
    RUN(flood_received_backwards, "eager");
    RUN(matched_probe, "eager rndv");
    RUN(cancelled_receives, "eager");
    RUN(truncated_receives, "eager"); /* A truncated rendezvous moves no payload. */
    RUN(synchronous_sends, "rndv");
    RUN(buffered_sends, "eager rndv");
    RUN(persistent_requests, "eager rndv");
    RUN(freed_sends_still_arrive, "eager rndv");
}
