// One HTTP request to S3, and one try at it.
#pragma once

#include "agent/storage/s3/config.h"
#include "ucs/base/non_movable.h"

#include <curl/curl.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

namespace weft::agent::s3 {

/// Memory that stands, end to end, for one run of bytes.
using Pieces = std::vector<std::span<std::byte>>;

std::uint64_t length_of(const Pieces& pieces);

struct Request {
    std::string method;
    std::string bucket;
    std::string key;
    Fields query = {};
    /// What a PUT sends, or where a GET lands.
    Pieces data = {};
    /// Where in the object a GET starts.
    std::uint64_t offset = 0;
    /// What a POST sends.
    std::string document = {};
};

struct Reply {
    std::optional<Error> error = {}; ///< Its text is the cause alone, and holds no secret.
    bool transient = false;          ///< Whether another attempt may do better.
    std::chrono::seconds retry_after = {};
    std::string etag = {};
    std::string document = {};
};

/// The text of the first element called `name`, or nothing. S3's answers need no more of XML.
std::string xml_value(std::string_view document, const std::string& name);

/// A libcurl handle that is ready to run, and all that it points to.
class Attempt : NonMovable {
public:
    Attempt(const Config& config, Request& request);

    CURL* handle() const { return handle_.get(); }

    /// Judges what came back, once libcurl has finished with `result`.
    Reply finish(CURLcode result);

private:
    template <class Value>
    void set(CURLoption option, Value value);
    void set_connection();
    void set_target();
    void set_body();
    void add_header(const std::string& line);

    static std::size_t on_read(char* to, std::size_t, std::size_t length, void* self);
    static int on_seek(void* self, curl_off_t offset, int origin);
    static std::size_t on_header(char* line, std::size_t, std::size_t length, void* self);
    static std::size_t on_data(char* from, std::size_t, std::size_t length, void* self);

    std::span<std::byte> advance(std::size_t limit);
    long status() const;
    bool is_get() const { return request_.method == "GET"; }
    bool carries_range() const;

    void judge_connection(CURLcode result);
    void judge_refusal();
    void judge_range();

    const Config& config_;
    Request& request_;
    Pieces memory_; ///< The request's data or its document.
    std::uint64_t length_;
    std::size_t piece_ = 0;
    std::size_t within_ = 0;
    std::uint64_t moved_ = 0;
    std::string content_range_;
    Reply reply_;
    char curl_error_[CURL_ERROR_SIZE] = {};
    std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
    std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl_easy_init(), curl_easy_cleanup};
};

} // namespace weft::agent::s3
