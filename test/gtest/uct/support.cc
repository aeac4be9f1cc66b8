#include "support.h"

#include "uct/shm/link.h"

#include <sys/mman.h>

#include <algorithm>
#include <fstream>
#include <list>

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

namespace weft::test {

ByteVector pattern(std::size_t length, std::size_t seed)
{
    // A prime period, so that no piece is mistaken for one a page or a chunk away.
    ByteVector bytes(length);
    std::size_t filled = std::min<std::size_t>(length, 251);
    for (std::size_t i = 0; i < filled; ++i) {
        bytes[i] = static_cast<std::byte>((i * 7 + seed) % 251 + 1);
    }
    for (; filled < length; filled *= 2) {
        std::memcpy(&bytes[filled], bytes.data(), std::min(filled, length - filled));
    }
    return bytes;
}

std::size_t resident_segment_bytes()
{
    std::ifstream maps("/proc/self/maps");
    std::string line;
    while (std::getline(maps, line) && line.find("weft-link") == std::string::npos) {
    }
    std::vector<unsigned char> pages(sizeof(uct::shm::SharedState) / page_size() + 1);
    if (mincore(pointer_to(std::stoull(line, nullptr, 16)), sizeof(uct::shm::SharedState),
                pages.data()) != 0) {
        throw_errno("count a link's pages");
    }
    return page_size() * static_cast<std::size_t>(std::count(pages.begin(), pages.end(), 1));
}

Error error_of(const std::function<void()>& action)
{
    try {
        action();
    } catch (const Error& error) {
        return error;
    }
    return {UCS_OK, "no error"};
}

bool mentions(const Error& error, std::string_view text)
{
    return std::string_view(error.what()).find(text) != std::string_view::npos;
}

ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name)
{
    if (const char* before = getenv(name)) {
        before_ = before;
    }
    setenv(name, value, 1);
}

ScopedVariable::~ScopedVariable()
{
    before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_);
}

std::unique_ptr<uct::Bare> Kind::open(bool sleeps) const
{
    const ScopedVariable family("UCX_TCP_AF_PRIO", families);
    std::list<ScopedVariable> more;
    if (threads != 0) {
        more.emplace_back("UCX_TCP_STREAMS", std::to_string(threads).c_str());
        more.emplace_back("UCX_COPY_THREADS", std::to_string(threads).c_str());
        more.emplace_back("UCX_TCP_ENCRYPT", encrypts ? "y" : "n");
    }
    return std::make_unique<uct::Bare>(transport, name.starts_with("tcp") ? "lo" : "", sleeps);
}

std::ostream& operator<<(std::ostream& out, const Kind& kind)
{
    return out << kind.name;
}

void await_readiness(uct::Link& link)
{
    const bool is_ready = eventually([&] {
        uct::Completion unused{};
        const Status status = link.flush(unused);
        unused.unlink();
        return status == UCS_OK;
    });
    if (!is_ready) {
        throw Error(UCS_ERR_TIMED_OUT, "a link did not get ready");
    }
}

void Recorder::on_message(uct::MessageId id, Bytes data) noexcept
{
    messages.push_back({id, {}});
    append(messages.back().data, data);
    called();
}

MutableBytes Recorder::on_bulk(const uct::Bulk& bulk) noexcept
{
    if (unfinished.data.empty()) {
        unfinished = {bulk.id, ByteVector(bulk.header.size() + bulk.length)};
        copy_bytes(unfinished.data.data(), bulk.header);
    }
    called();
    const MutableBytes rest = MutableBytes(unfinished.data).last(bulk.length - bulk.offset);
    return rest.first(std::min(max_piece, rest.size()));
}

void Recorder::on_landed(const uct::Bulk& bulk, std::size_t length) noexcept
{
    ++landings;
    if (bulk.offset + length == bulk.length) {
        messages.push_back(std::exchange(unfinished, {}));
    }
}

void Recorder::on_writable() noexcept
{
    ++writables;
    called();
}

void Recorder::on_error(Status status) noexcept
{
    errors.push_back(status);
    called();
}

void Recorder::called() const
{
    if (after_call) {
        after_call();
    }
}

Status End::send(const Message& message, uct::Hint hint)
{
    std::byte* room = link->reserve(message.data.size());
    if (room == nullptr) {
        return UCS_ERR_NO_RESOURCE;
    }
    copy_bytes(room, message.data);
    return link->commit(message.id, message.data.size(), hint);
}

void open_streams(End& from, End& to, const std::function<void()>& progress)
{
    static const ByteVector payload = pattern(128 * kib, 0);
    const bool are_open = eventually([&] {
        const bool is_sent = from.link->send_bulk(0, {}, payload, uct::Hint::now) >= UCS_OK;
        const auto has_come = [&] {
            progress();
            return !to.messages.empty();
        };
        const bool has_passed = is_sent && eventually(has_come);
        to.messages.clear();
        return has_passed && from.link->explain().back().starts_with("streams have");
    });
    if (!are_open) {
        throw Error(UCS_ERR_TIMED_OUT, "no stream has carried anything");
    }
    await_readiness(*from.link);
    from.writables = to.landings = 0;
}

Operation::Operation(std::vector<uct::Segment> parts, uct::RegionName name)
    : Transfer{}, list(std::move(parts))
{
    segments = list;
    region = name;
    done = [](Completion& self, Status result) { static_cast<Operation&>(self).started(result); };
}

void Operation::started(Status result)
{
    status = result;
    endings += result != UCS_INPROGRESS ? 1 : 0;
    if (result != UCS_INPROGRESS && after_end) {
        after_end();
    }
}

Workers::Workers(const Kind& kind, bool sleeps)
    : near_(kind.open(sleeps)), far_(kind.is_self() ? near_ : kind.open(sleeps))
{}

void Workers::join(End& near_end, End& far_end) const
{
    near_end.link = near_->connect(far_->address());
    far_end.link = far_->accept();
    await_readiness(*near_end.link);
    await_readiness(*far_end.link);
}

unsigned Workers::progress() const
{
    return near_->transport().progress() + far_->transport().progress();
}

bool Workers::progress_until(const std::function<bool()>& condition) const
{
    return eventually([&] {
        while (!condition() && progress() != 0) {
        }
        return condition();
    });
}

void Workers::settle() const
{
    for (int turn = 0; turn < 20; ++turn) {
        progress();
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
}

void Channel::send(Bytes bytes) const
{
    uct::send_record(socket_, bytes);
}

ByteVector Channel::receive() const
{
    ByteVector bytes(uct::max_address);
    const ssize_t length = wait_for(socket_.get(), POLLIN, patience.count())
                               ? recv(socket_.get(), bytes.data(), bytes.size(), 0)
                               : 0;
    if (length <= 0) {
        throw Error(UCS_ERR_TIMED_OUT, "the other process sent nothing");
    }
    bytes.resize(static_cast<std::size_t>(length));
    return bytes;
}

bool Channel::has_input() const
{
    return wait_for(socket_.get(), POLLIN, 0);
}

Child::Child(const std::function<void(const Channel&)>& body)
{
    need_second_process();
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) {
        throw_errno("open a channel");
    }
    pid_ = fork();
    close(ends[pid_ == 0 ? 0 : 1]);
    channel_ = Channel(Fd(ends[pid_ == 0 ? 1 : 0]));
    if (pid_ < 0) {
        throw_errno("fork");
    }
    if (pid_ > 0) {
        prctl(PR_SET_PTRACER, pid_); // Under Yama, a child may not otherwise copy from its parent.
        return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const Error error = error_of([&] { body(channel_); });
    if (error.status() != UCS_OK) {
        std::cerr << "child process: " << error.what() << '\n';
    }
    _exit(error.status() == UCS_OK ? 0 : 1);
}

void Child::kill()
{
    if (pid_ != 0) {
        ::kill(pid_, SIGKILL);
        waitpid(std::exchange(pid_, 0), nullptr, 0);
    }
}

int Child::wait()
{
    int status = -1;
    if (eventually([&] { return waitpid(pid_, &status, WNOHANG) == pid_; })) {
        pid_ = 0;
    }
    return status;
}

} // namespace weft::test
