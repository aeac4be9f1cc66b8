// The requests that make up a read or a write.
#pragma once

#include "agent/storage/s3/client.h"
#include "agent/storage/s3/extents.h"
#include "ucs/base/non_movable.h"

namespace weft::agent::s3 {

inline constexpr std::uint64_t max_parts = 10000;
inline constexpr std::uint64_t max_part_size = 5ULL << 30;

/// One Operation. Its calls own it, and the last to go reports the end, which therefore cannot come
/// while libcurl has a buffer. Once they are sent, only the client's thread uses it.
class Work : public std::enable_shared_from_this<Work>, NonMovable {
public:
    Work(Client& client, Op op, std::shared_ptr<StopFlag> stop, const Versions& versions);
    ~Work();

    /// The first calls. Those of a multipart upload lead to more.
    Calls plan(std::span<const Access> accesses);
    /// Called once starting cannot throw, since a failed start must not call `done`.
    void report_to(Done done) noexcept { done_ = std::move(done); }

private:
    class Upload;
    using Then = std::function<void(const Reply&)>;

    /// A call whose failure fails the work, as does an exception from `then`.
    Call call(const Store& store, Request request, Then then = {});
    void answered(const Store& store, const Reply& reply, const Then& then);
    void fail(const Store& store, Errc code, const std::string& cause);

    Call get(Extent range);
    Call put(Extent object);
    Call begin_upload(const Extent& object);
    void send_parts(const std::shared_ptr<Upload>& upload);
    void complete_upload(const std::shared_ptr<Upload>& upload);

    Client& client_;
    const Op op_;
    std::shared_ptr<StopFlag> stop_;
    std::size_t unanswered_ = 0;
    const Versions versions_; ///< ETags.
    std::optional<Error> error_;
    Done done_;
};

} // namespace weft::agent::s3
