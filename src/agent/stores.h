// The files, block devices and objects that regions share, and the back ends that reach them.
#pragma once

#include "agent/plan.h"

#include <mutex>

namespace weft::agent::detail {

/// A store that regions share. It is closed when the last of them is deregistered.
struct OpenStore {
    Store store;
    std::uint64_t device = 0;
    bool read_only = false;
    std::uint64_t size = unbounded; ///< Only a block device has a fixed one.
    Fd fd = {};
};

/// Any thread may call it.
class Stores : NonMovable {
public:
    explicit Stores(const Options& options);

    std::shared_ptr<const OpenStore> open(const FileSpec& file);
    std::shared_ptr<const OpenStore> open(const ObjectSpec& object);

    /// Starts the back end if need be. Throws once close() has been called.
    std::shared_ptr<Backend> backend_for(Kind kind);
    void close();

private:
    std::shared_ptr<const OpenStore> share(const std::string& identity, OpenStore fresh);

    const Settings posix_settings_;
    const Settings obj_settings_;

    std::mutex mutex_;
    bool is_closed_ = false;
    std::shared_ptr<Backend> posix_;
    std::shared_ptr<Backend> obj_;
    std::map<std::string, std::weak_ptr<const OpenStore>> open_;
    std::size_t prune_at_ = 0;
    std::uint64_t last_device_ = 0;
};

/// Backend::start(), for a caller that may outlast the agent's hold on the back end.
std::shared_ptr<Operation> start_on(const std::shared_ptr<Backend>& backend, Op op,
                                    std::span<const Access> accesses, Done done,
                                    const Versions& versions = {});

/// For a write that replaces its stores, and has passed Backend::check(). Throws if one would end
/// up shorter than a region through which it is written. A region with no length sets no size.
void require_whole_stores(const Plan& plan);

} // namespace weft::agent::detail
