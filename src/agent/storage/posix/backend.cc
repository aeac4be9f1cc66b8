// The back end for files and block devices.
#include "agent/storage/posix/work.h"
#include "agent/storage/settings_reader.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <unordered_map>
#include <utility>

namespace weft::agent::posix {
namespace {

/// What O_DIRECT demands of an access.
struct Alignment {
    std::uint64_t memory = 1;
    std::uint64_t block_size = 1;
};

void learn_alignment(const Store& store, Alignment& alignment)
{
#ifdef STATX_DIOALIGN
    struct statx status = {};
    if (statx(store.fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
        (status.stx_mask & STATX_DIOALIGN) && status.stx_dio_mem_align != 0) {
        alignment.memory = status.stx_dio_mem_align;
        alignment.block_size = status.stx_dio_offset_align;
        return;
    }
#endif
    int sector = 512; // The least that any disk needs. If it needs more, the kernel says so.
    if (store.kind == Kind::blk)
        ioctl(store.fd, BLKSSZGET, &sector);
    alignment.memory = alignment.block_size = sector;
}

Alignment alignment_of(const Store& store)
{
    Alignment alignment;
    if (store.direct)
        learn_alignment(store, alignment);
    return alignment;
}

[[noreturn]] void refuse(Op op, const Access& access, const std::string& reason)
{
    throw Error(Errc::invalid_argument,
                std::string("cannot ") + (op == Op::write ? "write " : "read ") +
                    std::to_string(access.length) + " bytes at offset " +
                    std::to_string(access.offset) + " of " + access.store->name + ": " + reason);
}

/// Checked at each post, since the application can set O_APPEND on a descriptor that it shares.
void refuse_appending(std::span<const Access> accesses)
{
    const Store* last = nullptr;
    for (const Access& access : accesses) {
        const bool is_new = std::exchange(last, access.store) != access.store;
        if (const int flags = is_new ? fcntl(last->fd, F_GETFL) : 0;
            flags > 0 && (flags & O_APPEND))
            refuse(Op::write, access,
                   "O_APPEND would put them at the end; leave it off while the file is registered");
    }
}

void check_access(Op op, const Access& access, const Alignment& alignment)
{
    constexpr std::uint64_t max_offset = INT64_MAX;
    if (access.length > max_offset || access.offset > max_offset - access.length)
        refuse(op, access, "no file is that long");
    if (!access.store->direct)
        return;
    if (access.offset % alignment.block_size != 0 || access.length % alignment.block_size != 0)
        refuse(op, access,
               "O_DIRECT needs offsets and lengths that are multiples of " +
                   std::to_string(alignment.block_size) + "; align them, or do without it");
    if (reinterpret_cast<std::uintptr_t>(access.host) % alignment.memory != 0)
        refuse(op, access,
               "O_DIRECT needs memory that is aligned to " + std::to_string(alignment.memory) +
                   "; align it, or do without O_DIRECT");
}

std::unique_ptr<Engine> make_engine(const Settings& settings)
{
    const SettingsReader reader("POSIX", settings, {"engine", "rings", "queue_depth", "threads"});
    const auto engine = reader.find("engine").choice({"auto", "uring", "threads"});
    const unsigned rings = reader.find("rings").number(4, 1, 256);
    const unsigned depth = reader.find("queue_depth").number(128, 1, 4096);
    const unsigned threads = reader.find("threads").number(16, 1, 1024);
    try {
        if (engine != "threads")
            return make_ring_engine(rings, depth);
    } catch (const Error& error) {
        if (engine == "uring" || error.code() != Errc::unsupported)
            throw;
    }
    return make_pool_engine(threads);
}

struct FileOperation : Operation {
    void cancel() noexcept override { *stop = true; }

    std::shared_ptr<StopFlag> stop = std::make_shared<StopFlag>(false);
};

class FileBackend : public Backend {
public:
    explicit FileBackend(const Settings& settings) : engine_(make_engine(settings)) {}

    Traits traits() const override { return {}; }

    void check(Op op, std::span<const Access> accesses) const override
    {
        if (op == Op::write)
            refuse_appending(accesses);
        std::unordered_map<const Store*, Alignment> known;
        for (const Access& access : accesses) {
            const auto [entry, is_new] = known.try_emplace(access.store);
            if (is_new)
                entry->second = alignment_of(*access.store);
            check_access(op, access, entry->second);
        }
    }

    std::unique_ptr<Operation> start(Op op, std::span<const Access> accesses, const Versions&,
                                     Done done) override
    {
        if (op == Op::write)
            refuse_appending(accesses);
        auto operation = std::make_unique<FileOperation>();
        WorkQueue work{std::make_shared<Work>(op, accesses, operation->stop)};
        work.front()->report_to(std::move(done));
        engine_->submit(std::move(work));
        return operation;
    }

private:
    std::unique_ptr<Engine> engine_;
};

} // namespace
} // namespace weft::agent::posix

std::unique_ptr<weft::agent::Backend> weft::agent::make_posix_backend(const Settings& settings)
{
    return std::make_unique<posix::FileBackend>(settings);
}
