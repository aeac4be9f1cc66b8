// What the tests of both storage back ends share.
#pragma once

#include "agent/backend.h"

#include <gtest/gtest.h>

#include <future>
#include <thread>

namespace weft::agent::test {

using Outcome = std::optional<Error>;
using Accesses = std::vector<Access>;

inline constexpr std::size_t kib = 1 << 10;
inline constexpr std::size_t mib = 1 << 20;
inline constexpr std::chrono::seconds deadline(30);

/// Bytes that depend on their position and on `seed`, aligned for O_DIRECT.
class Data {
public:
    Data(std::size_t length, unsigned seed);

    std::byte* at(std::size_t offset = 0) const { return bytes_.get() + offset; }
    std::string_view text(std::size_t offset = 0, std::size_t length = SIZE_MAX) const;
    Access whole(const Store& store, std::uint64_t offset = 0) const
    {
        return {at(), &store, offset, length_};
    }

private:
    std::unique_ptr<std::byte, void (*)(void*)> bytes_;
    std::size_t length_;
};

/// An Operation, which has been checked and started as the agent would.
class Running {
public:
    Running(Backend& backend, Op op, Accesses accesses);
    ~Running();

    void cancel() { operation_->cancel(); }
    Outcome wait();

private:
    Accesses accesses_;
    std::shared_future<Outcome> outcome_;
    std::unique_ptr<Operation> operation_;
};

Outcome run(Backend& backend, Op op, Accesses accesses);
Outcome thrown_by(const std::function<void()>& action);

testing::AssertionResult succeeded(const Outcome& outcome);
testing::AssertionResult failed(const Outcome& outcome, Errc code, std::string_view words);
/// Unlike EXPECT_EQ, it does not print megabytes.
testing::AssertionResult same(std::string_view found, std::string_view expected);

/// A directory that is removed with all that is in it.
class Scratch {
public:
    Scratch();
    ~Scratch();

    std::string path(const std::string& name) const { return directory_ + '/' + name; }
    /// Returns its path.
    std::string write(const std::string& name, std::string_view contents) const;

private:
    std::string directory_;
};

} // namespace weft::agent::test
