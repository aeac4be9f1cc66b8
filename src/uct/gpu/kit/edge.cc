#include "uct/gpu/kit/edge.h"

#include "ucs/base/text.h"

#include <dlfcn.h>

#include <cinttypes>
#include <cstdio>

namespace weft::uct::kit {
namespace {

DeviceServices library;

Result failure(Status status, const char* text)
{
    thread_local std::array<char, 512> reason;
    std::snprintf(reason.data(), reason.size(), "%s", text);
    return {status, reason.data()};
}

} // namespace

void log(ucs_log_level_t level, const char* text)
{
    if (library.log != nullptr) {
        library.log(level, text);
    }
}

unsigned long long count_libraries()
{
    return library.count_libraries();
}

Result current_failure() noexcept
{
    try {
        throw;
    } catch (const Error& error) {
        return failure(error.status(), error.what());
    } catch (const std::bad_alloc&) {
        return {UCS_ERR_NO_MEMORY, "a GPU module has run out of host memory"};
    } catch (const std::exception& error) {
        return failure(UCS_ERR_IO_ERROR, error.what());
    }
}

void accept(const DeviceServices& services)
{
    if (services.version != DeviceServices::current_version) {
        throw Error(UCS_ERR_UNSUPPORTED,
                    "a GPU module is from another release than libucp; install Weft again");
    }
    library = services;
}

Library Library::open(const char* name, const char* what, const char* remedy)
{
    void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
        throw Error(UCS_ERR_NO_DEVICE, format("cannot load %s: %s", what, dlerror()));
    }
    return {handle, name, remedy};
}

void* Library::find(const char* function) const
{
    return dlsym(handle, function);
}

void* Library::require(const char* function) const
{
    void* found = find(function);
    if (found == nullptr) {
        throw Error(UCS_ERR_UNSUPPORTED, format("%s lacks %s; %s", name, function, remedy));
    }
    return found;
}

void throw_overrun(const char* vendor, std::uint64_t address, std::size_t length,
                   std::size_t available)
{
    throw Error(UCS_ERR_INVALID_PARAM,
                format("the %s buffer of %zu bytes at 0x%" PRIx64
                       " runs past the end of its allocation, which comes after %zu bytes",
                       vendor, length, address, available));
}

void require_within(const char* vendor, const Allocation& allocation, std::uint64_t address,
                    std::size_t length)
{
    const std::uint64_t offset = address - allocation.base;
    if (length == 0 || offset >= allocation.length) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    format("the range of %s memory is empty or outside its allocation", vendor));
    }
    if (length > allocation.length - offset) {
        throw_overrun(vendor, address, length, allocation.length - offset);
    }
}

void require_unchanged(const char* vendor, const Allocation& allocation, const Allocation& now)
{
    if (now.type != allocation.type || now.id != allocation.id) {
        throw Error(UCS_ERR_INVALID_ADDR, format("the %s memory at 0x%" PRIx64 " has been freed",
                                                 vendor, allocation.base));
    }
}

void require_plausible(const char* vendor, std::size_t length)
{
    if (length == 0 || length > std::size_t{1} << 56) {
        throw Error(length == 0 ? UCS_ERR_INVALID_PARAM : UCS_ERR_NO_MEMORY,
                    format("cannot allocate %zu bytes of %s memory", length, vendor));
    }
}

} // namespace weft::uct::kit
