#include "uct/gpu/stager.h"

#include "ucs/os/fork.h"

namespace weft::uct::gpu {
namespace {

struct Process {
    ProcessMutex mutex;
    List<Stager> stagers;
};

/// Never destroyed, since workers may outlive static destructors.
Process& process()
{
    static Process& the_one = *new Process;
    return the_one;
}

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
    const std::lock_guard held(process().mutex);
    process().stagers.push_back(*this);
}

Stager::~Stager()
{
    const std::lock_guard held(process().mutex);
    unlink();
}

template <class Visitor>
void Stager::for_each_lane(Visitor visit)
{
    for (StagingContext& station : stations_) {
        for (CopyStream* lane : station.lanes()) {
            visit(*lane);
        }
    }
}

StagingContext& Stager::find_station(const Location& location)
{
    for (StagingContext& station : stations_) {
        if (station.gpu_context() == location.allocation.context) {
            return *(last_ = &station);
        }
    }
    const std::lock_guard held(mutex_);
    last_ = &stations_.emplace_back(location.vendor->load(), location.allocation.context,
                                    fragment_size_, hooks_);
    return *last_;
}

bool Stager::work_unattended()
{
    const std::unique_lock held(mutex_, std::try_to_lock);
    bool is_left = !held;
    if (held) {
        for_each_lane([&](CopyStream& lane) { is_left = lane.work_unattended() || is_left; });
    }
    return is_left;
}

unsigned Stager::progress()
{
    unsigned count = 0;
    for_each_lane([&](CopyStream& lane) { count += lane.progress(); });
    return count;
}

bool Stager::is_busy()
{
    bool busy = false;
    for_each_lane([&](const CopyStream& lane) { busy = busy || lane.is_busy(); });
    return busy;
}

bool Stager::arm(int eventfd)
{
    bool idle = true;
    for_each_lane([&](CopyStream& lane) { idle = lane.arm(eventfd) && idle; });
    return idle;
}

Status Stager::synchronize_uploads()
{
    Status status = UCS_OK;
    std::uint64_t failures = 0;
    for (StagingContext& station : stations_) {
        station.h2d.wait_for();
        failures += station.h2d.failures();
        status = station.h2d.failures() != 0 ? station.h2d.last_failure() : status;
    }
    return std::exchange(upload_failures_, failures) != failures ? status : UCS_OK;
}

void Stager::synchronize_process()
{
    const std::lock_guard held(process().mutex);
    for (Stager& stager : process().stagers) {
        stager.synchronize();
    }
}

void Stager::synchronize()
{
    const std::lock_guard held(mutex_);
    for_each_lane([](CopyStream& lane) { lane.wait_for(); });
}

} // namespace weft::uct::gpu
