// An endpoint's byte stream, in which the boundaries of messages mean nothing.
#pragma once

#include "ucp/proto/recv_desc.h"

namespace weft::ucp {

class Stream final : public Hook<Stream>, RecvDesc::Listener, NonMovable {
public:
    /// Whether the application can read it.
    enum class Reader : std::uint8_t { awaited, present, gone };

    /// It is in `readable` while it has data that a reader has not asked for.
    Stream(Session& of_session, List<Stream>& readable) : session(of_session), readable_(readable)
    {}
    ~Stream() { set_reader(Reader::gone); }

    /// Once the reader has gone, data is dropped.
    void set_reader(Reader reader);

    /// `source` is another session only at the far end of a worker's connection to itself.
    void on_message(Session& source, const Arrival& arrival);
    /// For a request whose buffer is open.
    void post_receive(Request& request, const ucp_request_param_t& params);
    /// Takes out the first piece of data for the application to hold, or returns null.
    RecvDesc* take_piece(std::size_t& length);
    /// Gives waiting receives what has arrived.
    void feed();

    bool is_empty() const { return descs_.empty(); }
    /// Whether a receive would get bytes without the peer's help.
    bool has_data() const { return first_state() == RecvDesc::State::whole; }
    /// Whether a session is writing straight into the first receive's buffer.
    bool is_being_filled() const
    {
        return !receives_.empty() && receives_.front().as<Request::StreamRecv>().is_filling;
    }
    /// From the stream of a closed session, to one that never had a lane. No callback runs.
    void take_data_from(Stream& other);
    void end_receives(Status status);

    Session& session;

private:
    RecvDesc::State first_state() const
    {
        return descs_.empty() ? RecvDesc::State::arriving : descs_.front().state;
    }
    void on_arrived(RecvDesc& /*desc*/) override { feed(); }
    static void on_filled(void* filler, Status status, void* self);

    std::size_t ready_bytes(std::size_t enough);
    void read_into(Request& receive, std::size_t length);
    bool serve(Request& receive);
    Request* try_direct_filler(std::size_t length);
    void fetch_first_rts();
    void note_if_readable();

    List<Stream>& readable_;
    Reader reader_ = Reader::awaited;
    List<RecvDesc> descs_;
    std::size_t consumed_ = 0; ///< Of the first of them.
    List<Request, Queued> receives_;
};

} // namespace weft::ucp
