// A trial of NVLink between two hosts, since only an import shows whether they share a domain.
#pragma once

#include "tools/info/handles.h"

namespace weft::info {

/// Device memory as ucp_mem_map allocates it, which is fabric memory where the host has that.
class TrialMemory {
public:
    /// It has none if the allocation fails. The explanation's other trials say why.
    TrialMemory(ucp_context_h context, bool lets_peer_read);

    /// What the peer needs in order to reach it, or nothing.
    std::string offer() const;
    /// Gets a little of what the peer has offered. Both endpoints then know how that went.
    void get_from(const std::string& offer, ucp_worker_h worker, ucp_ep_h endpoint) const;

private:
    std::shared_ptr<ucp_mem> memory_;
    void* address_ = nullptr;
};

} // namespace weft::info
