#include "uct/gpu/stager.h"

#include "ucs/os/fork.h"

namespace weft::uct::gpu {
namespace {

constinit ProcessMutex stagers_mutex;
constinit List<Stager> all_stagers;

} // namespace

Stager::Stager(Service& service, std::size_t fragment_size, StagingHooks hooks)
    : fragment_size_(fragment_size), hooks_(std::move(hooks)),
      ticker_(
          service, [this] { return work_unattended(); }, Service::Thread::chores)
{
    hooks_.on_work = [this, tell_worker = std::move(hooks_.on_work)] {
        tell_worker();
        ticker_.start();
    };
    const std::lock_guard held(stagers_mutex);
    all_stagers.push_back(*this);
}

Stager::~Stager()
{
    const std::lock_guard held(stagers_mutex);
    unlink();
}

template <class Visitor>
void Stager::for_each_stream(Visitor visit)
{
    for (StagingContext& staging : contexts_) {
        for (CopyStream* stream : staging.streams()) {
            visit(*stream);
        }
    }
}

StagingContext& Stager::find_context(const Location& location)
{
    for (StagingContext& staging : contexts_) {
        if (staging.gpu_context() == location.allocation.context) {
            return *(last_ = &staging);
        }
    }
    const std::lock_guard held(mutex_);
    last_ = &contexts_.emplace_back(location.vendor->load(), location.allocation.context,
                                    fragment_size_, hooks_);
    return *last_;
}

bool Stager::work_unattended()
{
    const std::unique_lock held(mutex_, std::try_to_lock);
    bool is_left = !held;
    if (held) {
        for_each_stream([&](CopyStream& stream) { is_left = stream.work_unattended() || is_left; });
    }
    return is_left;
}

unsigned Stager::progress()
{
    unsigned count = 0;
    for_each_stream([&](CopyStream& stream) { count += stream.progress(); });
    return count;
}

bool Stager::is_busy()
{
    bool busy = false;
    for_each_stream([&](const CopyStream& stream) { busy = busy || stream.is_busy(); });
    return busy;
}

bool Stager::arm(int eventfd)
{
    bool idle = true;
    for_each_stream([&](CopyStream& stream) { idle = stream.arm(eventfd) && idle; });
    return idle;
}

Status Stager::synchronize_uploads()
{
    Status status = UCS_OK;
    std::uint64_t failures = 0;
    for (StagingContext& staging : contexts_) {
        staging.h2d.wait_for();
        failures += staging.h2d.failures();
        status = staging.h2d.failures() != 0 ? staging.h2d.last_failure() : status;
    }
    return std::exchange(upload_failures_, failures) != failures ? status : UCS_OK;
}

void Stager::synchronize_process()
{
    const std::lock_guard held(stagers_mutex);
    for (Stager& stager : all_stagers) {
        stager.synchronize();
    }
}

void Stager::synchronize()
{
    const std::lock_guard held(mutex_);
    for_each_stream([](CopyStream& stream) { stream.wait_for(); });
}

} // namespace weft::uct::gpu
