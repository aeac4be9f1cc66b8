#include "tools/info/handles.h"

#include "ucs/base/status.h"
#include "ucs/base/text.h"
#include "uct/cm/address.h"

namespace weft::info {

void require(Status status, const char* action)
{
    if (status != UCS_OK) {
        throw Error(status, format("cannot %s: %s", action, status_text(status)));
    }
}

Handle<ucp_config_t> read_config()
{
    ucp_config_t* config = nullptr;
    require(ucp_config_read(nullptr, nullptr, &config), "read the settings");
    return {config, ucp_config_release};
}

Handle<ucp_context> make_context(const ucp_config_t* config, std::uint64_t features)
{
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = features;
    ucp_context_h context = nullptr;
    require(ucp_init(&params, config, &context), "make a context");
    return {context, ucp_cleanup};
}

Handle<ucp_worker> make_worker(ucp_context_h context)
{
    const ucp_worker_params_t params{};
    ucp_worker_h worker = nullptr;
    require(ucp_worker_create(context, &params, &worker), "make a worker");
    return {worker, ucp_worker_destroy};
}

std::string address_of_worker(ucp_worker_h worker)
{
    ucp_address_t* address = nullptr;
    std::size_t length = 0;
    require(ucp_worker_get_address(worker, &address, &length), "get a worker's address");
    std::string copy(reinterpret_cast<const char*>(address), length);
    ucp_worker_release_address(worker, address);
    return copy;
}

ucp_ep_h connect(ucp_worker_h worker, std::string address, bool handles_errors)
{
    address.resize(uct::max_address); // One that was cut short would be read past its end.
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    params.err_mode = handles_errors ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE;
    ucp_ep_h endpoint = nullptr;
    require(ucp_ep_create(worker, &params, &endpoint), "make an endpoint");
    return endpoint;
}

void await(void* request, std::initializer_list<ucp_worker_h> workers, const char* action)
{
    if (!UCS_PTR_IS_PTR(request)) {
        return require(UCS_PTR_STATUS(request), action);
    }
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds(75);
    while (ucp_request_check_status(request) == UCS_INPROGRESS && Clock::now() < deadline) {
        for (ucp_worker_h worker : workers) {
            ucp_worker_progress(worker);
        }
    }
    const Status status = ucp_request_check_status(request);
    ucp_request_free(request);
    require(status == UCS_INPROGRESS ? UCS_ERR_TIMED_OUT : status, action);
}

void finish_connecting(ucp_ep_h endpoint, std::initializer_list<ucp_worker_h> workers)
{
    const ucp_request_param_t params{};
    await(ucp_ep_flush_nbx(endpoint, &params), workers, "connect an endpoint");
}

} // namespace weft::info
