#include "support.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

namespace weft::agent::test {

Data::Data(std::size_t length, unsigned seed)
    : bytes_(static_cast<std::byte*>(std::aligned_alloc(4096, (length / 4096 + 1) * 4096)),
             std::free),
      length_(length)
{
    auto* words = reinterpret_cast<std::uint64_t*>(at());
    for (std::uint64_t i = 0; i <= length / 8; i++)
        words[i] = (i + 1 + (std::uint64_t{seed} << 32)) * 0x9e3779b97f4a7c15 + seed;
}

std::string_view Data::text(std::size_t offset, std::size_t length) const
{
    return std::string_view(reinterpret_cast<const char*>(at()), length_).substr(offset, length);
}

Running::Running(Backend& backend, Op op, Accesses accesses) : accesses_(std::move(accesses))
{
    // A second call of Done would throw, and end the program.
    const auto promise = std::make_shared<std::promise<Outcome>>();
    outcome_ = promise->get_future();
    backend.check(op, accesses_);
    operation_ = backend.start(op, accesses_, {}, [promise](const Outcome& outcome) {
        promise->set_value(outcome ? Outcome(Error(outcome->code(), outcome->what())) : Outcome());
    });
}

Running::~Running()
{
    cancel();
    wait();
}

Outcome Running::wait()
{
    if (outcome_.wait_for(deadline) != std::future_status::ready) {
        ADD_FAILURE() << "an operation never ended";
        std::abort(); // Its buffers cannot be freed.
    }
    return outcome_.get();
}

Outcome run(Backend& backend, Op op, Accesses accesses)
{
    return Running(backend, op, std::move(accesses)).wait();
}

Outcome thrown_by(const std::function<void()>& action)
{
    try {
        action();
    } catch (const Error& error) {
        return error;
    }
    return std::nullopt;
}

testing::AssertionResult succeeded(const Outcome& outcome)
{
    return outcome ? testing::AssertionFailure() << outcome->what() : testing::AssertionSuccess();
}

testing::AssertionResult failed(const Outcome& outcome, Errc code, std::string_view words)
{
    if (!outcome)
        return testing::AssertionFailure() << "it succeeded";
    if (outcome->code() == code && std::string(outcome->what()).find(words) != std::string::npos)
        return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << "code " << static_cast<int>(outcome->code()) << ": " << outcome->what();
}

testing::AssertionResult same(std::string_view found, std::string_view expected)
{
    if (found == expected)
        return testing::AssertionSuccess();
    const auto at = std::mismatch(found.begin(), found.end(), expected.begin(), expected.end());
    return testing::AssertionFailure() << found.size() << " bytes and " << expected.size()
                                       << " differ at " << at.first - found.begin();
}

Scratch::Scratch() : directory_(testing::TempDir() + "weft-storage.XXXXXX")
{
    if (!mkdtemp(directory_.data()))
        throw std::runtime_error("cannot make " + directory_);
}

Scratch::~Scratch()
{
    std::error_code ignored;
    std::filesystem::remove_all(directory_, ignored);
}

std::string Scratch::write(const std::string& name, std::string_view contents) const
{
    std::ofstream(path(name), std::ios::binary) << contents;
    return path(name);
}

} // namespace weft::agent::test
