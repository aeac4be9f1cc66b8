/* The MPI test program. Ranks form a ring, so every case runs on any number of them from two.
 * MPI's default error handlers end the job, which is why return codes go unchecked. */
#ifndef WEFT_TEST_MPI_SUITE_H
#define WEFT_TEST_MPI_SUITE_H

#include "../verify.h"

#include <mpi.h>

#include <stdlib.h>

extern int rank, ranks, left, right;

/** Sizes in bytes that any implementation sends eagerly, and by rendezvous. */
enum { SMALL = 40, LARGE = 2 << 20 };

/** Runs a case on all ranks, and checks that it used `protocols`, as verify_traffic() has them. */
#define RUN(function, protocols) run_case(#function, function, protocols)
void run_case(const char* name, void (*function)(void), const char* protocols);

/** Sends to the right and receives from the left. */
void shift(const void* out, int out_count, MPI_Datatype out_type, void* in, int in_count,
           MPI_Datatype in_type);

void test_point_to_point(void);
void test_datatypes(void);
void test_collectives(void);
void test_one_sided(void);
void test_threads(void);

#endif
