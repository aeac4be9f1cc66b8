#include "uct/gpu/kit/edge.h"

#include "ucs/base/text.h"
#include "uct/gpu/kit/module.h"

#include <dlfcn.h>

#include <cinttypes>
#include <cstdio>

namespace weft::uct::kit {
namespace {

Result failure(Status status, const char* text, RejectReason parts = {})
{
    thread_local std::array<char, 512> reason;
    std::snprintf(reason.data(), reason.size(), "%s", text);
    const bool has_remedy = !parts.remedy.empty() && parts.cause.size() + 2 < reason.size();
    return {status, static_cast<std::uint16_t>(has_remedy ? parts.cause.size() : 0), reason.data()};
}

} // namespace

Result current_failure() noexcept
{
    try {
        throw;
    } catch (const Error& error) {
        return failure(error.status(), error.what(), error.reason());
    } catch (const std::bad_alloc&) {
        return {UCS_ERR_NO_MEMORY, 0, "a GPU module has run out of host memory"};
    } catch (const std::exception& error) {
        return failure(UCS_ERR_IO_ERROR, error.what());
    }
}

void warn_on_failure(const Result& result) noexcept
{
    if (result.status != UCS_OK) {
        log(UCS_LOG_LEVEL_WARN, result.reason);
    }
}

Library Library::open(const char* name, const char* what, const char* remedy)
{
    void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
        throw Error(UCS_ERR_NO_DEVICE, format("cannot load %s: %s", what, dlerror()));
    }
    return {handle, name, remedy};
}

void* Library::find(const char* function, bool is_required) const
{
    void* found = dlsym(handle, function);
    if (found == nullptr && is_required) {
        throw Error(UCS_ERR_UNSUPPORTED, format("%s lacks %s", name, function), remedy);
    }
    return found;
}

void throw_overrun(std::uint64_t address, std::size_t length, std::size_t available)
{
    throw Error(UCS_ERR_INVALID_PARAM,
                format("the %s buffer of %zu bytes at 0x%" PRIx64
                       " runs past the end of its allocation, which comes after %zu bytes",
                       backend.name, length, address, available));
}

void require_within(const Allocation& allocation, std::uint64_t address, std::size_t length)
{
    const std::uint64_t offset = address - allocation.base;
    if (length == 0 || offset >= allocation.length) {
        throw Error(
            UCS_ERR_INVALID_PARAM,
            format("the range of %s memory is empty or outside its allocation", backend.name));
    }
    if (length > allocation.length - offset) {
        throw_overrun(address, length, allocation.length - offset);
    }
}

void require_unchanged(const Allocation& allocation, const Allocation& now)
{
    if (now.type != allocation.type || now.id != allocation.id) {
        throw Error(UCS_ERR_INVALID_ADDR, format("the %s memory at 0x%" PRIx64 " has been freed",
                                                 backend.name, allocation.base));
    }
}

void refuse_import(const char* why)
{
    throw Error(UCS_ERR_INVALID_PARAM,
                format("cannot import a peer's %s memory: %s", backend.name, why));
}

void refuse_dmabuf(const std::string& why, const char* remedy)
{
    throw Error(UCS_ERR_UNSUPPORTED,
                format("cannot export %s memory as a DMA-BUF: %s", backend.name, why.c_str()),
                remedy);
}

} // namespace weft::uct::kit
