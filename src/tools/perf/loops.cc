#include "tools/perf/loops.h"

#include <cstring>

namespace weft::perf {
namespace {

class Loop {
public:
    Loop(Lane& lane, Driver& driver, Meter& meter)
        : lane_(lane), driver_(driver), meter_(meter), test_(*lane.params.test),
          initial_(2 * lane.index + 1), operand_(2 * lane.index)
    {}

    void run(Seq first, Seq end)
    {
        meter_.start(read_ticks());
        if (test_.ping_pong() && lane_.role.client)
            ping(first, end);
        else if (test_.ping_pong())
            pong(first, end);
        else if (test_.one_sided())
            access_in_rounds(first, end);
        else
            stream(first, end);
        meet();
    }

private:
    void count()
    {
        meter_.count(read_ticks);
        lane_.control.note_progress();
    }

    void stop() { meter_.stop(read_ticks()); }

    /// With -o the target of a one-sided test leaves its worker alone.
    bool passive() const { return lane_.params.passive_target && test_.one_sided(); }

    void meet()
    {
        if (passive() && !lane_.role.client && !test_.ping_pong()) {
            lane_.control.send(lane_.index, {});
            lane_.control.receive(lane_.index);
        } else {
            driver_.meet();
        }
    }

    // Round trips. All bookkeeping follows a send, so it is done while the message is in flight.

    void ping(Seq first, Seq end)
    {
        for (Seq seq = first; seq != end; ++seq) {
            send(seq);
            driver_.expect(seq);
            if (seq != first)
                count();
            await(seq);
        }
        count();
        stop();
        driver_.flush();
    }

    void pong(Seq first, Seq end)
    {
        for (Seq seq = first; seq != end; ++seq) {
            driver_.expect(seq);
            await(seq);
            send(seq);
        }
        driver_.flush();
    }

    static std::byte marker(Seq seq) { return std::byte(1 + seq % 128); }

    void send(Seq seq)
    {
        if (lane_.validate)
            lane_.stamp(seq);
        else if (test_.one_sided())
            lane_.source.set_last_byte(seq, marker(seq));
        driver_.send(seq);
    }

    void await(Seq seq)
    {
        if (!test_.one_sided())
            driver_.await(seq);
        else if (lane_.validate)
            await_validated_put(seq);
        else
            poll([&] { return lane_.target.last_byte(seq) == marker(seq); });
    }

    template <class Done>
    void poll(const Done& done)
    {
        if (!passive())
            return driver_.progress_until(done);
        driver_.drain();
        Driver::spin(done, [] { return false; });
    }

    /// The bytes of a put may land in any order, so the rest get a while to follow the last.
    void await_validated_put(Seq seq)
    {
        poll([&] { return lane_.target.last_byte(seq) != std::byte{0}; });
        const Bytes expected = lane_.incoming.bytes(seq, lane_.size);
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
        poll([&] {
            const bool late = std::chrono::steady_clock::now() > deadline;
            const Bytes found = lane_.target.read(seq);
            if (late)
                lane_.check(seq, found);
            return std::memcmp(found.data(), expected.data(), expected.size()) == 0;
        });
        lane_.target.set_last_byte(seq, std::byte{0});
    }

    // Streams of messages. The receiver stays a window ahead, and a loopback does both parts.

    void stream(Seq first, Seq end)
    {
        const Role role = lane_.role;
        Seq awaited = first;
        for (Seq seq = first; seq != end; ++seq) {
            if (role.server && seq - awaited == lane_.window)
                driver_.await(awaited++);
            if (role.server)
                driver_.expect(seq);
            if (role.client) {
                send(seq);
                count();
            }
        }
        while (role.server && awaited != end)
            driver_.await(awaited++);
        driver_.flush();
        stop();
    }

    // Streams of one-sided operations. The target takes no part unless they are validated. Then
    // each has a slot of its own, and the ends pause to check them whenever the slots run out.

    void access_in_rounds(Seq first, Seq end)
    {
        const Seq length = lane_.validate ? lane_.target.geometry().slots : end - first;
        for (Seq round = first; round < end; round += length) {
            const Seq round_end = std::min(round + length, end);
            if (lane_.validate)
                validated_round(round, round_end);
            else if (lane_.role.client)
                access(round, round_end);
        }
        stop();
    }

    void access(Seq first, Seq end)
    {
        for (Seq seq = first; seq != end; ++seq) {
            driver_.send(seq);
            count();
        }
        driver_.flush();
    }

    void validated_round(Seq first, Seq end)
    {
        const auto on_each = [&](bool mine, void (Loop::*step)(Seq)) {
            for (Seq seq = first; mine && seq != end; ++seq)
                (this->*step)(seq);
        };
        on_each(lane_.role.server, &Loop::prepare_target);
        on_each(lane_.role.client, &Loop::prepare_initiator);
        meet();
        if (lane_.role.client)
            access(first, end);
        meet();
        on_each(lane_.role.client, &Loop::check_initiator);
        on_each(lane_.role.server, &Loop::check_target);
    }

    void prepare_target(Seq seq)
    {
        if (test_.operation != Operation::put)
            lane_.target.write(seq, initial_.bytes(seq, lane_.size));
    }

    void prepare_initiator(Seq seq)
    {
        if (test_.operation == Operation::put)
            lane_.stamp(seq);
        else if (test_.operation == Operation::cswap)
            lane_.words(seq) = {initial_.word(seq, lane_.size), operand_.word(seq, lane_.size)};
        else if (test_.atomic())
            lane_.words(seq) = {operand_.word(seq, lane_.size), 0};
    }

    void check_initiator(Seq seq)
    {
        if (test_.fetches())
            require_equal("the result of operation", seq,
                          test_.atomic() ? value_of(lane_.words(seq).result)
                                         : lane_.source.read(seq),
                          initial_.bytes(seq, lane_.size));
    }

    void check_target(Seq seq)
    {
        if (test_.operation == Operation::put)
            lane_.check(seq);
        if (!test_.atomic())
            return;
        std::uint64_t expected = operand_.word(seq, lane_.size);
        if (test_.operation == Operation::add || test_.operation == Operation::fadd)
            expected += initial_.word(seq, lane_.size);
        require_equal("the target of operation", seq, lane_.target.read(seq), value_of(expected));
    }

    Bytes value_of(const std::uint64_t& word) const
    {
        static_assert(std::endian::native == std::endian::little);
        return bytes_of(word).first(lane_.size);
    }

    Lane& lane_;
    Driver& driver_;
    Meter& meter_;
    const Test test_;
    Pattern initial_; ///< What the target holds before a get or an atomic operation.
    Pattern operand_;
};

} // namespace

Scale scale_of(const Params& params, Role role, double rank)
{
    const bool round_trip = params.test->ping_pong() && !role.server;
    // In a fast stream of small messages, reading the clock costs as much as sending one.
    const bool dense = params.window() > 1 && params.size() <= 4096 && params.iterations() >= 1000;
    return {ticks_per_second(), params.size(), round_trip ? 2U : 1U, dense ? 16U : 1U, rank};
}

void run_loop(Lane& lane, Driver& driver, Meter& meter, Seq first, Seq end)
{
    if (first != end)
        Loop(lane, driver, meter).run(first, end);
}

} // namespace weft::perf
