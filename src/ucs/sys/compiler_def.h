/* Macros that the public headers, and programs that include them, build on. */
#ifndef WEFT_UCS_SYS_COMPILER_DEF_H
#define WEFT_UCS_SYS_COMPILER_DEF_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <stddef.h>

/** Declarations between these two have C linkage. */
#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif

/** The value whose only set bit is number @p index, from 0 to 63. */
#define UCS_BIT(index) (1UL << (index))

/** The value whose @p width lowest bits are set. A width of 64 or more sets them all. */
#define UCS_MASK(width) ((width) < 64 ? UCS_BIT((width) % 64) - 1 : ~0UL)

/** The address @p offset bytes after @p pointer. */
#define UCS_PTR_BYTE_OFFSET(pointer, offset) ((void*)((char*)(pointer) + (ptrdiff_t)(offset)))

/** How many bytes @p end lies after @p start. */
#define UCS_PTR_BYTE_DIFF(start, end) ((const char*)(end) - (const char*)(start))

/* NOLINTEND(modernize-*) */
#endif
