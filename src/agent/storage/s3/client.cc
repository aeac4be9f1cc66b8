#include "agent/storage/s3/client.h"

#include "agent/thread.h"

#include <algorithm>
#include <utility>

namespace weft::agent::s3 {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration max_pause = 20s;

CURLM* make_multi()
{
    // curl_global_cleanup is never called, since the application may use libcurl too.
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    CURLM* multi = started == CURLE_OK ? curl_multi_init() : nullptr;
    if (!multi)
        throw Error(Errc::io, "cannot start libcurl: memory or descriptors have run out");
    return multi;
}

bool is_stopped(const Call& call)
{
    return call.stop && *call.stop;
}

Calls extract(Calls& from, Calls::iterator call)
{
    Calls one;
    one.splice(one.end(), from, call);
    return one;
}

} // namespace

Client::Client(const Settings& settings)
    : config_(settings), multi_(make_multi(), curl_multi_cleanup)
{
    curl_multi_setopt(multi_.get(), CURLMOPT_MAXCONNECTS, long{config_.connections});
    thread_ = start_thread("weft-s3", [this] { run(); });
}

Client::~Client()
{
    closing_ = true;
    curl_multi_wakeup(multi_.get());
}

void Client::send(Calls calls) noexcept
{
    {
        const std::lock_guard lock(mutex_);
        inbox_.splice(inbox_.end(), calls);
    }
    curl_multi_wakeup(multi_.get());
}

void Client::sweep() noexcept
{
    must_sweep_ = true;
    curl_multi_wakeup(multi_.get());
}

void Client::run()
{
    while (!closing_)
        turn();
    for (const auto limit = Clock::now() + config_.timeout; has_calls() && Clock::now() < limit;)
        turn();
    for (const Call& call : running_)
        curl_multi_remove_handle(multi_.get(), call.attempt->handle());
}

bool Client::has_calls()
{
    const std::lock_guard lock(mutex_);
    return !inbox_.empty() || !ready_.empty() || !running_.empty() || !pausing_.empty();
}

void Client::turn()
{
    curl_multi_poll(multi_.get(), nullptr, 0, sleep_limit_ms(), nullptr);
    const bool must_sweep = must_sweep_.exchange(false);
    {
        const std::lock_guard lock(mutex_);
        ready_.splice(ready_.end(), inbox_);
    }
    if (must_sweep)
        drop_stopped();
    launch();
    int active = 0;
    curl_multi_perform(multi_.get(), &active);
    collect();
}

/// How long to sleep at most. libcurl's own timers, and any news, cut it short.
int Client::sleep_limit_ms() const
{
    if (!ready_.empty() && running_.size() < config_.connections)
        return 0;
    Clock::duration patience = closing_ ? Clock::duration(100ms) : 1h;
    if (!pausing_.empty())
        patience = std::clamp(pausing_.front().due - Clock::now(), {}, patience);
    return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(patience).count());
}

void Client::drop_stopped()
{
    for (Call& call : running_)
        if (is_stopped(call) && call.undo) {
            call.stop.reset();
            call.attempts = config_.max_attempts;
            call.then = std::exchange(call.undo, {});
        }
    running_.remove_if([&](const Call& call) {
        const bool stopped = is_stopped(call);
        if (stopped)
            curl_multi_remove_handle(multi_.get(), call.attempt->handle());
        return stopped;
    });
    ready_.remove_if(is_stopped);
    pausing_.remove_if(is_stopped);
}

void Client::launch()
{
    while (!pausing_.empty() && pausing_.front().due <= Clock::now())
        ready_.splice(ready_.begin(), pausing_, pausing_.begin());
    while (!ready_.empty() && running_.size() < config_.connections)
        launch_first();
}

void Client::launch_first()
{
    Calls one = extract(ready_, ready_.begin());
    Call& call = one.front();
    if (is_stopped(call))
        return;
    try {
        call.attempts++;
        call.attempt = std::make_unique<Attempt>(config_, call.request);
        if (const auto result = curl_multi_add_handle(multi_.get(), call.attempt->handle()))
            throw std::runtime_error(curl_multi_strerror(result));
    } catch (const std::exception& error) {
        return conclude(std::move(one), {Error(Errc::io, error.what())});
    }
    running_.splice(running_.end(), one);
}

void Client::collect()
{
    int left = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &left)) {
        const auto call = std::find_if(running_.begin(), running_.end(), [&](const Call& running) {
            return running.attempt->handle() == message->easy_handle;
        });
        Reply reply = call->attempt->finish(message->data.result);
        curl_multi_remove_handle(multi_.get(), call->attempt->handle());
        conclude(extract(running_, call), std::move(reply));
    }
}

void Client::conclude(Calls one, Reply reply)
{
    Call& call = one.front();
    call.attempt.reset();
    if (reply.transient && call.attempts < config_.max_attempts) {
        call.due = Clock::now() + pause_after(call, reply);
        return pausing_.merge(one, [](const Call& a, const Call& b) { return a.due < b.due; });
    }
    if (reply.error && call.attempts > 1)
        reply.error = Error(reply.error->code(), reply.error->what() + std::string(" (tried ") +
                                                     std::to_string(call.attempts) + " times)");
    if (call.then)
        call.then(std::move(reply));
}

/// The pause doubles each time. Half is random, so clients that failed together retry apart.
Clock::duration Client::pause_after(const Call& call, const Reply& reply)
{
    const Clock::duration full = std::min<Clock::duration>(
        config_.backoff * (1 << std::min(call.attempts - 1, 15U)), max_pause);
    const Clock::duration pause(
        std::uniform_int_distribution<Clock::rep>(full.count() / 2, full.count())(jitter_));
    const auto asked = std::clamp(reply.retry_after, 0s,
                                  std::chrono::duration_cast<std::chrono::seconds>(max_pause));
    return std::max<Clock::duration>(pause, asked);
}

} // namespace weft::agent::s3
