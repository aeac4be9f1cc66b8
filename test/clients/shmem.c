/* The OpenSHMEM test program. Usage: shmem-suite shm|tcp|reference */
#include "verify.h"

#include <shmem.h>

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { largest = 2 << 20, rounds = 20 };

struct contents {
    long flag, guarded;
    uint32_t narrow[4];
    uint64_t wide[4];
    int strided[30];
    unsigned char bytes[largest];
};

static int me, pes, left, right;

/* Always on the heap: Open MPI picks a lock's owner by its address, which in the data segment
 * differs between ranks. */
static long* lock;

static void put_and_get(struct contents* shared)
{
    for (size_t size = 1; size <= largest; size = size * 5 + 3) {
        void* out = filled(size, me + (int)size);
        void* in = allocate(size);
        shmem_putmem(shared->bytes, out, size, right);
        shmem_barrier_all();
        VERIFY(is_filled(shared->bytes, size, left + (int)size));
        shmem_getmem(in, shared->bytes, size, right);
        VERIFY(is_filled(in, size, me + (int)size));
        shmem_barrier_all();
        free(out);
        free(in);
    }
    verify_traffic("put get");
}

/* The fence makes the flag arrive after the data. */
static void put_then_signal(struct contents* shared)
{
    void* out = filled(largest, me);
    void* in = allocate(largest);
    shmem_putmem_nbi(shared->bytes, out, largest, right);
    shmem_fence();
    shmem_long_p(&shared->flag, 1, right);
    shmem_long_wait_until(&shared->flag, SHMEM_CMP_EQ, 1);
    VERIFY(is_filled(shared->bytes, largest, left));
    shmem_barrier_all();

    shmem_getmem_nbi(in, shared->bytes, largest, right);
    shmem_quiet();
    VERIFY(is_filled(in, largest, me));
    free(out);
    free(in);
}

static void put_strided_in_own_context(struct contents* shared)
{
    int out[COUNT(shared->strided) / 3];
    for (size_t i = 0; i < COUNT(out); i++)
        out[i] = me * 100 + (int)i + 1;
    shmem_ctx_t context;
    VERIFY(shmem_ctx_create(0, &context) == 0);
    shmem_ctx_int_iput(context, shared->strided, out, 3, 1, COUNT(out), right);
    shmem_ctx_quiet(context);
    shmem_barrier_all();
    shmem_ctx_destroy(context);
    for (int i = 0; i < (int)COUNT(shared->strided); i++)
        VERIFY(shared->strided[i] == (i % 3 == 0 ? left * 100 + i / 3 + 1 : 0));
}

/* C's way to write one test for two widths. All PEs update words 0 and 1 of PE 0 at once, and
 * each has word 2 of its right neighbour to itself. */
#define DEFINE_ATOMICS(function, type, top)                                                        \
    static void function(type words[])                                                             \
    {                                                                                              \
        for (int round = 0; round < rounds; round++)                                               \
            shmem_atomic_add(&words[0], (type)3, 0);                                               \
        shmem_atomic_or(&words[1], (type)((top) >> me), 0);                                        \
        VERIFY(shmem_atomic_swap(&words[2], (type)((top) | 0xf), right) == 0);                     \
        VERIFY(shmem_atomic_fetch_and(&words[2], (type)((top) | 0x6), right) == ((top) | 0xf));    \
        VERIFY(shmem_atomic_fetch_xor(&words[2], (type)((top) | 0x3), right) == ((top) | 0x6));    \
        VERIFY(shmem_atomic_compare_swap(&words[2], (type)4, (type)1, right) == 5);                \
        VERIFY(shmem_atomic_compare_swap(&words[2], (type)5, (type)7, right) == 5);                \
        VERIFY(shmem_atomic_fetch_add(&words[2], (type)2, right) == 7);                            \
        shmem_barrier_all();                                                                       \
        VERIFY(shmem_atomic_fetch(&words[0], 0) == (type)3 * rounds * pes);                        \
        VERIFY(shmem_atomic_fetch(&words[1], 0) == (type) ~(((top) >> (pes - 1)) - 1));            \
        VERIFY(words[2] == 9 && words[3] == 0);                                                    \
        verify_traffic("atomic");                                                                  \
    }

DEFINE_ATOMICS(narrow_atomics, uint32_t, UINT32_C(1) << 31)
DEFINE_ATOMICS(wide_atomics, uint64_t, UINT64_C(1) << 63)

static void count_under_lock(struct contents* shared)
{
    for (int round = 0; round < rounds; round++) {
        shmem_set_lock(lock);
        shmem_long_p(&shared->guarded, shmem_long_g(&shared->guarded, 0) + 1, 0);
        shmem_quiet();
        shmem_clear_lock(lock);
    }
    shmem_barrier_all();
    VERIFY(shmem_long_g(&shared->guarded, 0) == (long)rounds * pes);
}

/* A direct pointer is optional, but one that is given must lead to the peer's memory. */
static void load_through_pointer(struct contents* shared)
{
    const unsigned char* bytes = shmem_ptr(shared->bytes, right);
    VERIFY(bytes == NULL || is_filled(bytes, largest, me));
}

static void reduce(void)
{
    static long sync[SHMEM_REDUCE_SYNC_SIZE];
    static int work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1];
    static int mine;
    static int total;
    for (size_t i = 0; i < COUNT(sync); i++)
        sync[i] = SHMEM_SYNC_VALUE;
    mine = me + 1;
    shmem_barrier_all();
    shmem_int_sum_to_all(&total, &mine, 1, 0, 0, pes, work, sync);
    VERIFY(total == pes * (pes + 1) / 2);
}

static void exercise(const char* name, struct contents* shared)
{
    VERIFY(shared != NULL);
    if (me == 0)
        fprintf(stderr, "running on %s\n", name);
    shmem_barrier_all(); /* Open MPI's shmem_calloc() clears the memory after its own barrier. */
    put_and_get(shared);
    put_then_signal(shared);
    load_through_pointer(shared);
    put_strided_in_own_context(shared);
    narrow_atomics(shared->narrow);
    wide_atomics(shared->wide);
    count_under_lock(shared);
}

int main(int argc, char** argv)
{
    static struct contents in_data_segment;
    if (argc != 2)
        fail("usage: %s shm|tcp|reference", argv[0]);
    expect_transport(argv[1]);
    shmem_init();
    verify_weft_is_loaded();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    left = (me + pes - 1) % pes;
    right = (me + 1) % pes;

    lock = shmem_calloc(1, sizeof(*lock));
    struct contents* on_heap = shmem_calloc(1, sizeof(*on_heap));
    exercise("the symmetric heap", on_heap);
    exercise("the data segment", &in_data_segment);
    reduce();
    shmem_free(on_heap);
    shmem_free(lock);

    shmem_finalize();
    if (me == 0)
        printf("all cases passed on %d ranks\n", pes);
    return 0;
}
