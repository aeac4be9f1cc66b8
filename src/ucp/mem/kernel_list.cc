#include "ucp/mem/kernel_list.h"

#include "ucp/api/device/ucp_device_types.h"
#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"

namespace weft::ucp {
namespace {

constinit ProcessMutex kernel_lists_mutex;
constinit List<KernelList> kernel_lists;

// The structures of ucp_device_types.h, with their one lane.

struct TableHeader {
    std::uint16_t version = UCP_DEVICE_MEM_LIST_VERSION_V1;
    std::uint16_t lanes = 1;
    std::uint32_t length;
};

struct LocalElement {
    std::uint64_t address;
    std::uint64_t unused = 0;
};

struct RemoteElement {
    std::uint64_t address;
    std::uint64_t route; ///< The address of one of TableRoutes' members.
    std::uint64_t mapped_offset;
};

/// It follows the elements. Kernels follow every element's route, so a gap needs one too.
struct TableRoutes {
    uct_device_ep_t mapped{UCT_DEVICE_TL_CUDA_IPC};
    uct_device_ep_t none{UCT_DEVICE_TL_LAST};
};

std::size_t offset_of_routes(KernelList::Kind kind, std::size_t length)
{
    return sizeof(TableHeader) + length * (kind == KernelList::Kind::local ? sizeof(LocalElement)
                                                                           : sizeof(RemoteElement));
}

void append_to_table(ByteVector& table, Bytes bytes)
{
    table.insert(table.end(), bytes.begin(), bytes.end());
}

[[noreturn]] void throw_not_imported()
{
    throw Error(UCS_ERR_UNREACHABLE,
                "the peer's memory cannot be imported, as when the two GPUs have no peer access",
                "UCX_LOG_LEVEL=diag shows the driver's reason");
}

} // namespace

KernelList::KernelList(std::shared_ptr<Context> context, Kind kind, std::uint32_t length)
    : context_(std::move(context)), kind_(kind), length_(length),
      table_(context_->gpus.allocate_private(UCS_MEMORY_TYPE_CUDA,
                                             offset_of_routes(kind, length) + sizeof(TableRoutes)))
{
    append_to_table(contents_, bytes_of(TableHeader{.length = length}));
}

/// Freeing the table would wait for every kernel, of which one may be waiting for this thread.
KernelList::~KernelList()
{
    const Location location = table_->location();
    context_->gpus.releaser.release(*location.vendor->loaded(), location.allocation.context,
                                    std::move(table_));
}

void KernelList::add_local(const void* address, std::size_t length)
{
    const Location location = uct::gpu::locate(address, length);
    if (location.vendor != table_->location().vendor) {
        throw Error(UCS_ERR_UNSUPPORTED,
                    format("%p is %s memory", address, weft::name_of(location.allocation.type)),
                    "kernels put only from CUDA device or managed memory");
    }
    require_access(address_of(address), length);
    append_to_table(contents_, bytes_of(LocalElement{address_of(address)}));
}

void KernelList::require_access(std::uint64_t address, std::size_t length) const
{
    uct::gpu::check(table_->location().vendor->loaded()->check_access(
        table().context, uct::Accessor::kernels, {pointer_to(address), length}));
}

void KernelList::add_remote(const RemoteKey& remote, std::uint64_t address)
{
    if (remote.memory_type() != UCS_MEMORY_TYPE_CUDA) {
        throw Error(UCS_ERR_UNREACHABLE,
                    format("the peer's memory is %s memory", weft::name_of(remote.memory_type())),
                    "kernels put only to CUDA device memory");
    }
    if (remote.key.allocation.fd_server == 0) {
        throw Error(
            UCS_ERR_UNREACHABLE, "the peer cannot share that memory",
            "have it allocate with ucp_mem_map or cudaMalloc, and allow cuda_ipc in UCX_TLS");
    }
    add_route(address, map(remote) + (address - remote.key.address), false);
}

/// Returns where the key's region begins in this process.
std::uint64_t KernelList::map(const RemoteKey& remote)
{
    const uct::Key& key = remote.key;
    uct::gpu::ImportCache& cache = context_->gpus.imports;
    const auto import = cache.get(key.allocation, UCS_MEMORY_TYPE_CUDA, table().context);
    if (!import || !imports_.try_emplace(import.get(), uct::gpu::PeerAccess{import, {}, false})
                        .first->second) {
        throw_not_imported();
    }
    if (const auto* generation = import->generation(key.name.index);
        generation == nullptr || *generation != key.name.generation) {
        throw Error(UCS_ERR_INVALID_ADDR, "the peer has unmapped that memory");
    }
    const std::uint64_t offset = key.address - key.allocation.base;
    require(offset <= key.allocation.length && key.length <= key.allocation.length - offset,
            "its key's region is not within the allocation that the key names");
    const std::uint64_t base = cache.open_whole(*import);
    if (base == 0) {
        throw_not_imported();
    }
    if (import->is_own()) {
        require_access(key.address, key.length);
    }
    return base + offset;
}

void KernelList::add_gap()
{
    if (kind_ == Kind::local) {
        append_to_table(contents_, bytes_of(LocalElement{0}));
    } else {
        add_route(0, 0, true);
    }
}

void KernelList::add_route(std::uint64_t address, std::uint64_t mapped, bool is_gap)
{
    const std::uint64_t route =
        table().base + offset_of_routes(kind_, length_) +
        (is_gap ? offsetof(TableRoutes, none) : offsetof(TableRoutes, mapped));
    append_to_table(contents_, bytes_of(RemoteElement{address, route, mapped - address}));
}

void* KernelList::publish(std::unique_ptr<KernelList> list, Devices& devices)
{
    append_to_table(list->contents_, bytes_of(TableRoutes{}));
    void* handle = pointer_to(list->table().base);
    devices.write_now(list->table_->location(), handle, std::exchange(list->contents_, {}));
    const std::lock_guard held(kernel_lists_mutex);
    kernel_lists.push_back(*list.release());
    return handle;
}

KernelList& KernelList::find(const void* handle)
{
    for (KernelList& list : kernel_lists) {
        if (list.table().base == address_of(handle)) {
            return list;
        }
    }
    throw Error(UCS_ERR_INVALID_PARAM,
                format("%p is not a device memory list, or has been released", handle));
}

std::uint32_t KernelList::length_of(const void* handle)
{
    const std::lock_guard held(kernel_lists_mutex);
    return find(handle).length_;
}

void KernelList::release(const void* handle)
{
    std::unique_lock held(kernel_lists_mutex);
    KernelList& list = find(handle);
    list.unlink();
    held.unlock();
    if (!list.context_->birthplace.is_inherited()) {
        delete &list;
    }
}

} // namespace weft::ucp
