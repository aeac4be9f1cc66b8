// The host's calls of the device-side API.
#include "ucp/core/worker.h"
#include "ucp/mem/kernel_list.h"
#include "ucs/base/text.h"

using namespace weft;
using namespace weft::ucp;

namespace {

using ListElement = ucp_device_mem_list_elem_t;

/// A program that was built for a later release may have longer elements.
std::vector<ListElement> elements_of(const ucp_device_mem_list_params_t* params, const void* result)
{
    require(params != nullptr && result != nullptr,
            "a device memory list needs parameters and a result");
    const auto* first =
        value_or(*params, UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS, params->elements);
    const std::size_t count =
        value_or(*params, UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS, params->num_elements);
    const std::size_t stride =
        value_or(*params, UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE, params->element_size);
    require(first != nullptr && count != 0 && count <= UINT32_MAX,
            "a device memory list needs elements, and a number of them from 1 to 2^32 - 1");
    require(stride >= sizeof(ListElement),
            "a device memory list needs an element_size of sizeof(ucp_device_mem_list_elem_t)");
    std::vector<ListElement> elements(count);
    for (std::size_t i = 0; i < count; ++i) {
        elements[i] = load<ListElement>(pointer_to(address_of(first) + i * stride));
    }
    return elements;
}

ucp_worker_h worker_named_in(const ucp_device_mem_list_params_t& params)
{
    return value_or(params, UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER, params.worker);
}

ucp_ep_h endpoint_named_in(const ListElement& element)
{
    return value_or(element, UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP, element.ep);
}

void add_local_element(KernelList& list, const ListElement& element)
{
    ucp_mem_h memh = value_or(element, UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH, element.memh);
    const uct::Key* region = memh != nullptr ? &Memory::from(memh).region->key() : nullptr;
    const void* address =
        value_or(element, UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR, element.local_addr,
                 region != nullptr ? pointer_to(region->address) : nullptr);
    if (address == nullptr) {
        return list.add_gap();
    }
    const std::size_t length =
        value_or(element, UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH, element.length);
    require(region == nullptr || region->covers(address_of(address), length),
            "its buffer is not within its memory handle");
    list.add_local(address, std::max<std::size_t>(length, 1));
}

void require_cuda_ipc(const Session& session)
{
    if (session.status() != UCS_OK) {
        throw Error(session.status(), "its endpoint has failed");
    }
    if (const LaneInfo& lane = session.config().lane(); !lane.ipc_takes(UCS_MEMORY_TYPE_CUDA)) {
        throw Error(UCS_ERR_UNREACHABLE,
                    lane.local ? "CUDA IPC does not reach its peer: UCX_TLS leaves out cuda_ipc"
                               : "CUDA IPC does not reach its peer, which is on another host, "
                                 "where kernels cannot put even over NVLink",
                    "kernels have no other path, so use ucp_put_nbx for this peer");
    }
}

void add_remote_element(KernelList& list, const ListElement& element)
{
    ucp_ep_h ep = endpoint_named_in(element);
    ucp_rkey_h rkey = value_or(element, UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY, element.rkey);
    if (ep == nullptr && rkey == nullptr) {
        return list.add_gap();
    }
    require(ep != nullptr && rkey != nullptr, "it needs both an endpoint and a remote key");
    const std::uint64_t address = value_or(element, UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR,
                                           element.remote_addr, RemoteKey::from(rkey).key.address);
    const RemoteKey& remote = RemoteKey::checked(rkey, address, 1, uct::may_write);
    {
        const Worker::Lock held(Endpoint::from(ep).worker());
        require_cuda_ipc(Endpoint::from(ep).session);
    }
    list.add_remote(remote, address);
}

/// It is no error to be logged, since programs call again and again until it is over.
bool is_still_connecting(const ListElement& element)
{
    if (endpoint_named_in(element) == nullptr) {
        return false;
    }
    const Endpoint& endpoint = Endpoint::from(element.ep);
    const Worker::Lock held(endpoint.worker());
    endpoint.worker().wireup.await(endpoint);
    return endpoint.session.is_connecting();
}

void* make_list(ucp_worker_h handle, KernelList::Kind kind, std::span<const ListElement> elements)
{
    require(handle != nullptr, "a device memory list needs a worker");
    Worker& worker = Worker::from(handle);
    worker.context().birthplace.require_own();
    auto list = std::make_unique<KernelList>(worker.shared_context(), kind, elements.size());
    for (std::size_t i = 0; i < elements.size(); ++i) {
        try {
            (kind == KernelList::Kind::local ? add_local_element : add_remote_element)(*list,
                                                                                       elements[i]);
        } catch (const Error& error) {
            throw Error(error.status(), format("cannot put element %zu in a device memory list: %s",
                                               i, error.what()));
        }
    }
    const Worker::Lock held(worker);
    return KernelList::publish(std::move(list), worker.devices);
}

Location locate_counter(Worker& worker, const ucp_device_counter_params_t* params,
                        const void* counter)
{
    require(counter != nullptr && address_of(counter) % sizeof(std::uint64_t) == 0,
            "a device counter needs an address that is a multiple of 8");
    ucp_request_param_t hints{};
    hints.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH;
    hints.memory_type = UCS_MEMORY_TYPE_UNKNOWN;
    if (params != nullptr) {
        hints.memory_type = value_or(*params, UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE,
                                     params->mem_type, UCS_MEMORY_TYPE_UNKNOWN);
        hints.memh = value_or(*params, UCP_DEVICE_COUNTER_PARAMS_FIELD_MEMH, params->memh);
    }
    require(hints.memh == nullptr || is_in_memh(hints, address_of(counter), sizeof(std::uint64_t)),
            "a device counter is not within its memory handle");
    return worker.devices.is_known_host(counter, sizeof(std::uint64_t), hints)
               ? Location{}
               : worker.devices.locate(counter, sizeof(std::uint64_t), hints);
}

std::atomic_ref<std::uint64_t> host_counter(void* counter)
{
    return std::atomic_ref(*static_cast<std::uint64_t*>(counter));
}

} // namespace

ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t* params,
                                              ucp_device_local_mem_list_h* mem_list_h)
{
    return guarded([&] {
        const std::vector<ListElement> elements = elements_of(params, mem_list_h);
        *mem_list_h = static_cast<ucp_device_local_mem_list_h>(
            make_list(worker_named_in(*params), KernelList::Kind::local, elements));
    });
}

ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t* params,
                                               ucp_device_remote_mem_list_h* mem_list_h)
{
    return guarded([&] {
        const std::vector<ListElement> elements = elements_of(params, mem_list_h);
        if (std::ranges::any_of(elements, is_still_connecting)) {
            return UCS_ERR_NOT_CONNECTED;
        }
        ucp_worker_h worker = worker_named_in(*params);
        if (const auto first = std::ranges::find_if(elements, endpoint_named_in);
            worker == nullptr && first != elements.end()) {
            worker = &Endpoint::from(first->ep).worker();
        }
        *mem_list_h = static_cast<ucp_device_remote_mem_list_h>(
            make_list(worker, KernelList::Kind::remote, elements));
        return UCS_OK;
    });
}

uint32_t ucp_device_get_mem_list_length(const void* mem_list_h)
{
    std::uint32_t length = 0;
    guarded([&] { length = KernelList::length_of(mem_list_h); });
    return length;
}

void ucp_device_mem_list_release(void* mem_list_h)
{
    if (mem_list_h != nullptr) {
        guarded([&] { KernelList::release(mem_list_h); });
    }
}

ucs_status_t ucp_device_counter_init(ucp_worker_h worker, const ucp_device_counter_params_t* params,
                                     void* counter_ptr)
{
    return locked(worker, [&](Worker& self) {
        if (const Location location = locate_counter(self, params, counter_ptr);
            is_host(location)) {
            host_counter(counter_ptr) = 0;
        } else {
            self.devices.write_now(location, counter_ptr, bytes_of(std::uint64_t{0}));
        }
    });
}

uint64_t ucp_device_counter_read(ucp_worker_h worker, const ucp_device_counter_params_t* params,
                                 void* counter_ptr)
{
    std::uint64_t value = UINT64_MAX;
    locked(worker, [&](Worker& self) {
        const Location location = locate_counter(self, params, counter_ptr);
        value = is_host(location) ? host_counter(counter_ptr).load()
                                  : self.devices.read_word_now(location, counter_ptr);
    });
    return value;
}
