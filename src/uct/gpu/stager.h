// One worker's staging contexts, of which it has one for each GPU context that it has used.
#pragma once

#include "uct/gpu/locator.h"
#include "uct/gpu/staging_context.h"

#include <list>

namespace weft::uct::gpu {

/// Only the worker's thread calls it, except as noted.
class Stager : public Hook<Stager>, NonMovable {
public:
    Stager(Service& service, std::size_t fragment_size, StagingHooks hooks);
    ~Stager();

    StagingContext& context_for(const Location& location)
    {
        return last_ != nullptr && last_->gpu_context() == location.allocation.context
                   ? *last_
                   : find_context(location);
    }

    unsigned progress();
    bool is_busy();
    /// False if there is work to progress first.
    bool arm(int eventfd);

    /// Waits until what has been uploaded is in place. Returns each failure only once.
    Status synchronize_uploads();
    /// Waits for every copy. Any thread may call it.
    void synchronize();
    /// The same for every worker of the process. Workers reach each other's memory without an
    /// import that would keep it alive, so this must come before any of it is given back.
    static void synchronize_process();

private:
    StagingContext& find_context(const Location& location);
    bool work_unattended();
    template <class Visitor>
    void for_each_stream(Visitor visit);

    StagingContext* last_ = nullptr;
    std::size_t fragment_size_;
    StagingHooks hooks_;
    std::uint64_t upload_failures_ = 0;
    std::mutex mutex_; ///< Held to change the list, and by other threads to read it.
    std::list<StagingContext> contexts_;
    Ticker ticker_;
};

} // namespace weft::uct::gpu
