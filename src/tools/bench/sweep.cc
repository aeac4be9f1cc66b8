#include "tools/bench/sweep.h"

#include <algorithm>
#include <atomic>
#include <random>
#include <thread>

namespace weft::bench {
namespace {

using agent::Op;
using Clock = std::chrono::steady_clock;

constexpr std::uint64_t large_block = 1 << 20;

double seconds(Clock::duration duration)
{
    return std::chrono::duration<double>(duration).count();
}

/// It differs from run to run too, or what an earlier run left in a file would pass a check.
std::uint64_t fresh_seed()
{
    static std::atomic<std::uint64_t> next = std::uint64_t{std::random_device()()} << 32;
    return next++;
}

/// Runs `body` on `count` threads at once, and rethrows the first failure, which sets `stop`.
template <class Body>
void in_parallel(std::size_t count, const Body& body)
{
    std::atomic<bool> stop = false;
    std::exception_ptr failure;
    const auto guarded = [&](std::size_t index) {
        try {
            body(index, stop);
        } catch (...) {
            if (!stop.exchange(true))
                failure = std::current_exception();
        }
    };
    {
        std::vector<std::jthread> others;
        for (std::size_t index = 1; index < count; index++)
            others.emplace_back(guarded, index);
        guarded(0);
    }
    if (failure)
        std::rethrow_exception(failure);
}

} // namespace

/// One transfer that is posted over and over.
class Sweep::Slot {
public:
    Slot(Sweep& sweep, Point point, std::size_t number)
        : options_(sweep.options_), buffer_(sweep.buffers_[number]), point_(point)
    {
        const auto blocks = buffer_.info().blocks(point.block_size, point.batch_size);
        const auto places = places_in(sweep.target_, number);
        const agent::TransferOptions own_worker{
            .worker_id = static_cast<unsigned>(number / options_.pipeline_depth)};
        agent::Agent& agent = sweep.agent_;

        const auto start = Clock::now();
        const agent::List local = agent.prepare(options_.initiator_kind, blocks);
        const agent::List remote =
            agent.prepare(sweep.target_.owner(), options_.target_kind, places);
        timed_ = agent.make_transfer(options_.op, local, remote, own_worker);
        preparing = seconds(Clock::now() - start);
        reverse_ = agent.make_transfer(reads() ? Op::write : Op::read, local, remote, own_worker);
        // A device is the one target that the run did not make, so a read leaves it as it is.
        if (reads() && options_.target_kind != agent::Kind::blk) {
            buffer_.fill(seed_ = fresh_seed(), point_.bytes());
            run_reverse();
        }
    }

    /// Returns how long the call took.
    double post()
    {
        if (options_.check) // For a read, this wipes out the bytes that the last one brought.
            buffer_.fill(reads() ? fresh_seed() : seed_ = fresh_seed(), point_.bytes());
        posted_ = Clock::now();
        timed_.post();
        return seconds(Clock::now() - posted_);
    }

    /// Returns the latency.
    double finish()
    {
        await(timed_, options_.timeout);
        const double latency = seconds(Clock::now() - posted_);
        if (options_.check)
            check();
        return latency;
    }

    double preparing = 0;

private:
    bool reads() const { return options_.op == Op::read; }

    std::vector<agent::Descriptor> places_in(const Target& target, std::size_t slot) const
    {
        std::vector<agent::Descriptor> places(point_.batch_size);
        for (std::size_t i = 0; i < places.size(); i++)
            places[i] = target.place(slot * places.size() + i, point_.block_size);
        if (options_.shuffle)
            std::shuffle(places.begin(), places.end(), std::minstd_rand(slot + 1));
        return places;
    }

    void run_reverse()
    {
        reverse_.post();
        await(reverse_, options_.timeout);
    }

    void check()
    {
        if (!reads()) {
            buffer_.fill(fresh_seed(), point_.bytes());
            run_reverse();
        }
        if (const auto wrong = buffer_.find_difference(seed_, point_.bytes()))
            throw std::runtime_error(
                "the consistency check failed: byte " + std::to_string(*wrong % point_.block_size) +
                " of block " + std::to_string(*wrong / point_.block_size) + " is wrong after a " +
                (reads() ? "read" : "write") + " of " + std::to_string(point_.batch_size) + " x " +
                std::to_string(point_.block_size) + " bytes");
    }

    const Options& options_;
    Buffer& buffer_;
    Point point_;
    agent::Transfer timed_;
    agent::Transfer reverse_;
    std::uint64_t seed_ = 0; ///< Of what the target holds.
    Clock::time_point posted_;
};

/// One thread's slots and figures.
class Sweep::Runner {
public:
    Runner(Sweep& sweep, Point point, std::size_t thread)
    {
        const std::size_t depth = sweep.options_.pipeline_depth;
        for (std::size_t i = 0; i < depth; i++)
            slots.emplace_back(sweep, point, thread * depth + i);
    }

    /// Keeps every slot busy until `count` transfers are done.
    void run(std::uint64_t count, const std::atomic<bool>& stop)
    {
        posting = 0;
        latencies.clear();
        latencies.reserve(count);
        start = Clock::now();
        for (std::uint64_t posted = 0; latencies.size() < count && !stop;) {
            if (posted < count && posted - latencies.size() < slots.size())
                posting += slots[posted++ % slots.size()].post();
            else
                latencies.push_back(slots[latencies.size() % slots.size()].finish());
        }
        end = Clock::now();
    }

    std::vector<Slot> slots;
    std::vector<double> latencies;
    double posting = 0;
    Clock::time_point start;
    Clock::time_point end;
};

Sweep::Sweep(agent::Agent& agent, const Target& target, const Options& options)
    : agent_(agent), target_(target), options_(options)
{
    buffers_.reserve(options.slots());
    while (buffers_.size() < options.slots())
        buffers_.emplace_back(agent, options.initiator_kind, options.largest().bytes(),
                              options.agent_allocates, options.timeout);
}

Measurement Sweep::measure(Point point)
{
    std::vector<Runner> runners;
    while (runners.size() < options_.threads)
        runners.emplace_back(*this, point, runners.size());
    const std::uint64_t divisor =
        runners.size() * (point.block_size > large_block ? options_.large_block_factor : 1);
    for (const std::uint64_t total : {options_.warmup, options_.iterations})
        in_parallel(runners.size(), [&](std::size_t thread, const std::atomic<bool>& stop) {
            runners[thread].run((total + divisor - 1) / divisor, stop);
        });

    Measurement result{point};
    auto [start, end] = std::pair(runners.front().start, runners.front().end);
    for (const Runner& runner : runners) {
        start = std::min(start, runner.start);
        end = std::max(end, runner.end);
        for (const Slot& slot : runner.slots)
            result.preparing += slot.preparing / options_.slots();
        result.posting += runner.posting / (runner.latencies.size() * runners.size());
        result.latencies.insert(result.latencies.end(), runner.latencies.begin(),
                                runner.latencies.end());
    }
    result.elapsed = seconds(end - start);
    return result;
}

} // namespace weft::bench
