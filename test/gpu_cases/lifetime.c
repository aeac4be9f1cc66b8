/* Memory that its owner has taken back: no peer writes to it, and no peer holds it once freed. */
#include "cases.h"
#include "operations.h"

#define WRITTEN (16 * MIB)
#define FREED (4096 * MIB)
#define TAG 6

static bool ends_within(void* request, double seconds)
{
    for (const double begun = now();
         status_of(request) == UCS_INPROGRESS && now() - begun < seconds;) {
        progress();
    }
    return status_of(request) != UCS_INPROGRESS;
}

/* Rank 1 puts or sends, and its copy is held up behind a kernel. */
static void write_late(const char* sent)
{
    gpu_load_start(1, 700);
    barrier();
    ends_within(sent != NULL ? post_send(sent, WRITTEN, TAG) : post_put(buffer, WRITTEN, &window),
                0.9);
    gpu_synchronise();
    progress_for(0.05);
    barrier();
}

static void reuse_and_watch(const char* after)
{
    const bool had_landed = gpu_holds(buffer, 0, WRITTEN, SOURCE);
    gpu_fill(buffer, 0, WRITTEN, REUSED);
    barrier();
    if (gpu_holds(buffer, 0, WRITTEN, REUSED)) {
        note("after %s: intact%s; ", after, had_landed ? ", but the copy was over before" : "");
    } else {
        note("after %s: OVERWRITTEN; ", after);
        complain("a peer's write landed after %s", after);
    }
}

static void unmap_under_a_put(void)
{
    barrier();
    progress_for(0.15);
    MUST(ucp_mem_unmap(pair.context, window.memh));
    reuse_and_watch("ucp_mem_unmap");
}

static void close_under_a_receive(void)
{
    barrier();
    void* request = post_receive(buffer, WRITTEN, TAG);
    progress_for(0.15);
    ends_within(post_forced_close(), 1);
    if (ends_within(request, 1)) {
        note("the receive ended with '%s'; ", ucs_status_string(status_of(request)));
        reuse_and_watch("a forced close");
    } else {
        note("the receive never ended after the forced close");
        barrier();
    }
}

/* Rank 0 takes its memory back, by an unmap and then by a forced close, and uses it again. */
void late_writes(void)
{
    pair.handles_errors = true;
    start_with_window();
    /* Only the receiver's memory can be shared, so the sender copies. */
    char* pooled = gpu_allocate(POOL, WRITTEN);
    gpu_fill(pooled, 0, WRITTEN, SOURCE);
    if (pair.rank == 1) {
        FINISH(post_put(buffer, WRITTEN, &window));
        FINISH(post_flush());
    }
    FINISH(post_message(1, pair.rank == 1 ? pooled : buffer, WRITTEN, TAG));
    barrier();

    for (int closes = 0; closes < 2; closes++) {
        if (pair.rank == 0) {
            gpu_fill(buffer, 0, WRITTEN, BLANK);
        }
        barrier();
        if (pair.rank == 1) {
            write_late(closes ? pooled : NULL);
        } else if (closes) {
            close_under_a_receive();
        } else {
            unmap_under_a_put();
        }
    }
    end_pair();
}

static void free_and_watch(const char* after)
{
    const size_t before = gpu_free_bytes();
    const double begun = now();
    gpu_free(buffer);
    bool is_back = false;
    while (!(is_back = gpu_free_bytes() > before + FREED * 3 / 4) && now() - begun < 1.8) {
        progress_for(0.005);
    }
    note("4 GiB freed after %s: %s %.0f ms; ", after, is_back ? "back in" : "STILL HELD after",
         (now() - begun) * 1e3);
    if (!is_back) {
        complain("freed memory is held by the peer");
    }
}

/* Rank 1 frees memory that rank 0 has read, and it must soon be the GPU's again. */
void free_returns(void)
{
    start_pair();
    allocate_buffers(PLAIN, 64 * MIB);
    warm_up(RECEIVE_1M);
    char* const kept = buffer;
    for (int by_get = 0; by_get < 2; by_get++) {
        if (pair.rank == 1) {
            buffer = gpu_allocate(PLAIN, FREED);
            gpu_fill(buffer, 0, SPAN, SOURCE);
        }
        if (by_get) {
            window = expose(buffer, pair.rank == 1 ? FREED : 64 * MIB);
            warm_up(GET_MANY);
            hide(&window);
        } else {
            warm_up(RECEIVE_1M);
        }
        barrier();
        if (pair.rank == 1) {
            free_and_watch(by_get ? "gets, ucp_rkey_destroy and unmap" : "a send");
        }
        buffer = kept;
        barrier();
    }
    end_pair();
}
