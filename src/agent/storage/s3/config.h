// Where the S3 server is, who asks, and how patiently.
#pragma once

#include "agent/storage/s3/signature.h"

#include <weft/agent.hpp>

namespace weft::agent::s3 {

/// How a bucket is named in a URL.
struct Location {
    std::string host; ///< With its port, if it has one.
    std::string path; ///< What comes before the slash and the key.
};

struct Config {
    /// Looks in `settings`, the environment and AWS's two shared files, and nowhere else.
    explicit Config(const Settings& settings);

    Location locate(const std::string& bucket) const;
    std::string url_of(const Location& location) const;

    Credentials credentials;
    std::string region;
    bool tls = true;
    Location endpoint;
    bool bucket_in_host = false;
    std::string ca_bundle;

    unsigned connections;
    std::uint64_t part_size;
    unsigned max_attempts;
    std::chrono::milliseconds backoff;
    std::chrono::seconds timeout;
};

} // namespace weft::agent::s3
