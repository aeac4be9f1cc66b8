// The back end for objects on an S3 server.
#include "agent/storage/s3/work.h"

#include <algorithm>

namespace weft::agent::s3 {
namespace {

constexpr std::size_t max_key_length = 1024;

[[noreturn]] void refuse(Op op, const Store& store, const std::string& reason)
{
    throw Error(Errc::invalid_argument,
                (op == Op::read ? "cannot read " : "cannot write ") + store.name + ": " + reason);
}

bool is_bucket_name(const std::string& name)
{
    const auto alphanumeric = [](char c) {
        return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    };
    return !name.empty() && alphanumeric(name[0]) &&
           std::all_of(name.begin(), name.end(),
                       [&](char c) { return alphanumeric(c) || c == '-' || c == '.' || c == '_'; });
}

void check_name(Op op, const Store& store)
{
    if (!is_bucket_name(store.bucket))
        refuse(
            op, store,
            "a bucket's name starts with a letter or digit, and has only those, '-', '.' and '_'");
    if (store.key.empty() || store.key.size() > max_key_length)
        refuse(op, store, "a key has from 1 to 1024 bytes");
}

/// `before` is the extent that comes before it, if that is of the same object.
void check_replacement(const Extent& extent, const Extent* before)
{
    const std::uint64_t covered = before ? before->length : 0;
    if (before || extent.offset != 0)
        refuse(Op::write, *extent.store,
               "a write replaces the whole object, but this one " +
                   (extent.offset < covered
                        ? "covers offset " + std::to_string(extent.offset) + " twice"
                        : "leaves out offset " + std::to_string(covered)) +
                   "; give each byte once, from offset 0");
    if (extent.length > max_parts * max_part_size)
        refuse(Op::write, *extent.store, "it would be longer than 10,000 parts of 5 GiB");
}

class ObjectOperation : public Operation {
public:
    explicit ObjectOperation(Client& client) : client_(client) {}

    void cancel() noexcept override
    {
        *stop = true;
        client_.sweep();
    }

    std::shared_ptr<StopFlag> stop = std::make_shared<StopFlag>(false);

private:
    Client& client_;
};

class ObjectBackend : public Backend {
public:
    explicit ObjectBackend(const Settings& settings) : client_(settings) {}

    Traits traits() const override { return {.replaces_stores = true}; }

    void check(Op op, std::span<const Access> accesses) const override
    {
        const Extent* last = nullptr;
        for (const Extent& extent : join(accesses)) {
            check_name(op, *extent.store);
            if (op == Op::write)
                check_replacement(
                    extent, last && same_object(*last->store, *extent.store) ? last : nullptr);
            last = &extent;
        }
    }

    std::unique_ptr<Operation> start(Op op, std::span<const Access> accesses,
                                     const Versions& versions, Done done) override
    {
        auto operation = std::make_unique<ObjectOperation>(client_);
        const auto work = std::make_shared<Work>(client_, op, operation->stop, versions);
        Calls calls = work->plan(accesses);
        work->report_to(std::move(done));
        client_.send(std::move(calls));
        return operation;
    }

private:
    Client client_;
};

} // namespace
} // namespace weft::agent::s3

std::unique_ptr<weft::agent::Backend> weft::agent::make_obj_backend(const Settings& settings)
{
    return std::make_unique<s3::ObjectBackend>(settings);
}
