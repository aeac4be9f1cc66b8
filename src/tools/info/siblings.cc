#include "tools/info/siblings.h"

#include "ucs/base/non_movable.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>

namespace weft::info {
namespace {

std::array<Fd, 2> make_pair()
{
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw_errno("open a socket");
    }
    return {Fd(ends[0]), Fd(ends[1])};
}

/// Its life ends with its sockets, and this waits for that.
class Child : NonMovable {
public:
    explicit Child(const std::function<void()>& body) : pid_(fork())
    {
        if (pid_ < 0) {
            throw_errno("start a process");
        }
        if (pid_ == 0) {
            try {
                body();
            } catch (const std::exception&) {
                _exit(1); // Its line has told of it.
            }
            _exit(std::fflush(stdout) == 0 ? 0 : 1);
        }
    }

    ~Child() { waitpid(pid_, nullptr, 0); }

private:
    pid_t pid_;
};

} // namespace

std::string ask_siblings(const std::function<std::string(const Line&)>& asker,
                         const std::function<void(const Line&)>& answerer)
{
    std::fflush(stdout);
    std::array<Fd, 2> between = make_pair();
    const Child second([&] {
        between[0] = {};
        const Line line(std::move(between[1]));
        line.sharing_failure([&] { answerer(line); });
    });
    // However this ends, the second child sees this close before it is waited for.
    const Line to_second(std::move(between[0]));
    between[1] = {};
    std::array<Fd, 2> upward = make_pair();
    const Child first([&] {
        upward[0] = {};
        const Line parent(std::move(upward[1]));
        parent.sharing_failure([&] { parent.send(asker(to_second)); });
    });
    upward[1] = {};
    return Line(std::move(upward[0])).receive();
}

} // namespace weft::info
