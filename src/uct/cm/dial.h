// The calling side of a handshake.
#pragma once

#include "uct/cm/handshake.h"
#include "uct/cm/socket_dir.h"

#include <list>
#include <optional>

namespace weft::uct {

/// Tries routes until one leads to the right worker. Routes of one transport overlap, a moment
/// apart, since a wrong one may stay silent; a worse transport is tried only when they all failed.
/// Use it under the service's lock.
class Dial : NonMovable {
public:
    struct Call {
        std::vector<Route> routes;
        std::uint64_t peer; ///< The uid that must answer, or 0 for any.
        Secret secret;
        Intent intent;
        ByteVector own_address; ///< Sent with the hello, unless it is empty.
        Clock::duration timeout;
        bool encrypts = false; ///< Even on a route whose connector does not.
    };

    /// A link, or an error, or neither if the call was crossed.
    struct Outcome {
        Connection connection;
        std::optional<Error> error;

        /// It allocates nothing once any Dial has been made.
        static Outcome out_of_memory();
    };

    /// `done` is called once, never from the constructor, and may destroy the Dial.
    Dial(Service& service, Call call, std::function<void(Outcome)> done);

    /// Until the hello the peer knows nothing of this call, so it can be dropped without a trace.
    bool has_sent_hello() const { return !attempts_.empty() && attempts_.front().challenge != 0; }

    /// The addresses of the socket that carried the hello.
    Connection addresses() const;

private:
    struct Attempt {
        std::size_t route = 0;
        Socket socket;
        bool is_greeted = false;
        std::uint64_t greetings_challenge = 0;
        std::optional<SocketDirCall> dir_call; ///< Until a route by SocketDir has a socket.
        std::uint64_t challenge = 0;           ///< Set by the hello, which ends all other attempts.
        RecordReader reader;
        std::optional<Service::Watch> watch;
        std::unique_ptr<PathProbe> probe;
        std::shared_ptr<const void> paths;
    };

    void try_next_routes();
    void open(std::size_t route);
    void watch(Attempt& attempt, int fd);
    template <class Step>
    void take_step(Step step);
    std::optional<Outcome> on_readable(Attempt& attempt);
    void give_up_on(const Attempt& attempt, const Error& error);
    bool read_greeting(Attempt& attempt) const;
    void send_hello(Attempt& attempt);
    std::optional<Outcome> read_reply(Attempt& attempt);
    bool begin_probe(Attempt& attempt, Connector& connector);
    void end_probe(Attempt& attempt, PathProbe::Result result);
    void retry_later(std::size_t route);
    void note_failure(std::size_t route, const Error& error);
    std::optional<Outcome> on_timer();
    Error failure_of_all() const;

    Service& service_;
    Call call_;
    std::function<void(Outcome)> done_;
    std::list<Attempt> attempts_;
    std::size_t next_route_ = 0;
    Status status_ = UCS_ERR_UNREACHABLE;
    std::vector<std::string> failures_;
    RouteErrors route_errors_;
    Clock::time_point started_ = Clock::now();
    Service::Timer timer_;
};

} // namespace weft::uct
