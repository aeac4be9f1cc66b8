/* One process offers a region of memory. The other reads it, writes it and counts in it. */
#include "common.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>

enum { text_length = 32, max_key_length = 1024 };

struct board {
    char question[text_length];
    char answer[text_length];
    uint64_t answers;
};

static const char question[text_length] = "What crosses the warp?";
static const char answer[text_length] = "The weft.";
static const ucp_request_param_t defaults = {0};

/* Memory that the library allocates is the fastest for peers on the same host. */
static struct board* allocate_board(const struct process* self, ucp_mem_h* memh)
{
    const ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .length = sizeof(struct board),
        .flags = UCP_MEM_MAP_ALLOCATE,
    };
    check(ucp_mem_map(self->context, &params, memh), "allocating memory");

    ucp_mem_attr_t region = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    check(ucp_mem_query(*memh, &region), "getting the memory's address");
    return memset(region.address, 0, sizeof(struct board));
}

/* A peer needs two things: the address, and a key. */
static void offer(const struct process* self, const struct board* board, ucp_mem_h memh)
{
    const uint64_t address = (uintptr_t)board;
    tell(self, &address, sizeof(address));

    void* key;
    size_t key_length;
    check(ucp_rkey_pack(self->context, memh, &key, &key_length), "packing a key");
    tell(self, key, key_length);
    ucp_rkey_buffer_release(key);
}

static void target(const struct process* self)
{
    ucp_ep_h ep = connect_to_peer(self);
    ucp_mem_h memh;
    struct board* board = allocate_board(self, &memh);
    memcpy(board->question, question, text_length);
    offer(self, board, memh);

    barrier(self); /* The target posts nothing. It only makes progress while it waits here. */

    require(board->answers == 1 && memcmp(board->answer, answer, text_length) == 0,
            "checking the answer");
    printf("\"%s\" \"%s\"\n", board->question, board->answer);
    check(ucp_mem_unmap(self->context, memh), "freeing memory");
    disconnect(self, ep);
}

/* Adds one to the word at a remote address, and returns its old value. */
static uint64_t increment(const struct process* self, ucp_ep_h ep, uint64_t word, ucp_rkey_h rkey)
{
    const uint64_t one = 1;
    uint64_t old_value = UINT64_MAX;
    const ucp_request_param_t fetch = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
        .datatype = ucp_dt_make_contig(sizeof(one)),
        .reply_buffer = &old_value,
    };
    complete(self, ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, word, rkey, &fetch),
             "counting");
    return old_value;
}

static void respond(const struct process* self, ucp_ep_h ep, uint64_t board, ucp_rkey_h rkey)
{
    const uint64_t question_at = board + offsetof(struct board, question);
    const uint64_t answer_at = board + offsetof(struct board, answer);
    const uint64_t answers_at = board + offsetof(struct board, answers);

    char text[text_length];
    complete(self, ucp_get_nbx(ep, text, text_length, question_at, rkey, &defaults), "reading");
    require(memcmp(text, question, text_length) == 0, "checking the question");

    /* A complete put has only given its buffer back. The flush shows that it has landed. */
    complete(self, ucp_put_nbx(ep, answer, text_length, answer_at, rkey, &defaults), "writing");
    complete(self, ucp_ep_flush_nbx(ep, &defaults), "flushing");

    require(increment(self, ep, answers_at, rkey) == 0, "checking the count");
}

static void initiator(const struct process* self)
{
    ucp_ep_h ep = connect_to_peer(self);
    uint64_t board;
    char key[max_key_length];
    hear(self, &board, sizeof(board));
    hear(self, key, sizeof(key));

    ucp_rkey_h rkey;
    check(ucp_ep_rkey_unpack(ep, key, &rkey), "unpacking the key");
    respond(self, ep, board, rkey);
    ucp_rkey_destroy(rkey);

    barrier(self);
    disconnect(self, ep);
}

int main(void)
{
    return run_pair(UCP_FEATURE_RMA | UCP_FEATURE_AMO64, target, initiator);
}
