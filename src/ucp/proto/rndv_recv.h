// The receiver's side of a rendezvous, from the moment that a receive has matched the RTS.
#pragma once

#include "ucp/copy/streamed.h"
#include "ucp/proto/peer.h"

namespace weft::ucp {

class RndvRecv final : public SessionOp {
public:
    enum class State : std::uint8_t {
        getting,
        sending_rtr,
        awaiting_put, ///< A FIN ends it. If the sender's put fails, `data` comes instead.
        awaiting_data,
        sending_fin,
        departing
    };

    RndvRecv(Request& owner, Session& with, std::uint64_t sender)
        : SessionOp(owner, with), sender_(sender)
    {}

    /// Gets the request's `info.length` bytes. If its result is bad already, the sender is only
    /// told that it may go on. `body` is what followed the RTS.
    void start(const Rts& rts, Bytes body);

    State state() const { return state_; }
    bool advance() override;
    void on_complete(Status status) override;
    bool on_fin(const Fin& fin) override;
    bool takes_data() const override
    {
        return state_ == State::awaiting_put || state_ == State::awaiting_data;
    }

private:
    bool try_engine(const Table::Range& choice, RemoteMemory& remote);
    void answer(State state, Protocol protocol, Engine engine);
    bool send_rtr();
    Copy& copy() { return copy_.get(session.worker.blocks, *this, Direction::get); }
    CopyEngine& engine() const { return *Peer::of(session).engines[engine_]; }
    Traffic& traffic()
    {
        return engine_ != Engine::streamed ? engine().traffic(copy()) : session.traffic();
    }

    State state_ = State::getting;
    Engine engine_ = Engine::streamed;
    bool takes_frag_refs_ = false;
    const std::uint64_t sender_;
    Pooled<Copy> copy_;
};

} // namespace weft::ucp
