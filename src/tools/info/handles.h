// UCP's objects, made as an application would make them. Each function throws if it fails.
#pragma once

#include "ucs/base/error.h"

#include <ucp/api/ucp.h>

#include <memory>

namespace weft::info {

template <class T>
using Handle = std::unique_ptr<T, void (*)(T*)>;

/// The library has logged the details.
void require(Status status, const char* action);

Handle<ucp_config_t> read_config();
Handle<ucp_context> make_context(const ucp_config_t* config, std::uint64_t features);
Handle<ucp_worker> make_worker(ucp_context_h context);
std::string address_of_worker(ucp_worker_h worker);

/// The worker owns the endpoint.
ucp_ep_h connect(ucp_worker_h worker, std::string address, bool handles_errors);
/// Takes what a call has returned, and progresses the workers until it has succeeded.
void await(void* request, std::initializer_list<ucp_worker_h> workers, const char* action);
/// An endpoint's protocols are known only once it is connected.
void finish_connecting(ucp_ep_h endpoint, std::initializer_list<ucp_worker_h> workers);

} // namespace weft::info
