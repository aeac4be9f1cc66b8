#include "agent/stores.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cinttypes>

namespace weft::agent::detail {
namespace {

/// The flags that change what a read or a write does. O_SYNC includes O_DSYNC. A file that is
/// opened anew keeps them, and regions share a descriptor only if they agree in them.
constexpr int lasting_flags = O_ACCMODE | O_DIRECT | O_SYNC | O_NOATIME;

int flags_of(int fd, const std::string& name)
{
    const int flags = fcntl(fd, F_GETFL);
    if (flags < 0) {
        throw_errno("use " + name);
    }
    return flags;
}

/// O_NONBLOCK keeps a FIFO from holding up the call, before it can be refused.
Fd open_path(const std::string& path, int flags, const std::string& name)
{
    const std::string action = "open " + name + ((flags & O_DIRECT) != 0 ? " with O_DIRECT" : "");
    Fd fd =
        checked_fd(::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600), action);
    if (fcntl(fd.get(), F_SETFL, flags) != 0) {
        throw_errno(action);
    }
    return fd;
}

Fd open_by_name(const FileSpec& file)
{
    require(file.path.find('\0') == std::string::npos, "a path cannot hold a null character");
    return open_path(file.path,
                     (file.read_only ? O_RDONLY : O_RDWR) | (file.create ? O_CREAT : 0) |
                         (file.direct ? O_DIRECT : 0),
                     file.path);
}

/// A duplicate shares its flags with the caller's, so other flags need the file opened anew.
/// With O_APPEND, every write would land at the end.
Fd open_by_descriptor(const FileSpec& file, const std::string& name)
{
    const int flags = flags_of(file.fd, name);
    if ((flags & (O_APPEND | O_PATH)) == 0 && (!file.direct || (flags & O_DIRECT) != 0)) {
        return checked_fd(fcntl(file.fd, F_DUPFD_CLOEXEC, 0), "duplicate " + name);
    }
    const int kept = flags & lasting_flags & ~(file.read_only ? O_ACCMODE : 0);
    return open_path("/proc/self/fd/" + std::to_string(file.fd),
                     kept | (file.direct ? O_DIRECT : 0), name + " anew through /proc");
}

} // namespace

Stores::Stores(const Options& options) : posix_settings_(options.posix), obj_settings_(options.obj)
{}

std::shared_ptr<const OpenStore> Stores::open(const FileSpec& file)
{
    require(file.path.empty() != (file.fd < 0), "a file region needs a path or an fd, not both");
    backend_for(Kind::file);
    const std::string name = file.fd < 0 ? file.path : "descriptor " + std::to_string(file.fd);
    Fd fd = file.fd < 0 ? open_by_name(file) : open_by_descriptor(file, name);
    const int flags = flags_of(fd.get(), name);
    struct stat status {};
    std::uint64_t size = unbounded;
    if (fstat(fd.get(), &status) != 0 ||
        (S_ISBLK(status.st_mode) && ioctl(fd.get(), BLKGETSIZE64, &size) != 0)) {
        throw_errno("examine " + name);
    }
    require(S_ISREG(status.st_mode) || S_ISBLK(status.st_mode),
            "cannot register " + name + ": it is neither a regular file nor a block device");
    const bool read_only = file.read_only || (flags & O_ACCMODE) == O_RDONLY;
    const Store store{S_ISBLK(status.st_mode) ? Kind::blk : Kind::file, name, fd.get(),
                      (flags & O_DIRECT) != 0};
    return share(format("%ju:%ju:%d:%d", std::uintmax_t{status.st_dev},
                        std::uintmax_t{status.st_ino}, flags & lasting_flags,
                        static_cast<int>(read_only)),
                 {store, 0, read_only, size, std::move(fd)});
}

std::shared_ptr<const OpenStore> Stores::open(const ObjectSpec& object)
{
    require(!object.bucket.empty() && !object.key.empty(),
            "an object region needs a bucket and a key");
    require(object.bucket.find('/') == std::string::npos,
            "the bucket '" + object.bucket + "' has a slash; put what follows it in the key");
    backend_for(Kind::obj);
    const std::string name = "s3://" + object.bucket + "/" + object.key;
    return share(name, {{Kind::obj, name, -1, false, object.bucket, object.key}});
}

std::shared_ptr<const OpenStore> Stores::share(const std::string& identity, OpenStore fresh)
{
    const std::lock_guard held(mutex_);
    if (open_.size() > prune_at_) {
        std::erase_if(open_, [](const auto& entry) { return entry.second.expired(); });
        prune_at_ = 2 * open_.size();
    }
    std::shared_ptr<const OpenStore> store = open_[identity].lock();
    if (!store) {
        fresh.device = ++last_device_;
        open_[identity] = store = std::make_shared<OpenStore>(std::move(fresh));
    }
    return store;
}

std::shared_ptr<Backend> Stores::backend_for(Kind kind)
{
    const std::lock_guard held(mutex_);
    if (is_closed_) {
        throw Error(Errc::closed, "the agent is closed");
    }
    std::shared_ptr<Backend>& backend = kind == Kind::obj ? obj_ : posix_;
    if (!backend) {
        backend = kind == Kind::obj ? make_obj_backend(obj_settings_)
                                    : make_posix_backend(posix_settings_);
    }
    return backend;
}

void Stores::close()
{
    const std::lock_guard held(mutex_);
    is_closed_ = true;
    posix_.reset();
    obj_.reset();
}

std::shared_ptr<Operation> start_on(const std::shared_ptr<Backend>& backend, Op op,
                                    std::span<const Access> accesses, Done done,
                                    const Versions& versions)
{
    struct Held {
        std::shared_ptr<Backend> backend;
        std::unique_ptr<Operation> operation;
    };
    const auto held = std::make_shared<Held>();
    held->backend = backend;
    held->operation = backend->start(op, accesses, versions, std::move(done));
    return {held, held->operation.get()};
}

void require_whole_stores(const Plan& plan)
{
    std::map<const Store*, std::uint64_t> written;
    for (const Slice& slice : plan.slices) {
        written[slice.remote->store] += slice.bytes;
    }
    for (const Slice& slice : plan.slices) {
        const std::uint64_t length = slice.remote->info.length;
        if (const std::uint64_t covered = written[slice.remote->store];
            covered < length && length != INT64_MAX) {
            throw Error(Errc::invalid_argument,
                        format("cannot write %s: a write replaces the whole object, but this one "
                               "covers %" PRIu64 " of its %" PRIu64 " registered bytes; write "
                               "them all, or register it with its new length or with none",
                               slice.remote->store->name.c_str(), covered, length));
        }
    }
}

} // namespace weft::agent::detail
