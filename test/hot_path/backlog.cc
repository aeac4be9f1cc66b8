// Lets backlogs of notified transfers pile up, and drains them. For each length, it calls
// measured() once, and prints a name and how many transfers that was.
#include <weft/agent.hpp>

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace {

using namespace weft::agent;

/// Neither agent has a progress thread, so the thread that is counted does all the work.
Options over_shm()
{
    Options options;
    options.ucx["TLS"] = "sm";
    options.progress_thread = false;
    return options;
}

struct Pair {
    Pair()
    {
        a.add_peer(b.metadata());
        local = a.prepare(Kind::dram, source.info().blocks(8, 1));
        remote = a.prepare("b", Kind::dram, target.info().blocks(8, 1));
    }

    /// Posts all the transfers before `b` sees any.
    void pass_backlog(std::size_t count)
    {
        Transfer last;
        for (std::size_t i = 0; i < count; ++i)
            last = a.write(local, remote, {"x"});
        std::size_t arrived = 0;
        while (last.poll() == State::in_progress)
            arrived += b.notifications().size();
        if (last.poll() != State::done || arrived + b.notifications().size() != count) {
            std::fprintf(stderr, "a backlog of %zu transfers has not arrived whole\n", count);
            std::exit(EXIT_FAILURE);
        }
    }

    Agent a{"a", over_shm()};
    Agent b{"b", over_shm()};
    Region source = a.allocate(Kind::dram, 8);
    Region target = b.allocate(Kind::dram, 8);
    List local;
    List remote;
};

} // namespace

/// Callgrind counts only within it.
extern "C" [[gnu::noinline]] void measured(Pair& pair, std::size_t count)
{
    pair.pass_backlog(count);
    __asm__ volatile(""); // The call must not become a jump.
}

int main()
{
    alarm(300);                                           // The deadline of all the waits.
    void (*volatile call)(Pair&, std::size_t) = measured; // Nor may a copy be called.
    Pair pair;
    pair.pass_backlog(100); // The first also pays for the connection and its buffers.
    for (const std::size_t count : {2'000, 20'000}) {
        call(pair, count);
        std::printf("backlog-%zu %zu\n", count, count);
    }
}
