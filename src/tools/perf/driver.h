// What a test loop needs from the library that it measures.
#pragma once

#include "tools/perf/control.h"
#include "tools/perf/payload.h"

#include <sched.h>

#include <memory>

namespace weft::perf {

/// The operand of an atomic operation, and the place for the old value. With -s 4 the first four
/// bytes of each count.
struct AtomicWords {
    std::uint64_t operand = 0;
    std::uint64_t result = 0; ///< Carries the new value into a compare-and-swap.
};

/// Bytes in the form that the control channel carries.
inline std::string text_of(Bytes bytes)
{
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// One thread's end of a test.
struct Lane {
    Lane(const Params& params, Control& control, unsigned index);

    bool sends() const { return role.client || params.test->ping_pong(); }
    bool receives() const { return role.server || params.test->ping_pong(); }
    AtomicWords& words(Seq seq) { return atomics[target.geometry().slot(seq)]; }

    /// With -V, fills the source with message `seq`.
    void stamp(Seq seq)
    {
        if (validate)
            source.write(seq, outgoing.bytes(seq, size));
    }

    /// With -V, ends the run unless the target holds message `seq`.
    void check(Seq seq)
    {
        if (validate)
            check(seq, target.read(seq));
    }

    void check(Seq seq, Bytes found)
    {
        require_equal("message", seq, found, incoming.bytes(seq, size));
    }

    const Params& params;
    Control& control;
    const unsigned index;
    const Role role;
    const std::size_t size;
    const std::size_t window;
    const bool validate;
    Buffer source;
    Buffer target;
    std::vector<AtomicWords> atomics;
    Pattern outgoing;
    Pattern incoming;
};

/// A connection that performs one kind of operation. It attaches the lane's buffers.
class Driver {
public:
    explicit Driver(Lane& lane) : lane_(lane) {}
    virtual ~Driver() = default;

    /// Starts operation `seq`, once operation `seq - window` has completed.
    virtual void send(Seq seq) = 0;
    /// Makes ready for message `seq`, after message `seq - window` has been awaited.
    virtual void expect(Seq /*seq*/) {}
    /// Returns when message `seq` has arrived and been checked.
    virtual void await(Seq /*seq*/) {}
    /// Waits until the source buffer is free.
    virtual void drain() = 0;
    /// Waits until every operation has reached the peer.
    virtual void flush() = 0;
    /// Returns whether anything happened.
    virtual bool progress() = 0;
    /// Disconnects, together with the peer.
    virtual void close() = 0;
    /// The protocols and transports that have carried data.
    virtual std::string paths() const = 0;

    /// Waits until the peer calls it too, progressing for its sake.
    void meet();

    /// Calls `step` until `done`. When steps keep achieving nothing it gives way, since the peer
    /// may be waiting for this very processor.
    template <class Done, class Step>
    static void spin(const Done& done, const Step& step)
    {
        for (unsigned idle = 0; !done();)
            if (step())
                idle = 0;
            else if (++idle % 512 == 0)
                sched_yield();
    }

    template <class Done>
    void progress_until(const Done& done)
    {
        spin(done, [this] { return progress(); });
    }

protected:
    /// Called when there is nothing to do in meet(). It may sleep, but only for a moment.
    virtual void nap() {}

    /// Gives `mine` to the peer, and returns what the peer gave.
    std::string exchange(std::string_view mine);

    Lane& lane_;
};

/// A library set up for one test, and shared by the test's threads.
class Library {
public:
    virtual ~Library() = default;
    virtual std::unique_ptr<Driver> connect(Lane& lane) = 0;
};

std::unique_ptr<Library> open_ucp(const Params& params);
std::unique_ptr<Library> open_transport(const Params& params);

} // namespace weft::perf
