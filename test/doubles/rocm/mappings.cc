// Virtual memory management, in which each mapping is an allocation of its own.
#include "doubles/rocm/runtime.h"

using namespace weft::rocm_double;

namespace {

using Memory = std::shared_ptr<Physical>;

Memory& behind(hipMemGenericAllocationHandle_t handle)
{
    return *reinterpret_cast<Memory*>(handle);
}

} // namespace

hipError_t hipMemAddressReserve(void** ptr, size_t size, size_t /*alignment*/, void* addr,
                                unsigned long long /*flags*/)
{
    return call([&] {
        require(release.has_mappings, hipErrorNotSupported);
        *ptr = pointer_to(space().reserve(size, granularity, address_of(addr)));
    });
}

hipError_t hipMemAddressFree(void* devPtr, size_t /*size*/)
{
    return call([&] { space().unreserve(address_of(devPtr)); });
}

hipError_t hipMemCreate(hipMemGenericAllocationHandle_t* handle, size_t size,
                        const hipMemAllocationProp* prop, unsigned long long /*flags*/)
{
    return call([&] {
        check_device(prop->location.id);
        store(handle, new Memory(unshared_memory(prop->location.id, size)));
    });
}

hipError_t hipMemRelease(hipMemGenericAllocationHandle_t handle)
{
    return call([&] { delete &behind(handle); });
}

hipError_t hipMemMap(void* ptr, size_t size, size_t offset, hipMemGenericAllocationHandle_t handle,
                     unsigned long long /*flags*/)
{
    return call([&] {
        require(offset == 0 && space().is_vacant(address_of(ptr), size));
        space().add({Kind::mapped, address_of(ptr), size, nullptr, behind(handle)});
    });
}

hipError_t hipMemUnmap(void* ptr, size_t /*size*/)
{
    return call([&] { space().remove(range_at(address_of(ptr), Kind::mapped).base); });
}

hipError_t hipMemSetAccess(void* ptr, size_t /*size*/, const hipMemAccessDesc* desc, size_t count)
{
    return call([&] {
        Range& range = range_at(address_of(ptr), Kind::mapped);
        for (const hipMemAccessDesc& access : std::span(desc, count)) {
            require(can_access_peer(access.location.id, range.physical->gpu));
            range.devices |= 1U << access.location.id;
        }
    });
}

// Before it has mappings, this succeeds for any address and writes nothing.
hipError_t hipMemGetAccess(unsigned long long* flags, const hipMemLocation* location, void* ptr)
{
    return call([&] {
        if (!release.has_mappings)
            return;
        const Range& range = range_around(address_of(ptr));
        require(range.kind == Kind::mapped && location->type == hipMemLocationTypeDevice);
        check_device(location->id);
        *flags = (range.devices >> location->id & 1) != 0 ? hipMemAccessFlagsProtReadWrite
                                                          : hipMemAccessFlagsProtNone;
    });
}
