// Files, block devices and objects as targets.
#include "tools/bench/target.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace weft::bench {
namespace {

/// Places go round the regions in turn.
class Striped : public Target {
public:
    Striped(std::string owner, std::vector<agent::Region> regions)
        : owner_(std::move(owner)), regions_(std::move(regions))
    {}

    std::string owner() const override { return owner_; }

    agent::Descriptor place(std::uint64_t number, std::uint64_t block_size) const override
    {
        return regions_[number % regions_.size()].info().at(number / regions_.size() * block_size,
                                                            block_size);
    }

private:
    std::string owner_;
    std::vector<agent::Region> regions_;
};

class OpenFile {
public:
    OpenFile(int number, const std::string& action) : fd(number)
    {
        if (fd < 0)
            throw std::system_error(errno, std::generic_category(), "cannot " + action);
    }

    OpenFile(const OpenFile&) = delete;
    OpenFile& operator=(const OpenFile&) = delete;
    ~OpenFile() { close(fd); }

    const int fd;
};

/// It loses its name at once, so that not even a killed run leaves it behind.
agent::Region register_temporary(agent::Agent& agent, const Options& options)
{
    std::string path = options.path + "/weft-bench.XXXXXX";
    const OpenFile file(mkostemp(path.data(), O_CLOEXEC), "make a file in " + options.path);
    unlink(path.c_str());
    return agent.register_file({.fd = file.fd, .direct = options.direct});
}

/// Registering alone would take a device that is mounted, or a file that was named by mistake.
agent::Region register_device(agent::Agent& agent, const Options& options)
{
    const OpenFile device(open(options.path.c_str(), O_RDWR | O_EXCL | O_CLOEXEC),
                          "have " + options.path + " to itself");
    agent::Region region = agent.register_file({.fd = device.fd, .direct = options.direct});
    const std::uint64_t needed = options.slots() * options.largest().bytes();
    if (region.info().kind != agent::Kind::blk || region.info().length < needed)
        throw std::runtime_error(options.path + " is not a block device of " +
                                 std::to_string(needed) + " bytes or more");
    return region;
}

agent::Region register_file(agent::Agent& agent, const Options& options, std::size_t number)
{
    if (options.target_kind == agent::Kind::blk)
        return register_device(agent, options);
    if (!options.keep_files)
        return register_temporary(agent, options);
    return agent.register_file({.path = options.path + "/weft-bench." + std::to_string(number),
                                .create = true,
                                .direct = options.direct});
}

} // namespace

std::unique_ptr<Target> open_files(agent::Agent& agent, const Options& options)
{
    std::vector<agent::Region> files;
    while (files.size() < options.files)
        files.push_back(register_file(agent, options, files.size()));
    return std::make_unique<Striped>(agent.name(), std::move(files));
}

/// A write replaces an object, so each place is one.
std::unique_ptr<Target> open_objects(agent::Agent& agent, const Options& options)
{
    std::vector<agent::Region> objects;
    while (objects.size() < options.slots() * options.largest().batch_size)
        objects.push_back(agent.register_object(
            {.bucket = options.bucket, .key = options.prefix + std::to_string(objects.size())}));
    return std::make_unique<Striped>(agent.name(), std::move(objects));
}

} // namespace weft::bench
