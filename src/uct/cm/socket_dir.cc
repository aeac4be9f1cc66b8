#include "uct/cm/socket_dir.h"

#include "ucs/base/text.h"
#include "ucs/os/hash.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cinttypes>

namespace weft::uct {
namespace {

/// A visitor's file is "DIRECTORY/weft-DOOR-RANDOM".
constexpr std::size_t max_directory =
    sizeof sockaddr_un::sun_path - sizeof "/weft-0123456789abcdef-01234567";

constinit ProcessMutex lobbies_mutex;

/// Under the mutex. Never destroyed, since contexts may outlive static destructors.
List<SocketDir>& lobbies()
{
    static auto& all = *new List<SocketDir>;
    return all;
}

std::string door_name(std::uint64_t name)
{
    return format("weft-%016" PRIx64, name);
}

Fd open_directory(const std::string& path)
{
    return Fd::or_throw(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                        "open " + path + " (UCX_SHM_SOCKET_DIR)");
}

/// Then whoever may enter was let in on purpose. Any other serves each user apart.
bool is_private(const Fd& directory)
{
    struct stat info = {};
    return fstat(directory.get(), &info) == 0 && (info.st_mode & S_IRWXO) == 0;
}

/// The byte of the directory that stands for a door.
struct flock byte_for(const Fd& directory, std::string_view door, short type)
{
    const Secret user{is_private(directory) ? 0 : geteuid(), 0};
    const std::uint64_t hash = keyed_hash(user, bytes_at(door.data(), door.size()));
    return {type, SEEK_SET, static_cast<off_t>(hash >> 2), 1, 0};
}

bool set_lock(const Fd& directory, std::string_view door, short type)
{
    struct flock byte = byte_for(directory, door, type);
    return fcntl(directory.get(), F_OFD_SETLK, &byte) == 0;
}

bool is_answered(const Fd& directory, std::string_view door)
{
    struct flock byte = byte_for(directory, door, F_WRLCK);
    return fcntl(directory.get(), F_OFD_GETLK, &byte) == 0 && byte.l_type != F_UNLCK;
}

Fd watch_directory(const std::string& path)
{
    Fd events(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    if (!events || inotify_add_watch(events.get(), path.c_str(), IN_ATTRIB) < 0) {
        const Error error = errno_error("watch " + path + " (UCX_SHM_SOCKET_DIR)");
        throw Error(error.status(), error.what(), "see also 'sysctl fs.inotify'");
    }
    return events;
}

} // namespace

SocketDir::Listener::Listener(SocketDir& lobby, std::uint64_t name, Handler handler)
    : lobby_(lobby), name_(door_name(name))
{
    const Service::Lock held = lobby.service_.lock();
    const auto entry = lobby.doors_.emplace(name_, std::move(handler)).first;
    if (!set_lock(lobby.locks_, name_, F_RDLCK)) {
        lobby.doors_.erase(entry);
        throw_errno("lock " + lobby.directory_ + " (UCX_SHM_SOCKET_DIR)");
    }
}

SocketDir::Listener::~Listener()
{
    const Service::Lock held = lobby_.service_.lock();
    set_lock(lobby_.locks_, name_, F_UNLCK);
    lobby_.doors_.erase(name_);
}

void SocketDir::check_directory(std::string_view directory)
{
    if (directory.size() > max_directory || (!directory.empty() && directory.front() != '/')) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    format("expected an absolute path of at most %zu bytes", max_directory));
    }
}

SocketDir::SocketDir(Service& service, std::string directory)
    : service_(service), directory_(std::move(directory)), locks_(open_directory(directory_)),
      events_(watch_directory(directory_)), in_child_([this] {
          locks_ = {};
          unlink();
      }),
      watch_(service, events_.get(), EPOLLIN, [this] { read_events(); })
{
    const std::lock_guard held(lobbies_mutex);
    lobbies().push_back(*this);
}

SocketDir::~SocketDir()
{
    const std::lock_guard held(lobbies_mutex);
    unlink();
}

std::unique_ptr<SocketDir::Listener> SocketDir::listen(Service& service, std::uint64_t name,
                                                       Handler handler)
{
    std::unique_lock held(lobbies_mutex);
    for (SocketDir& lobby : lobbies()) {
        if (&lobby.service_ == &service) {
            held.unlock();
            return std::make_unique<Listener>(lobby, name, std::move(handler));
        }
    }
    return nullptr;
}

SocketAddress SocketDir::find(std::uint64_t name)
{
    const std::string door = door_name(name);
    const std::lock_guard held(lobbies_mutex);
    for (const SocketDir& lobby : lobbies()) {
        if (is_answered(open_directory(lobby.directory_), door)) {
            return SocketAddress::of_path(lobby.directory_ + "/" + door);
        }
    }
    return {};
}

/// An event that is lost does no harm, since visitors knock again.
void SocketDir::read_events()
{
    alignas(inotify_event) std::array<char, 4096> events{};
    const ssize_t length = read(events_.get(), events.data(), events.size());
    for (ssize_t at = 0; at < length;) {
        const auto& event = *reinterpret_cast<const inotify_event*>(events.data() + at);
        if (event.len != 0) {
            call_back(event.name);
        }
        at += static_cast<ssize_t>(sizeof event + event.len);
    }
}

/// The file goes whatever happens, which refuses the visitor or tidies up after a dead one.
void SocketDir::call_back(const std::string& file)
{
    const auto door = doors_.find(std::string_view(file).substr(0, file.rfind('-')));
    const std::string path = directory_ + "/" + file;
    struct stat info = {};
    if (door == doors_.end() || lstat(path.c_str(), &info) != 0 || !S_ISSOCK(info.st_mode)) {
        return;
    }
    const SocketAddress visitor = SocketAddress::of_path(path);
    Fd socket = try_open_socket(AF_UNIX);
    const bool is_connected = socket && connect(socket.get(), visitor.get(), visitor.size()) == 0;
    ::unlink(path.c_str());
    if (is_connected) {
        door->second(std::move(socket));
    }
}

SocketDirCall::File::~File()
{
    unlink(path.c_str());
}

SocketDirCall::SocketDirCall(const SocketAddress& door)
    : door_(door.text()), file_{door_ + format("-%08x", static_cast<unsigned>(random_word()))},
      listener_(open_socket(AF_UNIX))
{
    fchmod(listener_.get(), S_IRUSR | S_IWUSR);
    bind_socket(listener_, SocketAddress::of_path(file_.path));
    if (::listen(listener_.get(), 1) != 0) {
        throw_errno("listen on " + file_.path);
    }
    knock();
}

Fd SocketDirCall::take_connection() const
{
    Fd socket = accept_on(listener_.get());
    if (!socket && !would_block()) {
        throw_errno("accept a connection");
    }
    return socket;
}

/// The change of mode is what the other side sees.
void SocketDirCall::knock() const
{
    const std::size_t slash = door_.rfind('/');
    const Fd directory = open_directory(door_.substr(0, slash + 1));
    const bool is_waiting = is_answered(directory, std::string_view(door_).substr(slash + 1)) &&
                            chmod(file_.path.c_str(), is_private(directory) ? 0666 : 0600) == 0;
    if (!is_waiting && !wait_for(fd(), POLLIN, 0)) {
        throw Error(UCS_ERR_NOT_CONNECTED, "cannot connect: the peer is gone or has refused");
    }
}

} // namespace weft::uct
