#include "uct/gpu/locator.h"

#include <sys/uio.h>
#include <unistd.h>

namespace weft::uct::gpu {
namespace {

/// process_vm_readv refuses addresses that fault, and a device's mapped registers and memory. A
/// GPU's memory is one or the other.
bool is_in_main_memory(const void* pointer)
{
    std::byte first{};
    const iovec to{&first, 1};
    const iovec from{const_cast<void*>(pointer), 1};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
}

/// If a loaded driver cannot be asked, only what the kernel can read counts as host memory.
Result ask_drivers(const void* pointer, std::size_t length, Location& location)
{
    Result unasked;
    for (const Vendor& vendor : vendors()) {
        const Result result = vendor.classify(address_of(pointer), length, location.allocation);
        if (result.status == UCS_ERR_NO_DEVICE) {
            unasked = result;
        } else if (result.status != UCS_OK || location.allocation.type != UCS_MEMORY_TYPE_HOST) {
            location.vendor = &vendor;
            return result;
        }
    }
    return unasked.status == UCS_OK || is_in_main_memory(pointer) ? Result{} : unasked;
}

} // namespace

Location locate(const void* pointer, std::size_t length)
{
    Location location;
    if (!has_all_drivers()) {
        notice_drivers();
    }
    check(ask_drivers(pointer, length, location));
    return location;
}

bool Locator::is_other_host(const void* pointer, std::size_t length) noexcept
{
    if (cache_.is_registered_host(pointer)) {
        return true;
    }
    if (!has_all_drivers() && clock_.has_ticked()) {
        notice_drivers();
    }
    answer_ = {};
    const bool is_known = ask_drivers(pointer, length, answer_).status == UCS_OK;
    just_asked_ = is_known && answer_.vendor != nullptr ? bytes_at(pointer, length) : Bytes();
    return is_known && answer_.vendor == nullptr;
}

Location Locator::locate(const void* pointer, std::size_t length)
{
    const Bytes asked = std::exchange(just_asked_, {});
    if (asked.data() == pointer && asked.size() == length && length != 0) {
        return answer_;
    }
    if (is_known_host(pointer, length)) {
        return {};
    }
    return std::exchange(just_asked_, {}).empty() ? gpu::locate(pointer, length) : answer_;
}

} // namespace weft::uct::gpu
