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

/// A caller's socket file is "DIRECTORY/weft-NAME-RANDOM".
constexpr std::size_t max_directory =
    sizeof sockaddr_un::sun_path - sizeof "/weft-0123456789abcdef-01234567";

constinit ProcessMutex dirs_mutex;
constinit List<SocketDir> all_dirs;

std::string file_name(std::uint64_t name)
{
    return format("weft-%016" PRIx64, name);
}

Fd open_directory(const std::string& path)
{
    return Fd::or_throw(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                        "open " + path + " (UCX_SHM_SOCKET_DIR)");
}

/// Users meet each other only in a directory that is closed to the world, and so admits on purpose.
bool is_private(const Fd& directory)
{
    struct stat info = {};
    return fstat(directory.get(), &info) == 0 && (info.st_mode & S_IRWXO) == 0;
}

/// The byte of the directory whose lock shows that a listener is there.
struct flock byte_for(const Fd& directory, std::string_view listener, short type)
{
    const Secret user{is_private(directory) ? 0 : geteuid(), 0};
    const std::uint64_t hash = keyed_hash(user, bytes_at(listener.data(), listener.size()));
    return {type, SEEK_SET, static_cast<off_t>(hash >> 2), 1, 0};
}

bool set_lock(const Fd& directory, std::string_view listener, short type)
{
    struct flock byte = byte_for(directory, listener, type);
    return fcntl(directory.get(), F_OFD_SETLK, &byte) == 0;
}

bool has_listener(const Fd& directory, std::string_view listener)
{
    struct flock byte = byte_for(directory, listener, F_WRLCK);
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

SocketDir::Listener::Listener(SocketDir& dir, std::uint64_t name, Handler handler)
    : dir_(dir), name_(file_name(name))
{
    const Service::Lock held = dir.service_.lock();
    const auto entry = dir.listeners_.emplace(name_, std::move(handler)).first;
    if (!set_lock(dir.locks_, name_, F_RDLCK)) {
        dir.listeners_.erase(entry);
        throw_errno("lock " + dir.directory_ + " (UCX_SHM_SOCKET_DIR)");
    }
}

SocketDir::Listener::~Listener()
{
    const Service::Lock held = dir_.service_.lock();
    set_lock(dir_.locks_, name_, F_UNLCK);
    dir_.listeners_.erase(name_);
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
    const std::lock_guard held(dirs_mutex);
    all_dirs.push_back(*this);
}

SocketDir::~SocketDir()
{
    const std::lock_guard held(dirs_mutex);
    unlink();
}

std::unique_ptr<SocketDir::Listener> SocketDir::listen(Service& service, std::uint64_t name,
                                                       Handler handler)
{
    std::unique_lock held(dirs_mutex);
    for (SocketDir& dir : all_dirs) {
        if (&dir.service_ == &service) {
            held.unlock();
            return std::make_unique<Listener>(dir, name, std::move(handler));
        }
    }
    return nullptr;
}

SocketAddress SocketDir::find(std::uint64_t name)
{
    const std::string listener = file_name(name);
    const std::lock_guard held(dirs_mutex);
    for (const SocketDir& dir : all_dirs) {
        if (has_listener(open_directory(dir.directory_), listener)) {
            return SocketAddress::of_path(dir.directory_ + "/" + listener);
        }
    }
    return {};
}

/// An event that is lost does no harm, since a caller repeats notify() while it waits.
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

/// The file is removed whatever happens, which refuses the caller or tidies up after a dead one.
void SocketDir::call_back(const std::string& file)
{
    const auto listener = listeners_.find(std::string_view(file).substr(0, file.rfind('-')));
    const std::string path = directory_ + "/" + file;
    struct stat info = {};
    if (listener == listeners_.end() || lstat(path.c_str(), &info) != 0 ||
        !S_ISSOCK(info.st_mode)) {
        return;
    }
    const SocketAddress caller = SocketAddress::of_path(path);
    Fd socket = try_open_socket(AF_UNIX);
    const bool is_connected = socket && connect(socket.get(), caller.get(), caller.size()) == 0;
    ::unlink(path.c_str());
    if (is_connected) {
        listener->second(std::move(socket));
    }
}

SocketDirCall::File::~File()
{
    unlink(path.c_str());
}

SocketDirCall::SocketDirCall(const SocketAddress& target)
    : target_(target.text()), file_{target_ +
                                    format("-%08x", static_cast<unsigned>(random_word()))},
      listener_(open_socket(AF_UNIX))
{
    fchmod(listener_.get(), S_IRUSR | S_IWUSR);
    bind_socket(listener_, SocketAddress::of_path(file_.path));
    if (::listen(listener_.get(), 1) != 0) {
        throw_errno("listen on " + file_.path);
    }
    notify();
}

Fd SocketDirCall::take_connection() const
{
    Fd socket = accept_on(listener_.get());
    if (!socket && !would_block()) {
        throw_errno("accept a connection");
    }
    return socket;
}

/// Changing the file's mode raises the inotify event that the listener waits for.
void SocketDirCall::notify() const
{
    const std::size_t slash = target_.rfind('/');
    const Fd directory = open_directory(target_.substr(0, slash + 1));
    const bool is_waiting = has_listener(directory, std::string_view(target_).substr(slash + 1)) &&
                            chmod(file_.path.c_str(), is_private(directory) ? 0666 : 0600) == 0;
    if (!is_waiting && !wait_for(fd(), POLLIN, 0)) {
        throw Error(UCS_ERR_NOT_CONNECTED, "cannot connect: the peer is gone or has refused");
    }
}

} // namespace weft::uct
