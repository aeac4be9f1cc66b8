// An HTTP server on loopback that answers as a test tells it to.
#pragma once

#include "support.h"

#include <openssl/ossl_typ.h>

#include <condition_variable>
#include <list>

namespace weft::agent::test {

struct Heard {
    std::string method;
    std::string target;
    std::map<std::string, std::string> headers; ///< Names are in lower case.
    std::string body;
    std::chrono::steady_clock::time_point time;
};

struct Answer {
    enum Manner { whole, half, hang_up, silence };

    int status = 200;
    std::string body = {};
    std::string headers = {}; ///< Each line ends in CR LF.
    Manner manner = whole;
};

/// What a sound server answers to a ranged GET.
Answer range_of(std::string_view object, const Heard& request, const std::string& etag = "1");

/// Hides the variables and files that could send a request anywhere but to a mock, and later
/// restores them. `home` stands for the home directory.
class CleanEnvironment {
public:
    explicit CleanEnvironment(const Scratch& home);
    CleanEnvironment(const CleanEnvironment&) = delete;
    ~CleanEnvironment();

    void set(const std::string& name, const std::string& value);

private:
    Settings saved_;
    std::vector<std::string> added_;
};

/// A self-signed certificate.
class Certificate {
public:
    /// `name` is as OpenSSL spells an alternative name, such as "IP:127.0.0.1".
    explicit Certificate(const std::string& name);

    std::string pem() const;
    std::shared_ptr<SSL_CTX> make_context() const;

private:
    std::shared_ptr<EVP_PKEY> key_;
    std::shared_ptr<X509> certificate_;
};

class MockServer {
public:
    /// `index` counts requests from 0. One call is made at a time.
    using Script = std::function<Answer(const Heard& request, std::size_t index)>;

    explicit MockServer(Script script, const Certificate* certificate = nullptr);
    ~MockServer();

    std::string url() const;
    /// Waits until there have been `count` requests, and returns all so far.
    std::vector<Heard> heard(std::size_t count = 0);
    std::size_t connections();

private:
    class Connection;

    void accept_all();
    void serve(int socket);

    Script script_;
    std::shared_ptr<SSL_CTX> tls_;
    int listener_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<Heard> heard_;
    std::vector<int> sockets_;
    std::list<std::jthread> servers_;
    std::jthread acceptor_;
};

} // namespace weft::agent::test
