// Protection domains and registered memory.
#include "dmabuf.h"
#include "fabric.h"

#include <fstream>

namespace weft::verbs_double {
namespace {

bool is_accessible(std::uint64_t start, std::uint64_t end, bool writable)
{
    std::ifstream maps("/proc/self/maps");
    require(maps.is_open(), errno);
    std::uint64_t from = 0;
    std::uint64_t to = 0;
    char dash = 0;
    std::string rest;
    while (start < end && std::getline(maps >> std::hex >> from >> dash >> to, rest)) {
        if (from <= start && start < to && rest.starts_with(writable ? " rw" : " r")) {
            start = to;
        }
    }
    return start >= end;
}

std::size_t lock_pages(std::uint64_t start, std::size_t length, bool writable)
{
    const std::size_t page = page_size();
    const std::size_t bytes = (start % page + length + page - 1) / page * page;
    require_room(bytes);
    require(is_accessible(start, start + length, writable), EFAULT);
    return bytes;
}

void check_request(std::uint64_t iova, std::size_t length, unsigned access)
{
    require(length != 0 && iova + length > iova);
    require((access & IBV_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP);
    insist((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) == 0 ||
               (access & IBV_ACCESS_LOCAL_WRITE) != 0,
           "remote write or atomic access needs local write access");
}

/// The two keys differ. A local one is never used again, and a remote one at once: mlx5 keeps its
/// freed keys on a stack.
Region& create_region(Domain& domain, std::byte* bytes, std::size_t length, std::uint64_t iova,
                      unsigned access)
{
    auto& region = create<Region, ibv_mr>(*domain.adapter, {&domain});
    region.context = domain.context;
    region.pd = &domain;
    region.length = length;
    region.lkey = ++fabric().last_key;
    std::vector<std::uint32_t>& freed = fabric().freed_remote_keys;
    if (freed.empty()) {
        freed.push_back(++fabric().last_key);
    }
    region.rkey = freed.back();
    freed.pop_back();
    region.iova = iova;
    region.bytes = bytes;
    region.access = access;
    fabric().keys[region.lkey] = fabric().keys[region.rkey] = &region;
    ++region.adapter->counters.registrations;
    ++region.adapter->counters.live_mrs;
    return region;
}

} // namespace

void require_room(std::size_t bytes)
{
    for (const Device* device : fabric().devices) {
        bytes += device->counters.locked_bytes;
    }
    require(bytes <= fabric().locked_limit, ENOMEM);
}

Region::~Region()
{
    fabric().keys.erase(lkey);
    fabric().keys.erase(rkey);
    fabric().freed_remote_keys.push_back(rkey);
    --adapter->counters.live_mrs;
    adapter->counters.locked_bytes -= locked;
    if (!dmabuf.empty()) {
        munmap(dmabuf.data(), dmabuf.size());
    }
}

} // namespace weft::verbs_double

using namespace weft::verbs_double;

ibv_pd* ibv_alloc_pd(ibv_context* context)
{
    return produce([&] {
        auto& parent = known<Context>(context);
        auto& domain = create<Domain, ibv_pd>(*parent.adapter, {&parent});
        domain.context = context;
        return &domain;
    });
}

int ibv_dealloc_pd(ibv_pd* pd)
{
    return call([&] { destroy(pd); });
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, std::uint64_t iova, unsigned access)
{
    const auto enrol = [&] {
        auto& domain = known<Domain>(pd);
        check_request(iova, length, access);
        const std::size_t locked = lock_pages(reinterpret_cast<std::uintptr_t>(addr), length,
                                              (access & IBV_ACCESS_LOCAL_WRITE) != 0);
        Region& region = create_region(domain, static_cast<std::byte*>(addr), length, iova, access);
        region.addr = addr;
        region.locked = locked;
        region.adapter->counters.locked_bytes += locked;
        return &region;
    };
    return produce(enrol, "ibv_reg_mr");
}

#undef ibv_reg_mr
ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr), access);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, size_t length, std::uint64_t iova,
                          int fd, int access)
{
    return produce([&] {
        auto& domain = known<Domain>(pd);
        require(domain.adapter->dmabuf, EOPNOTSUPP);
        check_request(iova, length, access);
        const std::span<std::byte> pages = map_dmabuf(fd, offset, length, iova);
        require(!pages.empty(), errno);
        Region& region = create_region(domain, pages.last(length).data(), length, iova, access);
        region.dmabuf = pages;
        ++region.adapter->counters.dmabuf_registrations;
        return &region;
    });
}

int ibv_dereg_mr(ibv_mr* mr)
{
    return call([&] { destroy(mr); });
}
