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

/// One context's presence in the directory. It must outlive its doors.
class SocketDir : public Hook<SocketDir>, NonMovable {
public:
    using Handler = std::function<void(Fd visitor)>;

    /// Answers to a name while it lives. The handler runs under the service's lock.
    class Listener : NonMovable {
    public:
        Listener(SocketDir& lobby, std::uint64_t name, Handler handler);
        ~Listener();

    private:
        SocketDir& lobby_;
        std::string name_;
    };

    /// Throws unless sockets in it have addresses that are short enough.
    static void check_directory(std::string_view directory);

    SocketDir(Service& service, std::string directory);
    ~SocketDir();

    /// Null unless the service's context has a lobby.
    static std::unique_ptr<Listener> listen(Service& service, std::uint64_t name, Handler handler);
    /// What to visit, if somebody answers to `name` in a lobby of this process; or else empty.
    static SocketAddress find(std::uint64_t name);

private:
    void read_events();
    void call_back(const std::string& file);

    Service& service_;
    std::string directory_;
    Fd locks_;
    Fd events_;
    std::map<std::string, Handler, std::less<>> doors_; ///< Guarded by the service's lock.
    InForkedChild in_child_;
    Service::Watch watch_;
};

/// A call at a door.
class SocketDirCall : NonMovable {
public:
    explicit SocketDirCall(const SocketAddress& door);

    /// Readable once the other side has connected.
    int fd() const { return listener_.get(); }
    /// Empty until then.
    Fd take_connection() const;
    /// Throws if it never will. Nothing signals that, so the caller repeats this while it waits.
    void knock() const;

private:
    struct File {
        ~File();
        std::string path;
    };

    std::string door_;
    File file_;
    Fd listener_;
};

} // namespace weft::uct
