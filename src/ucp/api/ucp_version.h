/* The version of the UCP interface. weft_version() gives that of Weft itself. */
#ifndef WEFT_UCP_API_UCP_VERSION_H
#define WEFT_UCP_API_UCP_VERSION_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

#define UCP_API_MAJOR 1
#define UCP_API_MINOR 22

/** Makes a version into one number, for tests like `#if UCP_API_VERSION >= UCP_VERSION(1, 10)`. */
#define UCP_VERSION(major, minor)                                                                  \
    ((major) << UCP_VERSION_MAJOR_SHIFT | (minor) << UCP_VERSION_MINOR_SHIFT)
#define UCP_VERSION_MAJOR_SHIFT 24
#define UCP_VERSION_MINOR_SHIFT 16

/** The version that these headers declare. */
#define UCP_API_VERSION UCP_VERSION(UCP_API_MAJOR, UCP_API_MINOR)

/** The version that the loaded library implements. Needs no context. */
void ucp_get_version(unsigned* major_version, unsigned* minor_version, unsigned* release_number);

/** The same three numbers with dots between them, in static storage. */
const char* ucp_get_version_string(void);

END_C_DECLS

#endif
