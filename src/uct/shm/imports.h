// A context's shared files as its local peers get them, and their mappings of them.
#pragma once

#include "uct/base/memory_domain.h"
#include "uct/cm/fd_server.h"
#include "uct/shm/process.h"

#include <unordered_map>

namespace weft::uct::shm {

/// Told only to peers that have passed the handshake.
struct FileServer {
    std::uint64_t name;
    std::uint64_t password;
};

/// The handler of a context's FdServer, which gives the files to whoever knows the password.
FdServer::Handler file_handler(MemoryDomain& memory, std::uint64_t password);

/// This side's mappings of one peer's shared files.
class Imports {
public:
    Imports(const FileServer& server, const Process& peer) : server_(server), peer_(peer) {}

    /// An empty mapping if the peer does not answer.
    RemoteMapping open(const Key& key);

    /// Null until open() has mapped the peer's table.
    const std::atomic<std::uint64_t>* generation(std::uint64_t index) const;

private:
    struct Import {
        std::shared_ptr<const Mapping> table;
        Mapping pages;
        std::uint64_t generation;
    };

    std::shared_ptr<const Import> import(const Key& key);
    Fd fetch_file(RegionName region) const;

    FileServer server_;
    const Process& peer_;
    std::shared_ptr<const Mapping> table_;
    std::atomic<const Mapping*> shown_table_ = nullptr; ///< The same, for other threads.
    std::unordered_map<std::uint64_t, std::shared_ptr<const Import>> recent_; ///< By region index.
    Clock::time_point retry_after_;
};

} // namespace weft::uct::shm
