// The fixture of the suites that move bytes with a Mover.
#pragma once

#include "support.h"

#include <gtest/gtest.h>

#include <deque>

namespace weft::test {

using uct::Hint;
using uct::Key;
using uct::Segment;

constexpr std::size_t target_size = 12 * mib;
constexpr std::size_t target_seed = 1;

/// What the owner of the memory can be asked to do. It answers with a key, or with a checksum.
enum class Order : std::uint8_t { expose, allocate, revoke, sum, close };

/// The passive side: a worker's end of the link, and one region.
class Owner {
public:
    explicit Owner(uct::Bare& worker) : worker_(worker)
    {
        end_.link = worker.accept();
        end_.start();
    }

    ByteVector obey(Order order)
    {
        ByteVector answer;
        if (order == Order::expose || order == Order::allocate) {
            append(answer, bytes_of(open(order)));
            return answer;
        }
        if (order == Order::revoke) {
            region_.reset();
        } else if (order == Order::close) {
            end_.link->close();
        }
        const bool is_shared = region_ && region_->key().file_offset != 0;
        const Bytes bytes(is_shared ? pointer_to(region_->key().address) : own_.data(),
                          target_size);
        append(answer, bytes_of(sum_of(bytes)));
        return answer;
    }

    static std::size_t sum_of(Bytes bytes)
    {
        return std::hash<std::string_view>{}(
            {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    }

private:
    Key open(Order order)
    {
        region_.reset();
        region_ = order == Order::expose
                      ? worker_.memory().expose(own_.data(), target_size, all_rights)
                      : worker_.memory().allocate(target_size, all_rights);
        worker_.publish(*region_);
        copy_bytes(pointer_to(region_->key().address), pattern(target_size, target_seed));
        return region_->key();
    }

    uct::Bare& worker_;
    ByteVector own_ = ByteVector(target_size);
    std::unique_ptr<uct::Region> region_;
    End end_;
};

struct Setting {
    const char* name;
    Kind kind;
    bool forks;
    bool peer_progresses;
};

inline std::ostream& operator<<(std::ostream& out, const Setting& setting)
{
    return out << setting.name;
}

inline void serve(const Channel& channel, const Kind& kind, bool progresses)
{
    const auto worker = kind.open();
    channel.send(worker->address());
    Owner owner(*worker);
    for (;;) {
        while (progresses && !channel.has_input()) {
            if (worker->transport().progress() == 0) {
                std::this_thread::yield();
            }
        }
        channel.send(owner.obey(load<Order>(channel.receive().data())));
    }
}

class MoverTest : public testing::TestWithParam<Setting> {
protected:
    void SetUp() override
    {
        if (GetParam().forks) {
            child = std::make_unique<Child>([](const Channel& channel) {
                serve(channel, GetParam().kind, GetParam().peer_progresses);
            });
        }
        workers = std::make_unique<Workers>(GetParam().kind, true);
        end.link =
            workers->near().connect(child ? child->channel().receive() : workers->far().address());
        owner = child ? nullptr : std::make_unique<Owner>(workers->far());
        end.start();
        if (!mover().describe().can_get || !mover().describe().can_put) {
            GTEST_SKIP() << mover().describe().limit.text();
        }
        open(Order::expose);
    }

    uct::Mover& mover() const { return *end.link->mover(); }
    static bool is_rdma() { return GetParam().kind.is_rdma(); }

    ByteVector ask(Order order) const
    {
        if (child) {
            child->channel().send(bytes_of(order));
        }
        return child ? child->channel().receive() : owner->obey(order);
    }

    std::size_t target_sum(Order order = Order::sum) const
    {
        return load<std::size_t>(ask(order).data());
    }

    void open(Order order)
    {
        key = load<Key>(ask(order).data());
        mapping = mover().import_key(key);
        expected = pattern(target_size, target_seed);
    }

    Segment segment(std::size_t local_offset, std::size_t remote_offset, std::size_t length) const
    {
        return {address_of(local.data()) + local_offset, key.address + remote_offset, length};
    }

    Segment whole() const { return segment(0, 0, target_size); }

    Operation& post(bool is_put, std::vector<Segment> list, Hint hint = Hint::now)
    {
        Operation& operation = operations.emplace_back(std::move(list), key.name);
        operation.keys = &key.adapters;
        operation.started(is_put ? mover().put(operation, hint) : mover().get(operation, hint));
        return operation;
    }

    Status finish(const Operation& operation) const
    {
        EXPECT_TRUE(eventually([&] {
            progress();
            return operation.endings != 0;
        }));
        EXPECT_EQ(operation.endings, 1U);
        return operation.status;
    }

    void progress() const
    {
        GetParam().peer_progresses ? workers->progress() : workers->near().transport().progress();
    }

    /// Moves the list in one direction, and checks every byte on both sides.
    void check(bool is_put, const std::vector<Segment>& list, Hint hint = Hint::now)
    {
        ByteVector expected_local = local = pattern(target_size, operations.size() + 2);
        std::vector<Segment> placed;
        for (const auto& [here, there, length] : list) {
            placed.push_back(segment(here, there, length));
            std::byte* ours = expected_local.data() + here;
            std::byte* theirs = expected.data() + there;
            std::memcpy(is_put ? theirs : ours, is_put ? ours : theirs, length);
        }
        EXPECT_EQ(finish(post(is_put, placed, hint)), UCS_OK);
        EXPECT_TRUE(is_same(local, expected_local));
        EXPECT_EQ(target_sum(), Owner::sum_of(expected));
    }

    static bool is_same(Bytes one, Bytes other)
    {
        return std::memcmp(one.data(), other.data(), one.size()) == 0;
    }

    std::unique_ptr<Child> child;
    std::unique_ptr<Workers> workers;
    std::unique_ptr<Owner> owner;
    ByteVector local = pattern(target_size, 0);
    ByteVector expected;
    std::deque<Operation> operations;
    End end;
    Key key{};
    uct::RemoteMapping mapping;
};

} // namespace weft::test
