/* A set of CPU numbers that, unlike cpu_set_t, needs no _GNU_SOURCE. */
#ifndef WEFT_UCS_TYPE_CPU_SET_H
#define WEFT_UCS_TYPE_CPU_SET_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <stddef.h>
#include <string.h>

/** A set holds the numbers below this one. The functions here ignore any other. */
#define UCS_CPU_SETSIZE 1024

/** One word of a set, and how many CPUs it covers. */
typedef unsigned long ucs_cpu_mask_t;
#define UCS_NCPUBITS (sizeof(ucs_cpu_mask_t) * 8)

typedef struct {
    ucs_cpu_mask_t ucs_bits[UCS_CPU_SETSIZE / UCS_NCPUBITS];
} ucs_cpu_set_t;

/** Whether @p cpu is in @p set. */
static inline int ucs_cpu_is_set(size_t cpu, const ucs_cpu_set_t* set)
{
    return cpu < UCS_CPU_SETSIZE && (set->ucs_bits[cpu / UCS_NCPUBITS] >> cpu % UCS_NCPUBITS) & 1U;
}

/** Makes ucs_cpu_is_set() give @p member, 0 or 1. Programs use the macros below. */
static inline void weft_cpu_set_assign(size_t cpu, ucs_cpu_set_t* set, int member)
{
    if (cpu < UCS_CPU_SETSIZE && ucs_cpu_is_set(cpu, set) != member)
        set->ucs_bits[cpu / UCS_NCPUBITS] ^= 1UL << cpu % UCS_NCPUBITS;
}

/** Empty the set that @p set points to, add @p cpu to it, and remove @p cpu from it. */
#define UCS_CPU_ZERO(set) ((void)memset((set)->ucs_bits, 0, sizeof(ucs_cpu_set_t)))
#define UCS_CPU_SET(cpu, set) weft_cpu_set_assign((size_t)(cpu), (set), 1)
#define UCS_CPU_CLR(cpu, set) weft_cpu_set_assign((size_t)(cpu), (set), 0)

/* NOLINTEND(modernize-*) */
#endif
