#include "agent/storage/s3/config.h"

#include "agent/storage/s3/profile.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>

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

std::optional<Credentials> credentials_in(const Profile::Section& section)
{
    return credentials_from(find_in(section, "aws_access_key_id"),
                            find_in(section, "aws_secret_access_key"),
                            find_in(section, "aws_session_token"));
}

/// Passing over such a mechanism would sign requests as somebody whom the user did not mean.
void refuse_mechanisms(std::initializer_list<Found> mechanisms)
{
    for (const Found& mechanism : mechanisms)
        if (!mechanism.text.empty())
            throw Error(
                Errc::unsupported,
                mechanism.source +
                    " asks for credentials from a service or a program, and Weft takes only "
                    "keys; set the variables that 'aws configure export-credentials "
                    "--format env' prints");
}

/// In the order of the AWS CLI.
Credentials profile_credentials(const Profile& profile)
{
    profile.require_readable();
    refuse_mechanisms({profile.find("role_arn"), find_variable({"AWS_WEB_IDENTITY_TOKEN_FILE"}),
                       profile.find("web_identity_token_file"), profile.find("sso_session"),
                       profile.find("sso_start_url")});
    if (auto found = credentials_in(profile.in_credentials_file()))
        return *found;
    refuse_mechanisms({profile.find("login_session"), profile.find("credential_process")});
    if (auto found = credentials_in(profile.in_config_file()))
        return *found;
    throw Error(Errc::denied, "there are no credentials for S3, and Weft asks no metadata service "
                              "for any; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add " +
                                  profile.place_for_keys());
}

Credentials find_credentials(const SettingsReader& reader, const Profile& profile)
{
    if (auto given = credentials_from(reader.find("access_key"), reader.find("secret_key"),
                                      reader.find("session_token")))
        return *given;
    if (auto inherited = credentials_from(find_variable({"AWS_ACCESS_KEY_ID"}),
                                          find_variable({"AWS_SECRET_ACCESS_KEY"}),
                                          find_variable({"AWS_SESSION_TOKEN"})))
        return *inherited;
    return profile_credentials(profile);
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

/// Empty for Amazon's own. AWS_ENDPOINT_OVERRIDE is NIXL's, which AWS's switch does not cover.
Found find_endpoint(const SettingsReader& reader, const Profile& profile)
{
    const bool ignores_configured = find_variable({"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"})
                                        .or_else(profile.find("ignore_configured_endpoint_urls"))
                                        .flag();
    if (ignores_configured)
        return reader.find("endpoint", {"AWS_ENDPOINT_OVERRIDE"});
    Found found = reader.find("endpoint",
                              {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_OVERRIDE"});
    if (found.text.empty())
        found = profile.endpoint();
    if (found.text.empty())
        profile.require_no_stray_endpoint();
    return found;
}

std::string amazon_host(const std::string& region, const Profile& profile)
{
    const bool fips =
        find_variable({"AWS_USE_FIPS_ENDPOINT"}).or_else(profile.find("use_fips_endpoint")).flag();
    const bool dual_stack = find_variable({"AWS_USE_DUALSTACK_ENDPOINT"})
                                .or_else(profile.find("s3.use_dualstack_endpoint"))
                                .or_else(profile.find("use_dualstack_endpoint"))
                                .flag();
    return std::string(fips ? "s3-fips." : "s3.") + (dual_stack ? "dualstack." : "") + region +
           (region.starts_with("cn-") ? ".amazonaws.com.cn" : ".amazonaws.com");
}

bool is_ip_address(const std::string& host)
{
    return host.starts_with('[') || host.find_first_not_of("0123456789.:") == std::string::npos;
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
    backoff = std::chrono::milliseconds(reader.find("backoff_ms").number(100, 1, 20000));
    timeout = std::chrono::seconds(reader.find("timeout_s").number(30, 1, 3600));

    const Profile profile;
    const auto find = [&](const char* setting, std::initializer_list<const char*> variables,
                          const char* key) {
        return reader.find(setting, variables).or_else(profile.find(key));
    };
    max_attempts = find("max_attempts", {"AWS_MAX_ATTEMPTS"}, "max_attempts").number(5, 1, 100);
    region = checked_region(find("region", {"AWS_REGION", "AWS_DEFAULT_REGION"}, "region"));
    ca_bundle = checked_file(find("ca_bundle", {"AWS_CA_BUNDLE"}, "ca_bundle"));

    const Found custom = find_endpoint(reader, profile);
    if (custom.text.empty())
        endpoint.host = amazon_host(region, profile);
    else
        set_endpoint(*this, custom);
    const auto addressing =
        find("addressing", {}, "s3.addressing_style").choice({"auto", "path", "virtual"});
    bucket_in_host = (addressing == "virtual" && !is_ip_address(endpoint.host)) ||
                     (addressing == "auto" && custom.text.empty());
    credentials = find_credentials(reader, profile);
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
