// Metadata exchanged through a port. Each exchange has a connection of its own, which then ends.
#pragma once

#include "agent/directory.h"
#include "agent/engine.h"

namespace weft::agent::detail {

class Exchange : Pinned {
public:
    Exchange(Engine& engine, Directory& directory);

    std::uint16_t listen(const std::string& host, std::uint16_t port);
    std::string connect(const std::string& host, std::uint16_t port, Duration timeout);
    /// Gives up the ports, and fails the calls that are under way.
    void close();

private:
    /// Either end of an exchange. The worker's lock guards it.
    struct Call {
        ucs_status_t status = UCS_OK;
        Endpoint endpoint;
        std::optional<std::string> refusal;
        std::string answer;
        std::atomic<bool> is_over = false;
    };

    void accept(ucp_conn_request_h request);
    void on_hello(std::string_view metadata, ucp_ep_h caller);
    void on_welcome(std::string_view header, std::string_view body, ucp_ep_h answerer);
    void tidy();
    std::shared_ptr<Call> call(ucs_sock_addr_t address, const std::string& place,
                               Clock::time_point deadline);

    Engine& engine_;
    Directory& directory_;
    Worker& worker_;

    // The worker's lock guards these.
    bool is_closed_ = false;
    ucp_worker_h handle_ = nullptr;
    std::vector<std::unique_ptr<ucp_listener, void (*)(ucp_listener_h)>> listeners_;
    std::list<std::shared_ptr<Call>> calls_;
};

} // namespace weft::agent::detail
