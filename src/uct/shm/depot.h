// How a context's shared file reaches its local peers, and their mappings of it.
//
// A peer asks for the file each time that it must map something, and closes it again, so that an
// idle peer costs no descriptor for it.
#pragma once

#include "ucs/sys/service.h"
#include "uct/base/memory_domain.h"

#include <unordered_map>

namespace weft::uct::shm {

/// Told only to peers that have passed the handshake.
struct DepotAddress {
    std::uint64_t name;
    std::uint64_t password;
};

/// Answers a datagram that holds the password, through the socket that is attached to it.
class Depot {
public:
    Depot(Service& service, const MemoryDomain& memory);

    const DepotAddress& address() const { return address_; }

private:
    void serve() const;

    const MemoryDomain& memory_;
    DepotAddress address_;
    Fd socket_;
    Service::Watch watch_;
};

/// This side's mappings of one peer's shared file.
class Imports {
public:
    explicit Imports(const DepotAddress& depot) : depot_(depot) {}

    /// An empty window if the peer does not answer.
    Window open(const Key& key);

    /// Null before the first window.
    const std::atomic<std::uint64_t>* generation(std::uint64_t index) const;

private:
    struct Import {
        std::shared_ptr<const Mapping> table;
        Mapping pages;
        std::uint64_t generation;
    };

    Window open_or_throw(const Key& key);
    std::shared_ptr<const Import> import(const Key& key);

    DepotAddress depot_;
    std::shared_ptr<const Mapping> table_;
    std::unordered_map<std::uint64_t, std::shared_ptr<const Import>> recent_; ///< By region index.
    Clock::time_point retry_after_;
};

} // namespace weft::uct::shm
