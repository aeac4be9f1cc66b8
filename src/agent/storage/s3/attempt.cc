#include "agent/storage/s3/attempt.h"

#include "ucs/base/text.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace weft::agent::s3 {
namespace {

constexpr std::size_t max_document = 64 << 10;
constexpr std::size_t max_quotation = 300;
constexpr long curl_buffer_size = 512 << 10;

std::string replaced(std::string text, const std::string& from, std::string_view to)
{
    for (std::size_t at = 0; !from.empty() && (at = text.find(from, at)) != std::string::npos;
         at += to.size())
        text.replace(at, from.size(), to);
    return text;
}

/// A server's words, made fit for a log. Servers echo requests, tokens included.
std::string quote(std::string text, const Credentials& credentials)
{
    for (const std::string& secret : {credentials.secret_key, credentials.session_token})
        for (const std::string& form : {secret, encode_query({{"", secret}}).substr(1)})
            text = replaced(std::move(text), form, "[hidden]");
    std::replace_if(
        text.begin(), text.end(), [](unsigned char c) { return c < ' '; }, ' ');
    return text.substr(0, max_quotation);
}

/// Copies the value of a header line to `value`, if the line starts with `name`.
bool take_header(std::string_view line, std::string_view name, std::string& value)
{
    if (!consume_prefix(line, name))
        return false;
    value = trim(line);
    return true;
}

/// libcurl's own sockets would stay open in every program that the application starts.
curl_socket_t open_socket(void*, curlsocktype, curl_sockaddr* address)
{
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

bool is_transient(CURLcode result)
{
    switch (result) {
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
        return true;
    default:
        return false;
    }
}

bool is_transient(long status, const std::string& code)
{
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504) ||
           code == "RequestTimeout" || code == "InternalError" || code == "SlowDown";
}

Errc code_of(long status)
{
    switch (status) {
    case 401:
    case 403:
        return Errc::denied;
    case 404:
        return Errc::not_found;
    case 507:
        return Errc::no_space;
    default:
        return Errc::io;
    }
}

const char* remedy_for(long status, const std::string& code)
{
    if (code == "RequestTimeTooSkewed")
        return "; set this machine's clock";
    if (code == "NoSuchBucket")
        return "; create the bucket, or name another";
    if (status / 100 == 3 || code == "AuthorizationHeaderMalformed")
        return "; check the bucket's region and the endpoint";
    if (status == 401 || status == 403)
        return "; check the credentials, and their rights to the bucket";
    return "";
}

} // namespace

std::uint64_t length_of(const Pieces& pieces)
{
    std::uint64_t length = 0;
    for (const auto piece : pieces)
        length += piece.size();
    return length;
}

std::string xml_value(std::string_view document, const std::string& name)
{
    const std::size_t tag = document.find('<' + name + '>');
    if (tag == std::string_view::npos)
        return {};
    document.remove_prefix(tag + name.size() + 2);
    std::string text(document.substr(0, document.find('<')));
    static constexpr std::pair<const char*, const char*> entities[] = {
        {"&lt;", "<"},   {"&gt;", ">"},  {"&quot;", "\""}, {"&#34;", "\""},
        {"&apos;", "'"}, {"&#39;", "'"}, {"&amp;", "&"}};
    for (const auto& [entity, character] : entities)
        text = replaced(std::move(text), entity, character);
    return text;
}

Attempt::Attempt(const Config& config, Request& request)
    : config_(config), request_(request),
      memory_(request.document.empty()
                  ? request.data
                  : Pieces{std::as_writable_bytes(std::span(request.document))}),
      length_(length_of(memory_))
{
    if (!handle_)
        throw std::bad_alloc();
    set_connection();
    set_target();
    set_body();
}

template <class Value>
void Attempt::set(CURLoption option, Value value)
{
    if (const CURLcode result = curl_easy_setopt(handle(), option, value); result != CURLE_OK)
        throw std::runtime_error(std::string("libcurl refuses an option: ") +
                                 curl_easy_strerror(result));
}

void Attempt::set_connection()
{
    set(CURLOPT_ERRORBUFFER, curl_error_);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_OPENSOCKETFUNCTION, &open_socket);
    // Over HTTP/2 all requests would share one connection, and its bandwidth.
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    set(CURLOPT_CONNECTTIMEOUT, long{config_.timeout.count()});
    set(CURLOPT_LOW_SPEED_TIME, long{config_.timeout.count()});
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_SSL_VERIFYPEER, 1L);
    set(CURLOPT_SSL_VERIFYHOST, 2L);
    if (!config_.ca_bundle.empty()) {
        set(CURLOPT_CAINFO, config_.ca_bundle.c_str());
        // Not every TLS library has a directory of authorities to turn off.
        curl_easy_setopt(handle(), CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    }
}

void Attempt::set_target()
{
    Location location = config_.locate(request_.bucket);
    location.path += '/' + encode_path(request_.key);
    Signable signable{request_.method,
                      location.path,
                      encode_query(request_.query),
                      {{"host", location.host}},
                      unsigned_payload};
    if (is_get()) {
        signable.headers["range"] = "bytes=" + std::to_string(request_.offset) + '-' +
                                    std::to_string(request_.offset + length_ - 1);
        signable.payload_hash = hash_payload({});
    } else if (!config_.tls || request_.method != "PUT") {
        signable.payload_hash = hash_payload(memory_); // TLS protects bulk data without a hash.
    }
    const std::string url =
        config_.url_of(location) + (signable.query.empty() ? "" : "?") + signable.query;
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_PATH_AS_IS, 1L); // To S3, "a/../b" is a key like any other.
    set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());

    for (const auto& [name, value] :
         sign(std::move(signable), config_.credentials, config_.region, std::time(nullptr)))
        add_header(std::string(name).append(": ").append(value));
    add_header("Expect:"); // Expect: 100-continue would cost a round trip.
    set(CURLOPT_HTTPHEADER, headers_.get());
}

void Attempt::set_body()
{
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &on_data);
    set(CURLOPT_WRITEDATA, this);
    const long buffer_size = std::clamp<std::uint64_t>(length_, 16 << 10, curl_buffer_size);
    if (is_get())
        return set(CURLOPT_BUFFERSIZE, buffer_size);
    if (request_.method == "DELETE")
        return;
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_UPLOAD_BUFFERSIZE, buffer_size);
    set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(length_));
    set(CURLOPT_READFUNCTION, &on_read);
    set(CURLOPT_READDATA, this);
    set(CURLOPT_SEEKFUNCTION, &on_seek);
    set(CURLOPT_SEEKDATA, this);
}

void Attempt::add_header(const std::string& line)
{
    curl_slist* head = curl_slist_append(headers_.get(), line.c_str());
    if (!head)
        throw std::bad_alloc();
    if (!headers_)
        headers_.reset(head);
}

/// The next bytes of the memory, up to `limit` of them. Empty at its end.
std::span<std::byte> Attempt::advance(std::size_t limit)
{
    for (; piece_ < memory_.size() && within_ == memory_[piece_].size(); within_ = 0)
        piece_++;
    if (piece_ == memory_.size())
        return {};
    const auto rest = memory_[piece_].subspan(within_);
    const auto next = rest.first(std::min(limit, rest.size()));
    within_ += next.size();
    moved_ += next.size();
    return next;
}

std::size_t Attempt::on_read(char* to, std::size_t, std::size_t length, void* self)
{
    auto& attempt = *static_cast<Attempt*>(self);
    std::size_t done = 0;
    for (std::span<std::byte> next; !(next = attempt.advance(length - done)).empty();
         done += next.size())
        std::memcpy(to + done, next.data(), next.size());
    return done;
}

/// libcurl starts over by itself if a connection that it had kept turns out to be closed.
int Attempt::on_seek(void* self, curl_off_t offset, int origin)
{
    if (offset != 0 || origin != SEEK_SET)
        return CURL_SEEKFUNC_FAIL;
    auto& attempt = *static_cast<Attempt*>(self);
    attempt.piece_ = attempt.within_ = attempt.moved_ = 0;
    return CURL_SEEKFUNC_OK;
}

std::size_t Attempt::on_header(char* line, std::size_t, std::size_t length, void* self)
{
    auto& attempt = *static_cast<Attempt*>(self);
    const std::string_view text(line, length);
    take_header(text, "etag:", attempt.reply_.etag);
    take_header(text, "content-range:", attempt.content_range_);
    if (std::string seconds; take_header(text, "retry-after:", seconds))
        attempt.reply_.retry_after =
            std::chrono::seconds(std::strtol(seconds.c_str(), nullptr, 10));
    return length;
}

/// Returning less than `length` stops the transfer.
std::size_t Attempt::on_data(char* from, std::size_t, std::size_t length, void* self)
{
    auto& attempt = *static_cast<Attempt*>(self);
    if (!attempt.carries_range()) {
        attempt.reply_.document.append(from, length);
        return attempt.reply_.document.size() <= max_document ? length : 0;
    }
    std::size_t done = 0;
    for (std::span<std::byte> next; !(next = attempt.advance(length - done)).empty();
         done += next.size())
        std::memcpy(next.data(), from + done, next.size());
    return done;
}

long Attempt::status() const
{
    long status = 0;
    curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/// Whether the body starts with the bytes that were asked for. Nothing else may reach the memory.
bool Attempt::carries_range() const
{
    if (!is_get())
        return false;
    if (status() == 200)
        return request_.offset == 0;
    return status() == 206 &&
           content_range_.starts_with("bytes " + std::to_string(request_.offset) + '-');
}

Reply Attempt::finish(CURLcode result)
{
    const bool accepted = status() / 100 == 2;
    if (result != CURLE_OK && result != CURLE_WRITE_ERROR && status() < 300)
        judge_connection(result);
    // The answer that completes an upload starts before the work does, and can still end in error.
    else if (!accepted || (!is_get() && reply_.document.find("<Error>") != std::string::npos))
        judge_refusal();
    else if (is_get())
        judge_range();
    return std::move(reply_);
}

void Attempt::judge_connection(CURLcode result)
{
    const bool distrusted =
        result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    reply_.transient = is_transient(result);
    reply_.error = Error(
        result == CURLE_OPERATION_TIMEDOUT ? Errc::timed_out : Errc::disconnected,
        config_.endpoint.host + ": " +
            quote(curl_error_[0] ? curl_error_ : curl_easy_strerror(result), config_.credentials) +
            (distrusted ? "; check the endpoint, or name its authority in AWS_CA_BUNDLE" : ""));
}

void Attempt::judge_refusal()
{
    if (status() == 416) {
        reply_.error =
            Error(Errc::io, "the object ends before offset " + std::to_string(request_.offset));
        return;
    }
    const std::string code = xml_value(reply_.document, "Code");
    const std::string message = xml_value(reply_.document, "Message");
    const std::string words = message.empty() ? code : code + " (" + message + ')';
    reply_.transient = is_transient(status(), code);
    reply_.error =
        Error(code_of(status()),
              "the server answers " + std::to_string(status()) + (words.empty() ? "" : " ") +
                  quote(words, config_.credentials) + remedy_for(status(), code));
}

void Attempt::judge_range()
{
    if (!carries_range())
        reply_.error = Error(Errc::io, "the server does not send the range that was asked for");
    else if (moved_ < length_)
        reply_.error =
            Error(Errc::io, "the object has only " + std::to_string(request_.offset + moved_) +
                                " bytes, and the read needs " +
                                std::to_string(request_.offset + length_));
}

} // namespace weft::agent::s3
