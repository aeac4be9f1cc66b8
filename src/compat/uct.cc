// libuct: Weft's transports are private to libucp. Clients that look for some find none, and so
// never reach the rest of the UCT interface.
#include <ucs/type/status.h>

extern "C" {

ucs_status_t uct_query_components(void*** components, unsigned* count)
{
    *components = nullptr;
    *count = 0;
    return UCS_OK;
}

void uct_release_component_list(void** /*components*/) {}

} // extern "C"
