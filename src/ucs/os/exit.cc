#include "ucs/os/exit.h"

#include <chrono>
#include <thread>

namespace weft {
namespace {

constexpr std::chrono::milliseconds exit_polling_period{1};
constexpr unsigned max_blind_polls = 1000;

constinit ProcessMutex delays_mutex;
/// Never destroyed, since it is needed after all destructors have run.
constinit std::atomic<List<ExitDelay>*> delays = nullptr;

[[gnu::destructor]] void wait_before_exit()
{
    unsigned blind_polls = 0;
    for (bool must_wait = delays != nullptr; must_wait;) {
        must_wait = false;
        {
            const std::lock_guard held(delays_mutex);
            for (const ExitDelay& delay : *delays) {
                const ExitDelay::Delivery delivery = delay.check();
                must_wait =
                    must_wait || delivery == ExitDelay::Delivery::unfinished ||
                    (delivery == ExitDelay::Delivery::unknown && ++blind_polls < max_blind_polls);
            }
        }
        if (must_wait) {
            std::this_thread::sleep_for(exit_polling_period);
        }
    }
}

} // namespace

ExitDelay::ExitDelay(std::function<Delivery()> check) : check_(std::move(check))
{
    const std::lock_guard held(delays_mutex);
    if (delays == nullptr) {
        delays = new List<ExitDelay>;
    }
    delays.load()->push_back(*this);
}

ExitDelay::~ExitDelay()
{
    const std::lock_guard held(delays_mutex);
    unlink();
}

} // namespace weft
