#include "ucs/base/status.h"

#include <cstdio>
#include <utility>

namespace weft {
namespace {

constexpr std::pair<ucs_status_t, const char*> named_statuses[] = {
    {UCS_OK, "Success"},
    {UCS_INPROGRESS, "Operation in progress"},
    {UCS_ERR_NO_MESSAGE, "No pending message"},
    {UCS_ERR_NO_RESOURCE, "No resources are available to initiate the operation"},
    {UCS_ERR_IO_ERROR, "Input/output error"},
    {UCS_ERR_NO_MEMORY, "Out of memory"},
    {UCS_ERR_INVALID_PARAM, "Invalid parameter"},
    {UCS_ERR_UNREACHABLE, "Destination is unreachable"},
    {UCS_ERR_INVALID_ADDR, "Address not valid"},
    {UCS_ERR_NOT_IMPLEMENTED, "Function not implemented"},
    {UCS_ERR_MESSAGE_TRUNCATED, "Message truncated"},
    {UCS_ERR_NO_PROGRESS, "No progress"},
    {UCS_ERR_BUFFER_TOO_SMALL, "Provided buffer is too small"},
    {UCS_ERR_NO_ELEM, "No such element"},
    {UCS_ERR_SOME_CONNECTS_FAILED, "Failed to connect some of the requested endpoints"},
    {UCS_ERR_NO_DEVICE, "No such device"},
    {UCS_ERR_BUSY, "Device is busy"},
    {UCS_ERR_CANCELED, "Request canceled"},
    {UCS_ERR_SHMEM_SEGMENT, "Shared memory error"},
    {UCS_ERR_ALREADY_EXISTS, "Element already exists"},
    {UCS_ERR_OUT_OF_RANGE, "Index out of range"},
    {UCS_ERR_TIMED_OUT, "Operation timed out"},
    {UCS_ERR_EXCEEDS_LIMIT, "User-defined limit was reached"},
    {UCS_ERR_UNSUPPORTED, "Unsupported operation"},
    {UCS_ERR_REJECTED, "Operation rejected by remote peer"},
    {UCS_ERR_NOT_CONNECTED, "Endpoint is not connected"},
    {UCS_ERR_CONNECTION_RESET, "Connection reset by remote peer"},
    {UCS_ERR_ENDPOINT_TIMEOUT, "Endpoint timeout"},
};

} // namespace

const char* status_text(ucs_status_t status) noexcept
{
    for (const auto& [named, text] : named_statuses) {
        if (named == status) {
            return text;
        }
    }
    thread_local char unnamed[24];
    (void)std::snprintf(unnamed, sizeof(unnamed), "Unknown error %d", static_cast<int>(status));
    return unnamed;
}

} // namespace weft
