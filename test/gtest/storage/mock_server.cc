#include "mock_server.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <sstream>

namespace weft::agent::test {
namespace {

std::shared_ptr<EVP_PKEY> make_key()
{
    const std::shared_ptr<EVP_PKEY_CTX> maker(EVP_PKEY_CTX_new_id(EVP_PKEY_EC, nullptr),
                                              EVP_PKEY_CTX_free);
    EVP_PKEY* key = nullptr;
    EVP_PKEY_keygen_init(maker.get());
    EVP_PKEY_CTX_set_ec_paramgen_curve_nid(maker.get(), NID_X9_62_prime256v1);
    EVP_PKEY_keygen(maker.get(), &key);
    return {key, EVP_PKEY_free};
}

Heard parse_head(const std::string& head)
{
    Heard request;
    std::istringstream lines(head);
    std::string line;
    std::getline(lines >> request.method >> request.target, line);
    for (std::string name; std::getline(lines, name, ':') && std::getline(lines, line);) {
        std::transform(name.begin(), name.end(), name.begin(), ::tolower);
        request.headers[name] = line.substr(1, line.find('\r') - 1);
    }
    return request;
}

} // namespace

Answer range_of(std::string_view object, const Heard& request, const std::string& etag)
{
    const std::string range = request.headers.at("range").substr(sizeof "bytes");
    const std::size_t first = std::stoul(range);
    const std::size_t last = std::stoul(range.substr(range.find('-') + 1));
    return {206, std::string(object.substr(first, last + 1 - first)),
            "Content-Range: bytes " + range + "/*\r\nETag: " + etag + "\r\n"};
}

CleanEnvironment::CleanEnvironment(const Scratch& home)
{
    for (char** entry = environ; *entry; entry++)
        if (const std::string text = *entry, name = text.substr(0, text.find('='));
            name.starts_with("AWS_") || name.ends_with("_proxy") || name.ends_with("_PROXY") ||
            name == "HOME")
            saved_[name] = text.substr(name.size() + 1);
    for (const auto& [name, value] : saved_)
        unsetenv(name.c_str());
    set("HOME", home.path("."));
}

CleanEnvironment::~CleanEnvironment()
{
    for (const std::string& name : added_)
        unsetenv(name.c_str());
    for (const auto& [name, value] : saved_)
        setenv(name.c_str(), value.c_str(), 1);
}

void CleanEnvironment::set(const std::string& name, const std::string& value)
{
    setenv(added_.emplace_back(name).c_str(), value.c_str(), 1);
}

Certificate::Certificate(const std::string& name)
    : key_(make_key()), certificate_(X509_new(), X509_free)
{
    X509* made = certificate_.get();
    X509_set_version(made, 2);
    X509_gmtime_adj(X509_getm_notBefore(made), -3600);
    X509_gmtime_adj(X509_getm_notAfter(made), 3600);
    X509_set_pubkey(made, key_.get());
    X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>("Weft test"), -1, -1, 0);
    X509_set_issuer_name(made, X509_get_subject_name(made));
    const std::shared_ptr<X509_EXTENSION> extension(
        X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, name.c_str()),
        X509_EXTENSION_free);
    X509_add_ext(made, extension.get(), -1);
    EXPECT_GT(X509_sign(made, key_.get(), EVP_sha256()), 0);
}

std::string Certificate::pem() const
{
    const std::shared_ptr<BIO> memory(BIO_new(BIO_s_mem()), BIO_free);
    PEM_write_bio_X509(memory.get(), certificate_.get());
    char* text = nullptr;
    const auto length = static_cast<std::size_t>(BIO_get_mem_data(memory.get(), &text));
    return {text, length};
}

std::shared_ptr<SSL_CTX> Certificate::make_context() const
{
    std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
    EXPECT_EQ(SSL_CTX_use_certificate(context.get(), certificate_.get()), 1);
    EXPECT_EQ(SSL_CTX_use_PrivateKey(context.get(), key_.get()), 1);
    return context;
}

/// It carries one request.
class MockServer::Connection {
public:
    Connection(int socket, SSL_CTX* tls)
        : socket_(socket), stream_(BIO_new_socket(socket, BIO_NOCLOSE), BIO_free_all)
    {
        if (tls)
            stream_.reset(BIO_push(BIO_new_ssl(tls, 0), stream_.release()));
    }

    ~Connection() { shutdown(socket_, SHUT_WR); }

    std::optional<Heard> receive()
    {
        std::size_t end = 0;
        while ((end = input_.find("\r\n\r\n")) == std::string::npos)
            if (!read_more())
                return std::nullopt;
        Heard request = parse_head(input_.substr(0, end + 2));
        input_.erase(0, end + 4);
        while (input_.size() < std::stoul('0' + request.headers["content-length"]))
            if (!read_more())
                return std::nullopt;
        request.body = std::move(input_);
        request.time = std::chrono::steady_clock::now();
        return request;
    }

    void send(const Answer& answer)
    {
        if (answer.manner == Answer::silence)
            read_more(); // Until the client leaves.
        if (answer.manner == Answer::silence || answer.manner == Answer::hang_up)
            return;
        const std::size_t length = answer.body.size();
        const std::string text =
            "HTTP/1.1 " + std::to_string(answer.status) +
            " Mock\r\nConnection: close\r\nContent-Length: " + std::to_string(length) + "\r\n" +
            answer.headers + "\r\n" +
            answer.body.substr(0, answer.manner == Answer::half ? length / 2 : length);
        BIO_write(stream_.get(), text.data(), static_cast<int>(text.size()));
    }

private:
    bool read_more()
    {
        char buffer[64 * kib];
        const int length = BIO_read(stream_.get(), buffer, sizeof buffer);
        input_.append(buffer, std::max(length, 0));
        return length > 0;
    }

    int socket_;
    std::unique_ptr<BIO, void (*)(BIO*)> stream_;
    std::string input_;
};

MockServer::MockServer(Script script, const Certificate* certificate)
    : script_(std::move(script)), tls_(certificate ? certificate->make_context() : nullptr),
      listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0))
{
    const sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    EXPECT_EQ(bind(listener_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(listen(listener_, 64), 0);
    acceptor_ = std::jthread([this] { accept_all(); });
}

MockServer::~MockServer()
{
    shutdown(listener_, SHUT_RDWR);
    acceptor_.join();
    for (const int socket : sockets_)
        shutdown(socket, SHUT_RDWR);
    servers_.clear();
    for (const int socket : sockets_)
        close(socket);
    close(listener_);
}

std::string MockServer::url() const
{
    sockaddr_in address{};
    socklen_t length = sizeof address;
    getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &length);
    return (tls_ ? "https://127.0.0.1:" : "http://127.0.0.1:") +
           std::to_string(ntohs(address.sin_port));
}

std::vector<Heard> MockServer::heard(std::size_t count)
{
    std::unique_lock lock(mutex_);
    EXPECT_TRUE(changed_.wait_for(lock, deadline, [&] { return heard_.size() >= count; }));
    return heard_;
}

std::size_t MockServer::connections()
{
    const std::lock_guard lock(mutex_);
    return sockets_.size();
}

void MockServer::accept_all()
{
    // OpenSSL writes without MSG_NOSIGNAL. The threads that start here inherit the mask.
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
    for (int socket = 0; (socket = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
        const std::lock_guard lock(mutex_);
        sockets_.push_back(socket);
        servers_.emplace_back([this, socket] { serve(socket); });
    }
}

void MockServer::serve(int socket)
{
    Connection connection(socket, tls_.get());
    auto request = connection.receive();
    if (!request)
        return;
    std::unique_lock lock(mutex_);
    const Answer answer = script_(*request, heard_.size());
    heard_.push_back(std::move(*request));
    changed_.notify_all();
    lock.unlock();
    connection.send(answer);
}

} // namespace weft::agent::test
