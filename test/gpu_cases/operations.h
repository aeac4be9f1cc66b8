/* Five operations, each of which moves rank 1's pattern into rank 0's GPU buffer. */
#pragma once

#include "gpu.h"
#include "pair.h"

#define BLOCK (4 * KIB)
#define BLOCKS 256
#define SPAN (2 * BLOCK * BLOCKS) /* The scattered blocks lie in this much, with gaps. */

/* The seeds of the patterns. */
enum { SOURCE = 1, REUSED = 5, BLANK = 9 };

enum operation { GET_ONE, GET_MANY, RECEIVE_1M, RECEIVE_ONE, RECEIVE_MANY };
extern const char* const operation_names[];

extern char* buffer;         /* On the GPU. */
extern char* host_source;    /* SPAN bytes of SOURCE. */
extern struct window window; /* What the gets read. */

/* Fills `buffer` with SOURCE in rank 1, and with BLANK in rank 0. */
void allocate_buffers(enum gpu_memory kind, size_t length);
/* Starts the pair with 64 MiB of plain memory in each rank, and exposes that. */
void start_with_window(void);

/* Blanks what the operations write. */
void clear_target(void);
/* Returns how many of the BLOCKS requests this rank has posted. */
int post_operation(enum operation operation, void** requests);
/* Returns the first failure. */
ucs_status_t wait_for_all(void** requests, int count);
ucs_status_t run_operation(enum operation operation);
/* Complains of a failure, and of wrong bytes in the blocks or between them. */
void judge(enum operation operation, ucs_status_t status);
/* Runs and judges it twice, in both ranks. */
void warm_up(enum operation operation);
