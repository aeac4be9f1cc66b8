#include "tools/perf/memory.h"

#include "tools/perf/failure.h"
#include "tools/perf/params.h"

#include <ucp/api/ucp.h>

#include <sched.h>

namespace weft::perf {

/// Copies to and from a device buffer by put and get on a loopback endpoint, so that the tool needs
/// no vendor's library. Its context is its own: the test's settings and counters stay out of it.
class Courier {
public:
    Courier(void* base, std::size_t length, ucs_memory_type_t type)
    {
        open_context(name_of(type));
        map(base, length);
        connect();
        unpack_key();
    }

    void write(std::byte* to, Bytes from) const
    {
        wait(ucp_put_nbx(ep_, from.data(), from.size(), address_of(to), key_.get(), &defaults));
        wait(ucp_ep_flush_nbx(ep_, &defaults));
    }

    void read(const std::byte* from, MutableBytes to) const
    {
        wait(ucp_get_nbx(ep_, to.data(), to.size(), address_of(from), key_.get(), &defaults));
    }

private:
    static constexpr const char* action = "reach a device buffer";
    static constexpr ucp_request_param_t defaults{};

    void open_context(const std::string& memory)
    {
        ucp_config_t* raw = nullptr;
        require_ok(ucp_config_read(nullptr, nullptr, &raw), action);
        const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(raw,
                                                                            ucp_config_release);
        const std::string transports = "self," + memory.substr(0, memory.find('-'));
        require_ok(ucp_config_modify(raw, "TLS", transports.c_str()), action);
        require_ok(ucp_config_modify(raw, "PROTO_INFO", "n"), action);
        require_ok(ucp_config_modify(raw, "ON_STAGING", "allow"), action);
        ucp_params_t request{};
        request.field_mask = UCP_PARAM_FIELD_FEATURES;
        request.features = UCP_FEATURE_RMA;
        ucp_context_h context = nullptr;
        require_ok(ucp_init(&request, raw, &context), action);
        context_.reset(context);
    }

    void map(void* base, std::size_t length)
    {
        ucp_mem_map_params_t request{};
        request.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        request.address = base;
        request.length = length;
        ucp_mem_h handle = nullptr;
        require_ok(ucp_mem_map(context_.get(), &request, &handle), action);
        handle_.reset(handle, [this](ucp_mem_h mapped) { ucp_mem_unmap(context_.get(), mapped); });
    }

    void connect()
    {
        const ucp_worker_params_t plain{};
        ucp_worker_h worker = nullptr;
        require_ok(ucp_worker_create(context_.get(), &plain, &worker), action);
        worker_.reset(worker);
        ucp_worker_attr_t own{};
        own.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
        require_ok(ucp_worker_query(worker, &own), action);
        ucp_ep_params_t request{};
        request.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        request.address = own.address;
        require_ok(ucp_ep_create(worker, &request, &ep_), action);
        ucp_worker_release_address(worker, own.address);
    }

    void unpack_key()
    {
        void* packed = nullptr;
        std::size_t length = 0;
        ucp_rkey_h key = nullptr;
        require_ok(ucp_rkey_pack(context_.get(), handle_.get(), &packed, &length), action);
        require_ok(ucp_ep_rkey_unpack(ep_, packed, &key), action);
        ucp_rkey_buffer_release(packed);
        key_.reset(key);
    }

    void wait(void* request) const
    {
        if (!UCS_PTR_IS_PTR(request))
            return require_ok(UCS_PTR_STATUS(request), action);
        while (ucp_request_check_status(request) == UCS_INPROGRESS)
            if (ucp_worker_progress(worker_.get()) == 0)
                sched_yield();
        require_ok(ucp_request_check_status(request), action);
        ucp_request_free(request);
    }

    std::unique_ptr<ucp_context, decltype(&ucp_cleanup)> context_{nullptr, ucp_cleanup};
    std::shared_ptr<ucp_mem> handle_;
    std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_{nullptr, ucp_worker_destroy};
    ucp_ep_h ep_ = nullptr; ///< Goes with its worker.
    std::unique_ptr<ucp_rkey, decltype(&ucp_rkey_destroy)> key_{nullptr, ucp_rkey_destroy};
};

Memory::Memory(void* base, std::size_t length, ucs_memory_type_t type)
    : base_(static_cast<std::byte*>(base))
{
    if (type != UCS_MEMORY_TYPE_HOST)
        courier_ = std::make_shared<Courier>(base, length, type);
}

void Memory::write(std::size_t offset, Bytes from) const
{
    if (courier_)
        courier_->write(address(offset), from);
    else
        copy_bytes(address(offset), from);
}

void Memory::read(std::size_t offset, MutableBytes to) const
{
    if (courier_)
        courier_->read(address(offset), to);
    else
        copy_bytes(to.data(), {address(offset), to.size()});
}

} // namespace weft::perf
