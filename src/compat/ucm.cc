// libucm: memory hooks. Weft patches no allocator and needs no news of unmapped memory, so it
// accepts a client's offer to send some, and drops it.
#include <ucs/type/status.h>

#include <cstddef>

extern "C" {

void ucm_set_external_event(int /*events*/) {}

/// Open MPI calls this on every unmap, from any thread and from inside the allocator.
void ucm_vm_munmap(void* /*address*/, size_t /*length*/) {}

/// On any other answer from these two, Open MPI warns that data may be corrupted.
ucs_status_t ucm_test_events(int /*events*/)
{
    return UCS_OK;
}

ucs_status_t ucm_test_external_events(int /*events*/)
{
    return UCS_OK;
}

} // extern "C"
