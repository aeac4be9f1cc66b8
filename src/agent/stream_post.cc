#include "agent/stream_post.h"

namespace weft::agent::detail {
namespace {

Error refusal_of(ucs_status_t status)
{
    const char* remedy = "";
    if (status == UCS_ERR_UNSUPPORTED || status == UCS_ERR_NO_DEVICE) {
        remedy = "; that takes an NVIDIA GPU, and a TLS setting that allows cuda";
    } else if (status == UCS_ERR_EXCEEDS_LIMIT) {
        remedy = "; too many transfers are in this GPU's streams and graphs, so wait for some";
    }
    const Error error = error_of(status, "post a transfer on a CUDA stream");
    return {error.code(), error.what() + std::string(remedy)};
}

/// Default streams have the same handles on every GPU, so this helps to tell them apart.
std::uint64_t device_of(const Plan& plan)
{
    return plan.local_kind == Kind::vram && !plan.slices.empty()
               ? plan.slices.front().local->info.device
               : UINT64_MAX;
}

} // namespace

StreamPost::StreamPost(std::shared_ptr<Job> job, std::shared_ptr<Job> copy)
    : core_(*job->core), job_(std::move(job)), copy_(std::move(copy))
{
    if (job_->awaited) {
        reservation_ = core_.responder.reserve(job_->awaited);
    }
}

StreamPost::~StreamPost()
{
    if (entry_) {
        core_.detach(*job_, *entry_);
    }
}

ucs_status_t StreamPost::give_to_stream(const std::shared_ptr<StreamPost>& self, void* stream)
{
    using Owner = std::shared_ptr<StreamPost>;
    auto owner = std::make_unique<Owner>(self);
    const weft_task_t task{[](void* post) { (*static_cast<Owner*>(post))->start(); },
                           [](void* post) { return (*static_cast<Owner*>(post))->poll() ? 1 : 0; },
                           [](void* post, ucs_status_t status) {
                               (*std::unique_ptr<Owner>(static_cast<Owner*>(post)))->end(status);
                           },
                           owner.get()};
    const ucs_status_t status =
        self->copy_->worker.load()->enqueue(task, stream, self->is_captured_);
    if (status == UCS_OK) {
        static_cast<void>(owner.release()); // NOLINT(bugprone-unused-return-value): the task has it
    }
    return status;
}

void StreamPost::enqueue(const std::shared_ptr<Job>& job, void* stream,
                         std::optional<std::string> new_notification)
{
    Core& core = *job->core;
    const auto self =
        std::make_shared<StreamPost>(job, core.copy_for_stream(*job, std::move(new_notification)));
    self->entry_ = core.attach(*job, self);
    const std::uint64_t device = device_of(*job->plan);
    ucs_status_t status = core.engine.prepare_stream(stream, device, false);
    if (status == UCS_OK && (status = give_to_stream(self, stream)) == UCS_ERR_INVALID_PARAM) {
        // The handle may have been remembered from another GPU.
        status = core.engine.prepare_stream(stream, device, true);
        status = status == UCS_OK ? give_to_stream(self, stream) : status;
    }
    if (status != UCS_OK) {
        core.require_open();
        throw refusal_of(status);
    }
    if (const std::lock_guard held(self->mutex_); self->is_captured_ == 0) {
        self->count_run();
    }
}

void StreamPost::count_run()
{
    if (phase_ == Phase::dormant) {
        core_.open_run(*job_);
        phase_ = Phase::queued;
    }
}

void StreamPost::end_run(std::optional<Error> error)
{
    phase_ = is_captured_ != 0 ? Phase::dormant : Phase::over;
    if (phase_ == Phase::over) {
        reservation_.reset();
    }
    core_.close_run(*job_, std::move(error));
}

void StreamPost::cancel()
{
    const std::lock_guard held(mutex_);
    if (phase_ == Phase::queued) {
        end_run(cancellation());
    } else if (phase_ == Phase::running) {
        core_.cancel(*copy_);
    }
}

void StreamPost::start() noexcept
{
    const std::lock_guard held(mutex_);
    if (phase_ == Phase::over) {
        return;
    }
    count_run();
    try {
        core_.post(copy_, {});
        phase_ = Phase::running;
    } catch (const std::exception&) {
        const Error error = current_error();
        end_run(error.code() == Errc::closed ? cancellation() : error);
    }
}

/// The handle hears of the end before the stream goes on, and so has it after a synchronisation.
bool StreamPost::poll() noexcept
{
    if (copy_->state == State::in_progress) {
        try {
            core_.engine.drive(copy_->wait_target());
        } catch (const std::exception&) {
            core_.cancel(*copy_); // The stream must wait on while its buffers may be in use.
        }
        if (copy_->state == State::in_progress) {
            return false;
        }
    }
    const std::lock_guard held(mutex_);
    if (phase_ == Phase::running) {
        end_run(core_.error_of(*copy_));
    }
    return true;
}

/// A graph that outlives its agent or its GPU moves nothing more, which must not look like success.
void StreamPost::end(ucs_status_t status) noexcept
{
    const std::lock_guard held(mutex_);
    if (phase_ == Phase::running && copy_->state != State::in_progress) {
        end_run(core_.error_of(*copy_));
    }
    if (status != UCS_OK && phase_ != Phase::over) {
        count_run();
        end_run(status == UCS_ERR_CANCELED ? cancellation()
                                           : error_of(status, "go on with a CUDA stream"));
    }
    phase_ = Phase::over;
    reservation_.reset();
}

} // namespace weft::agent::detail
