#include "agent/storage/s3/signature.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <memory>
#include <stdexcept>

namespace weft::agent::s3 {
namespace {

constexpr std::size_t digest_size = 32;
const char* const algorithm = "AWS4-HMAC-SHA256";

void require(bool succeeded)
{
    if (!succeeded)
        throw std::runtime_error("OpenSSL cannot compute SHA-256; check its configuration");
}

void append_hex(std::string& text, unsigned char byte, const char* digits)
{
    text += digits[byte >> 4];
    text += digits[byte & 15];
}

std::string hex(std::string_view bytes)
{
    std::string text;
    for (const char byte : bytes)
        append_hex(text, byte, "0123456789abcdef");
    return text;
}

unsigned char* raw(std::string& text)
{
    return reinterpret_cast<unsigned char*>(text.data());
}

std::string hmac(const std::string& key, std::string text)
{
    std::string digest(digest_size, '\0');
    require(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), raw(text), text.size(),
                 raw(digest), nullptr) != nullptr);
    return digest;
}

std::string hash_text(std::string text)
{
    const std::span<std::byte> whole = std::as_writable_bytes(std::span(text));
    return hash_payload({&whole, 1});
}

bool unreserved(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
           c == '_' || c == '.' || c == '~';
}

std::string encode(std::string_view text, bool keep_slashes)
{
    std::string encoded;
    for (const char c : text) {
        if (unreserved(c) || (keep_slashes && c == '/'))
            encoded += c;
        else
            append_hex(encoded += '%', c, "0123456789ABCDEF");
    }
    return encoded;
}

std::string timestamp(std::time_t now)
{
    std::tm parts{};
    char text[32];
    return {text, std::strftime(text, sizeof text, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts))};
}

std::string names_of(const Fields& headers)
{
    std::string names;
    for (const auto& [name, value] : headers)
        names.append(names.empty() ? "" : ";").append(name);
    return names;
}

std::string canonical(const Signable& request)
{
    std::string text = request.method + '\n' + request.path + '\n' + request.query + '\n';
    for (const auto& [name, value] : request.headers)
        text.append(name).append(":").append(value).append("\n");
    return text + '\n' + names_of(request.headers) + '\n' + request.payload_hash;
}

std::string signing_key(const std::string& secret, const std::string& day,
                        const std::string& region)
{
    return hmac(hmac(hmac(hmac("AWS4" + secret, day), region), "s3"), "aws4_request");
}

} // namespace

std::string encode_path(std::string_view path)
{
    return encode(path, true);
}

std::string encode_query(const Fields& query)
{
    std::string text;
    for (const auto& [name, value] : query)
        text += (text.empty() ? "" : "&") + encode(name, false) + '=' + encode(value, false);
    return text;
}

std::string hash_payload(std::span<const std::span<std::byte>> pieces)
{
    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
    require(state && EVP_DigestInit_ex(state.get(), EVP_sha256(), nullptr));
    for (const auto piece : pieces)
        require(EVP_DigestUpdate(state.get(), piece.data(), piece.size()));
    std::string digest(digest_size, '\0');
    require(EVP_DigestFinal_ex(state.get(), raw(digest), nullptr));
    return hex(digest);
}

Fields sign(Signable request, const Credentials& credentials, const std::string& region,
            std::time_t now)
{
    const std::string time = timestamp(now);
    const std::string day = time.substr(0, time.find('T'));
    const std::string scope = day + '/' + region + "/s3/aws4_request";

    Fields& headers = request.headers;
    headers["x-amz-date"] = time;
    headers["x-amz-content-sha256"] = request.payload_hash;
    if (!credentials.session_token.empty())
        headers["x-amz-security-token"] = credentials.session_token;

    const std::string signature =
        hex(hmac(signing_key(credentials.secret_key, day, region),
                 algorithm + ('\n' + time) + '\n' + scope + '\n' + hash_text(canonical(request))));
    const std::string names = names_of(headers);
    headers["authorization"] = algorithm + (" Credential=" + credentials.access_key) + '/' + scope +
                               ",SignedHeaders=" + names + ",Signature=" + signature;
    return std::move(headers);
}

} // namespace weft::agent::s3
