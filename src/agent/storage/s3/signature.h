// AWS Signature Version 4, as S3 wants it.
//
// libcurl can sign too, but what it makes of an encoded path, a query and a streamed body has
// changed from release to release.
#pragma once

#include <cstddef>
#include <ctime>
#include <map>
#include <span>
#include <string>
#include <string_view>

namespace weft::agent::s3 {

struct Credentials {
    std::string access_key;
    std::string secret_key;
    std::string session_token; ///< May be empty.
};

/// Names with their values. A map keeps them in the order that a signature needs.
using Fields = std::map<std::string, std::string>;

/// What a signature covers.
struct Signable {
    std::string method;
    std::string path;  ///< From encode_path().
    std::string query; ///< From encode_query().
    Fields headers;    ///< Names are in lower case, and "host" is among them.
    std::string payload_hash;
};

inline constexpr const char* unsigned_payload = "UNSIGNED-PAYLOAD";

/// Percent-encodes all but unreserved characters and '/'.
std::string encode_path(std::string_view path);
std::string encode_query(const Fields& query);

/// The SHA-256 of the pieces end to end, in hexadecimal.
std::string hash_payload(std::span<const std::span<std::byte>> pieces);

/// Returns the request's headers, with "authorization" and those that it needs.
Fields sign(Signable request, const Credentials& credentials, const std::string& region,
            std::time_t now);

} // namespace weft::agent::s3
