// The calls that describe workers and endpoints.
#include "ucp/core/worker.h"

#include <cinttypes>
#include <cstdlib>

using namespace weft;
using namespace weft::ucp;

namespace {

constexpr std::size_t max_debug_string = 200;

/// MPICH reads max_address bytes of an address, whatever its length.
ucp_address_t* padded_copy(const ByteVector& address)
{
    auto* copy = new std::byte[uct::max_address]();
    copy_bytes(copy, address);
    return reinterpret_cast<ucp_address_t*>(copy);
}

void query_transports(Endpoint& endpoint, ucp_transports_t& list)
{
    endpoint.worker().wireup.await(endpoint);
    list.num_entries = std::min(list.num_entries, endpoint.session.has_connected() ? 1U : 0U);
    if (list.num_entries != 0) {
        const uct::LinkInfo& link = endpoint.session.link_info();
        const ucp_transport_entry_t entry{link.transport, link.device};
        const std::size_t whole_fields = list.entry_size / sizeof(char*) * sizeof(char*);
        std::memcpy(list.entries, &entry, std::min(whole_fields, sizeof entry));
    }
}

Status query_sockets(Endpoint& endpoint, ucp_ep_attr_t& attr)
{
    if (endpoint.origin.is_client_server && endpoint.origin.remote_address.empty()) {
        endpoint.worker().wireup.collect();
    }
    if (!endpoint.origin.is_client_server || endpoint.origin.remote_address.empty()) {
        return UCS_ERR_NOT_CONNECTED;
    }
    fill(attr, UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR, attr.local_sockaddr,
         endpoint.origin.local_address.storage());
    fill(attr, UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR, attr.remote_sockaddr,
         endpoint.origin.remote_address.storage());
    return UCS_OK;
}

void print_tables(const EpConfig& config, FILE* stream)
{
    const bool peer_can_put = config.lane().can_put;
    config.print({Operation::send}, stream, "# ");
    config.print({Operation::receive, true, false, peer_can_put}, stream, "# ");
    for (const Operation operation : {Operation::put, Operation::get, Operation::atomic}) {
        config.print({operation}, stream, "# ");
    }
    for (const std::string& remark : config.remarks()) {
        std::fprintf(stream, "# %s\n", remark.c_str());
    }
}

} // namespace

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t* attr)
{
    return guarded([&] {
        const Worker& self = Worker::from(worker);
        fill(*attr, UCP_WORKER_ATTR_FIELD_THREAD_MODE, attr->thread_mode, self.thread_mode());
        // The same address serves for NET_ONLY: its local parts are a few bytes that others skip.
        if (has(*attr, UCP_WORKER_ATTR_FIELD_ADDRESS)) {
            const ByteVector address = self.address();
            attr->address = padded_copy(address);
            attr->address_length = address.size();
        }
        fill(*attr, UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER, attr->max_am_header, max_am_header);
        if (has(*attr, UCP_WORKER_ATTR_FIELD_NAME)) {
            self.name.copy_to(attr->name);
        }
        fill(*attr, UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING, attr->max_debug_string,
             max_debug_string);
    });
}

void ucp_worker_release_address(ucp_worker_h /*worker*/, ucp_address_t* address)
{
    delete[] reinterpret_cast<std::byte*>(address);
}

ucs_status_t ucp_worker_address_query(ucp_address_t* address, ucp_worker_address_attr_t* attr)
{
    return guarded([&] {
        const uct::Address unpacked(address);
        fill(*attr, UCP_WORKER_ADDRESS_ATTR_FIELD_UID, attr->worker_uid, unpacked.identity().uid);
    });
}

void ucp_worker_print_info(ucp_worker_h worker, FILE* stream)
{
    locked(worker, [&](Worker& self) {
        std::fprintf(stream, "#\n# UCP worker '%s', uid %016" PRIx64 ", address of %zu bytes\n",
                     self.name.text(), self.identity.uid, self.address().size());
        for (const uct::OpenTransport& open : self.transports()) {
            std::fprintf(stream, "#   transport %s\n", open.component->name);
        }
        Counters::print(self.counters.read(), stream, "#   ");
        std::fputs("#\n", stream);
    });
}

size_t weft_worker_counters(ucp_worker_h worker, weft_counter_t* counters, size_t capacity)
{
    std::size_t count = 0;
    locked(worker,
           [&](Worker& self) { count = copy_out(self.counters.read(), counters, capacity); });
    return count;
}

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t* attr)
{
    return locked(ep, [&](Endpoint& endpoint) {
        if (has(*attr, UCP_EP_ATTR_FIELD_NAME)) {
            endpoint.user.name.copy_to(attr->name);
        }
        fill(*attr, UCP_EP_ATTR_FIELD_USER_DATA, attr->user_data, endpoint.user.data);
        if (has(*attr, UCP_EP_ATTR_FIELD_TRANSPORTS)) {
            query_transports(endpoint, attr->transports);
        }
        return has(*attr, UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)
                   ? query_sockets(endpoint, *attr)
                   : UCS_OK;
    });
}

void ucp_ep_print_info(ucp_ep_h ep, FILE* stream)
{
    locked(ep, [&](Endpoint& endpoint) {
        endpoint.worker().wireup.await(endpoint);
        std::fprintf(stream, "#\n# UCP endpoint '%s' to worker %016" PRIx64,
                     endpoint.user.name.text(), endpoint.origin.peer);
        if (!endpoint.session.has_connected()) {
            std::fputs(", not connected\n#\n", stream);
            return;
        }
        std::fprintf(stream, " over %s/%s\n#\n", endpoint.session.link_info().transport,
                     endpoint.session.link_info().device);
        print_tables(endpoint.session.config(), stream);
        std::fputs("#\n", stream);
    });
}

ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t* param,
                                  ucp_ep_evaluate_perf_attr_t* attr)
{
    return locked(ep, [&](Endpoint& endpoint) {
        endpoint.worker().wireup.await(endpoint);
        if (!endpoint.session.has_connected()) {
            return UCS_ERR_NOT_CONNECTED;
        }
        const std::size_t size =
            value_or(*param, UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, param->message_size);
        const Cost cost = endpoint.session.config().table({Operation::send}).range_of(size).cost;
        fill(*attr, UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME, attr->estimated_time,
             cost.of(size) * 1e-9);
        return UCS_OK;
    });
}
