#include "tools/bench/peer.h"

#include "tools/bench/buffer.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <random>
#include <sstream>
#include <system_error>
#include <utility>

namespace weft::bench {
namespace {

using agent::Kind;

[[noreturn]] void throw_errno(const std::string& action)
{
    throw std::system_error(errno, std::generic_category(), "cannot " + action);
}

std::string rest_of(std::istringstream& words)
{
    words.ignore();
    return {std::istreambuf_iterator<char>(words), {}};
}

/// Each end of the private socket says one thing, and then shuts its half.
void say(int socket, std::string_view text)
{
    for (ssize_t sent = 0; !text.empty(); text.remove_prefix(sent))
        if ((sent = send(socket, text.data(), text.size(), MSG_NOSIGNAL)) < 0)
            throw_errno("talk to the peer");
    shutdown(socket, SHUT_WR);
}

std::string hear(int socket)
{
    std::string text;
    char buffer[4096];
    ssize_t length = 0;
    while ((length = read(socket, buffer, sizeof buffer)) > 0)
        text.append(buffer, length);
    if (length < 0 || text.empty())
        throw std::runtime_error("the peer did not start");
    return text;
}

class Server {
public:
    explicit Server(const Options& options)
        : agent(unique_name("target"), options.agent), timeout_(options.timeout)
    {}

    void run()
    {
        for (;;)
            for (const auto& [sender, message] : agent.notifications(agent::forever)) {
                if (message == "bye")
                    return;
                agent.notify(sender, answer(message));
            }
    }

    agent::Agent agent;

private:
    std::string answer(const std::string& request)
    {
        std::istringstream words(request);
        std::string verb;
        std::size_t length = 0;
        bool is_vram = false;
        bool agent_allocates = false;
        if (!(words >> verb >> length >> is_vram >> agent_allocates) || verb != "allocate")
            return "failed the request makes no sense; run the same weft-bench at both ends";
        try {
            const auto& info = buffer_
                                   .emplace(agent, is_vram ? Kind::vram : Kind::dram, length,
                                            agent_allocates, timeout_)
                                   .info();
            return "ready " + std::to_string(info.address) + ' ' + std::to_string(info.device) +
                   ' ' + agent.metadata();
        } catch (const std::exception& error) {
            return std::string("failed ") + error.what();
        }
    }

    std::chrono::seconds timeout_;
    std::optional<Buffer> buffer_;
};

/// Returns the child's exit status.
int serve_parent(int socket, const Options& options)
try {
    prctl(PR_SET_PDEATHSIG, SIGKILL); // If the parent has died already, hear() finds that out.
    const std::string parent = hear(socket);
    Server server(options);
    server.agent.add_peer(parent);
    say(socket, server.agent.metadata());
    server.run();
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "weft-bench: in the peer: %s\n", error.what());
    return 1;
}

/// Tells the target when the run is over, however it ends.
class Visit {
public:
    Visit(agent::Agent& agent, std::string name) : peer(std::move(name)), agent_(agent) {}
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

    ~Visit()
    {
        try {
            agent_.notify(peer, "bye");
        } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): it has gone already.
        }
    }

    const std::string peer;

private:
    agent::Agent& agent_;
};

class Peer : public Target {
public:
    Peer(agent::Agent& agent, std::string name, const Options& options)
        : visit_(agent, std::move(name))
    {
        agent.notify(visit_.peer, "allocate " +
                                      std::to_string(options.slots() * options.largest().bytes()) +
                                      (options.target_kind == Kind::vram ? " 1" : " 0") +
                                      (options.agent_allocates ? " 1" : " 0"));
        const auto answers = agent.notifications(options.timeout);
        if (answers.empty())
            throw std::runtime_error("the peer does not answer; check that it is a weft-bench");
        std::istringstream words(answers.front().message);
        if (std::string verb; !(words >> verb) || verb != "ready")
            throw std::runtime_error("the peer failed: " + rest_of(words));
        words >> memory_.address >> memory_.device;
        agent.add_peer(rest_of(words));
    }

    std::string owner() const override { return visit_.peer; }

    agent::Descriptor place(std::uint64_t number, std::uint64_t block_size) const override
    {
        return memory_.at(number * block_size, block_size);
    }

private:
    Visit visit_;
    agent::RegionInfo memory_;
};

} // namespace

std::string unique_name(const std::string& role)
{
    return role + '-' + std::to_string(std::random_device()());
}

void serve(const Options& options)
{
    Server server(options);
    std::printf("Listening on port %u\n",
                server.agent.listen(options.listen->host, options.listen->port, options.admission));
    std::fflush(stdout);
    server.run();
}

OwnPeer::OwnPeer(const Options& options) : timeout_(options.timeout)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 || (process_ = fork()) < 0)
        throw_errno("start a peer");
    const bool is_child = process_ == 0;
    close(ends[is_child ? 0 : 1]);
    socket_ = ends[is_child ? 1 : 0];
    if (is_child)
        std::exit(serve_parent(socket_, options));
    const timeval limit{options.timeout.count(), 0};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

OwnPeer::~OwnPeer()
{
    if (process_ > 0) {
        kill(process_, SIGKILL);
        waitpid(process_, nullptr, 0);
    }
    close(socket_);
}

std::string OwnPeer::introduce(agent::Agent& agent) const
{
    say(socket_, agent.metadata());
    return agent.add_peer(hear(socket_));
}

void OwnPeer::join()
{
    for (const auto limit = std::chrono::steady_clock::now() + timeout_;
         std::chrono::steady_clock::now() < limit; usleep(1000)) {
        int status = 0;
        if (waitpid(process_, &status, WNOHANG) == 0)
            continue;
        process_ = -1;
        if (status != 0)
            throw std::runtime_error("the peer failed while it was exiting");
        return;
    }
    throw std::runtime_error("the peer does not exit");
}

std::unique_ptr<Target> open_peer(agent::Agent& agent, std::string name, const Options& options)
{
    return std::make_unique<Peer>(agent, std::move(name), options);
}

} // namespace weft::bench
