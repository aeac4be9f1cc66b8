#include "agent/storage/s3/config.h"

#include "agent/storage/settings_reader.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace weft::agent::s3 {
namespace {

using Found = SettingsReader::Found;

constexpr const char* host_label_characters = "abcdefghijklmnopqrstuvwxyz0123456789-";

/// These go into headers, where a stray line break would start another.
std::string one_word(const Found& found)
{
    if (std::any_of(found.text.begin(), found.text.end(),
                    [](unsigned char c) { return c <= ' ' || c > '~'; }))
        found.reject("printable ASCII without spaces or line breaks");
    return found.text;
}

std::string trimmed(const std::string& text)
{
    const std::size_t first = text.find_first_not_of(" \t\r");
    if (first == std::string::npos)
        return {};
    return text.substr(first, text.find_last_not_of(" \t\r") + 1 - first);
}

Fields read_profile(const std::string& path, const std::string& profile)
{
    Fields fields;
    std::ifstream file(path);
    bool inside = false;
    for (std::string line; std::getline(file, line);) {
        line = trimmed(line);
        if (line.starts_with('['))
            inside = line.starts_with('[' + profile + ']');
        else if (const std::size_t equals = line.find('='); inside && equals != std::string::npos)
            fields[trimmed(line.substr(0, equals))] = trimmed(line.substr(equals + 1));
    }
    return fields;
}

/// All three come from one place, so that no key is ever paired with another's secret.
std::optional<Credentials> credentials_from(const Found& key, const Found& secret,
                                            const Found& token)
{
    if (key.text.empty() && secret.text.empty())
        return std::nullopt;
    if (key.text.empty() || secret.text.empty())
        throw Error(Errc::invalid_argument,
                    "S3 needs an access key and a secret key from the same place, but has only " +
                        (key.text.empty() ? secret : key).source);
    return Credentials{one_word(key), one_word(secret), one_word(token)};
}

Credentials shared_credentials()
{
    std::string path = find_variable({"AWS_SHARED_CREDENTIALS_FILE"}).text;
    if (path.empty())
        path = find_variable({"HOME"}).text + "/.aws/credentials";
    std::string profile = find_variable({"AWS_PROFILE"}).text;
    if (profile.empty())
        profile = "default";
    Fields fields = read_profile(path, profile);
    const auto field = [&](const std::string& name) {
        return Found{fields[name], name + " in " + path};
    };
    if (auto found = credentials_from(field("aws_access_key_id"), field("aws_secret_access_key"),
                                      field("aws_session_token")))
        return *found;
    throw Error(Errc::denied, "there are no credentials for S3, and Weft asks no metadata service "
                              "for any; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add a "
                              "profile [" +
                                  profile + "] to " + path);
}

Credentials find_credentials(const SettingsReader& reader)
{
    if (auto given = credentials_from(reader.find("access_key"), reader.find("secret_key"),
                                      reader.find("session_token")))
        return *given;
    if (auto inherited = credentials_from(find_variable({"AWS_ACCESS_KEY_ID"}),
                                          find_variable({"AWS_SECRET_ACCESS_KEY"}),
                                          find_variable({"AWS_SESSION_TOKEN"})))
        return *inherited;
    return shared_credentials();
}

std::string checked_region(const Found& found)
{
    if (found.text.find_first_of("/:@?#\\") != std::string::npos)
        found.reject("the name of a region, such as us-east-1");
    return found.text.empty() ? "us-east-1" : one_word(found);
}

std::string checked_file(const Found& found)
{
    if (!found.text.empty() && access(found.text.c_str(), R_OK) != 0)
        found.reject("a file that can be read, which " + found.text + " is not");
    return found.text;
}

class Url {
public:
    /// One that is malformed has only empty parts.
    explicit Url(const std::string& text)
    {
        if (curl_url_set(url_.get(), CURLUPART_URL, text.c_str(), CURLU_DEFAULT_SCHEME) !=
            CURLUE_OK)
            url_.reset(curl_url());
    }

    std::string operator[](CURLUPart part) const
    {
        char* raw = nullptr;
        curl_url_get(url_.get(), part, &raw, 0);
        const std::unique_ptr<char, void (*)(void*)> text(raw, curl_free);
        return text ? raw : "";
    }

private:
    std::unique_ptr<CURLU, void (*)(CURLU*)> url_{curl_url(), curl_url_cleanup};
};

void set_endpoint(Config& config, const Found& found)
{
    const Url url(found.text);
    config.tls = url[CURLUPART_SCHEME] == "https";
    if ((!config.tls && url[CURLUPART_SCHEME] != "http") ||
        found.text.find_first_of("@?#") != std::string::npos)
        found.reject("a URL such as https://host:port, with no user, password or query");
    const std::string port = url[CURLUPART_PORT];
    const std::string path = url[CURLUPART_PATH];
    const bool usual_port = port.empty() || port == (config.tls ? "443" : "80");
    config.endpoint = {url[CURLUPART_HOST] + (usual_port ? "" : ':' + port),
                       path.substr(0, path.find_last_not_of('/') + 1)};
}

std::string amazon_host(const std::string& region)
{
    return "s3." + region + (region.starts_with("cn-") ? ".amazonaws.com.cn" : ".amazonaws.com");
}

} // namespace

Config::Config(const Settings& settings)
{
    const SettingsReader reader("OBJ", settings,
                                {"endpoint", "region", "access_key", "secret_key", "session_token",
                                 "addressing", "ca_bundle", "connections", "part_size",
                                 "max_attempts", "backoff_ms", "timeout_s"});
    connections = reader.find("connections").number(16, 1, 1024);
    part_size = reader.find("part_size").number(8 << 20, 5 << 20, 5ULL << 30);
    max_attempts = reader.find("max_attempts", {"AWS_MAX_ATTEMPTS"}).number(5, 1, 100);
    backoff = std::chrono::milliseconds(reader.find("backoff_ms").number(100, 1, 20000));
    timeout = std::chrono::seconds(reader.find("timeout_s").number(30, 1, 3600));
    region = checked_region(reader.find("region", {"AWS_REGION", "AWS_DEFAULT_REGION"}));
    ca_bundle = checked_file(reader.find("ca_bundle", {"AWS_CA_BUNDLE"}));

    const Found custom = reader.find(
        "endpoint", {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_OVERRIDE"});
    if (custom.text.empty())
        endpoint.host = amazon_host(region);
    else
        set_endpoint(*this, custom);
    const auto addressing = reader.find("addressing").choice({"auto", "path", "virtual"});
    bucket_in_host = addressing == "virtual" || (addressing == "auto" && custom.text.empty());
    credentials = find_credentials(reader);
}

Location Config::locate(const std::string& bucket) const
{
    // A name with a dot in it would not match the server's wildcard certificate.
    if (bucket_in_host && bucket.find_first_not_of(host_label_characters) == std::string::npos)
        return {bucket + '.' + endpoint.host, endpoint.path};
    return {endpoint.host, endpoint.path + '/' + encode_path(bucket)};
}

std::string Config::url_of(const Location& location) const
{
    return (tls ? "https://" : "http://") + location.host + location.path;
}

} // namespace weft::agent::s3
