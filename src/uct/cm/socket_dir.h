// How processes in different network namespaces meet, in a directory that they share.
//
// A socket file that stayed there would outlive a killed process. So it is the caller that listens,
// on a file that exists only until the other side has seen it and connected. Whoever answers to a
// name shows so by a lock on the directory, which the kernel ends with the process.
#pragma once

#include "ucs/os/fork.h"
#include "ucs/os/service.h"
#include "ucs/os/socket.h"

#include <memory>

namespace weft::uct {

/// One context's presence in the directory. It must outlive its listeners.
class SocketDir : public Hook<SocketDir>, NonMovable {
public:
    using Handler = std::function<void(Fd caller)>;

    /// Answers to a name while it lives. The handler runs under the service's lock.
    class Listener : NonMovable {
    public:
        Listener(SocketDir& dir, std::uint64_t name, Handler handler);
        ~Listener();

    private:
        SocketDir& dir_;
        std::string name_;
    };

    /// Throws unless sockets in it have addresses that are short enough.
    static void check_directory(std::string_view directory);

    SocketDir(Service& service, std::string directory);
    ~SocketDir();

    /// Null unless the service's context has a SocketDir.
    static std::unique_ptr<Listener> listen(Service& service, std::uint64_t name, Handler handler);
    /// What to call, if somebody answers to `name` in a SocketDir of this process; or else empty.
    static SocketAddress find(std::uint64_t name);

private:
    void read_events();
    void call_back(const std::string& file);

    Service& service_;
    std::string directory_;
    Fd locks_;
    Fd events_;
    std::map<std::string, Handler, std::less<>> listeners_; ///< Guarded by the service's lock.
    InForkedChild in_child_;
    Service::Watch watch_;
};

/// A call to a SocketDir::Listener.
class SocketDirCall : NonMovable {
public:
    explicit SocketDirCall(const SocketAddress& target);

    /// Readable once the other side has connected.
    int fd() const { return listener_.get(); }
    /// Empty until then.
    Fd take_connection() const;
    /// Asks the listener to connect, and throws if it is gone. Nothing signals its end, so the
    /// caller repeats this while it waits.
    void notify() const;

private:
    struct File {
        ~File();
        std::string path;
    };

    std::string target_;
    File file_;
    Fd listener_;
};

} // namespace weft::uct
