#include "ucp/base/boundary.h"

#include "ucs/os/log.h"

#include <cstring>
#include <new>

namespace weft::ucp {

Status report_exception() noexcept
{
    try {
        throw;
    } catch (const Error& error) {
        log::error("%s", error.what());
        return error.status();
    } catch (const std::bad_alloc&) {
        log::error("out of memory");
        return UCS_ERR_NO_MEMORY;
    } catch (const std::exception& error) {
        log::error("%s", error.what());
        return UCS_ERR_IO_ERROR;
    }
}

void refuse(Status status, const char* text)
{
    throw Error(status, text);
}

void Name::set(const char* given, const void* owner)
{
    if (given != nullptr) {
        std::snprintf(text_, sizeof text_, "%s", given);
    } else {
        std::snprintf(text_, sizeof text_, "%p", owner);
    }
}

void Name::copy_to(char (&out)[UCP_ENTITY_NAME_MAX]) const
{
    std::memcpy(out, text_, sizeof text_);
}

} // namespace weft::ucp
