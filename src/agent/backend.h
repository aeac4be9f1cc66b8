// What the agent asks of a storage back end. Regions, open files and GPU memory are the agent's
// business: a back end is handed checked lists of host buffers, and says when it has finished.
#pragma once

#include <weft/agent.hpp>

#include <functional>

namespace weft::agent {

/// A file, block device or object. It stays open and unchanged while any Operation names it.
struct Store {
    Kind kind = Kind::file;
    std::string name = {}; ///< For messages: the path, or s3://bucket/key.
    int fd = -1;           ///< For file and blk. Its file position must be left alone.
    bool direct = false;   ///< `fd` has O_DIRECT.
    std::string bucket = {};
    std::string key = {}; ///< As the user gave it, not yet escaped.
};

/// One run of bytes, never empty, and within a registered region on both sides.
struct Access {
    std::byte* host;
    const Store* store;
    std::uint64_t offset; ///< From the start of the store.
    std::size_t length;
};

/// A list of accesses under way. It is destroyed only after its Done has been called, but by any
/// thread, and perhaps before that call has returned.
class Operation {
public:
    virtual ~Operation() = default;

    /// Starts no more accesses, and cuts short those that it can. It never waits. Any thread may
    /// call it, any number of times, even after Done. If work was left out, Done gets
    /// Errc::canceled.
    virtual void cancel() noexcept = 0;
};

inline Error cancellation()
{
    return {Errc::canceled, "the transfer was canceled"};
}

/// Called exactly once, with the first error or with nothing, when no buffer or store of the
/// Operation will be touched again. Any thread may call it, even from within start() or cancel().
/// It is brief, throws nothing, and never calls the back end.
using Done = std::function<void(std::optional<Error>)>;

/// The version of each store that the reads of one transfer have found. Operations that share it
/// fail rather than mix two versions. Only the back end looks inside.
using Versions = std::shared_ptr<std::map<const Store*, std::string>>;

/// Makes its own progress, on threads of its own. Several threads may call it at once. It is
/// destroyed after all its Operations, and never on one of its own threads.
class Backend {
public:
    virtual ~Backend() = default;

    struct Traits {
        /// A write replaces each store that it names, so the agent never divides the accesses to
        /// one store among several Operations.
        bool replaces_stores = false;
        /// Access::host may be GPU memory, so the agent stages nothing. This is the room left for
        /// GPUDirect Storage and S3 over RDMA.
        bool takes_vram = false;
    };
    virtual Traits traits() const = 0;

    /// Throws an Error if the list could never be carried out. The agent calls it on the whole of
    /// a transfer before anything moves. `host` is null where the bytes will be staged: the staging
    /// buffers are aligned to 4096, and an access may be cut at multiples of that from its start.
    virtual void check(Op op, std::span<const Access> accesses) const = 0;

    /// Starts a list that is not empty and has passed check(), and returns without waiting for it.
    /// Accesses may run in any order. The list stays valid until Done. If it throws, nothing was
    /// started and Done is not called. `versions` is null if the list is the whole transfer.
    virtual std::unique_ptr<Operation> start(Op op, std::span<const Access> accesses,
                                             const Versions& versions, Done done) = 0;
};

// These throw Errc::invalid_argument for a setting that is unknown or malformed, and
// Errc::unsupported if the build lacks what the back end needs.

/// For Kind::file and Kind::blk, from Options::posix.
std::unique_ptr<Backend> make_posix_backend(const Settings& settings);
/// For Kind::obj, from Options::obj.
std::unique_ptr<Backend> make_obj_backend(const Settings& settings);

} // namespace weft::agent
