// UCX_TCP_ENCRYPT, as an application sees it. ../uct/test_relayed.cc attacks the bytes.
#include "../api/support/threads.h"
#include "rig.h"

namespace weft::test {
namespace {

Options encrypting(const char* setting, const char* secret)
{
    return {.settings = {{"TCP_ENCRYPT", setting}, {"LISTENER_SECRET", secret}}};
}

#ifdef WEFT_HAVE_OPENSSL

using Encryption = ApiTest;

TEST_F(Encryption, CoversAListenersConnectionIfEitherSideAsks)
{
    for (const auto& [of_server, of_client] : {std::pair("y", "n"), {"n", "y"}, {"y", "y"}}) {
        const Node server_node(tcp, encrypting(of_server, "shared"));
        const Node client_node(tcp, encrypting(of_client, "shared"));
        Server server(server_node);
        Failures failures;
        ucp_ep_h client = dial(client_node, server.port(), failures);
        ucp_ep_h accepted = server.accept(failures);
        EXPECT_TRUE(delivers(client, server_node, large));
        EXPECT_TRUE(delivers(accepted, client_node));
        for (ucp_ep_h ep : {client, accepted})
            EXPECT_TRUE(contains(explanation_of(ep), "  encrypted with TLS 1.3"));
    }
}

TEST_F(Encryption, TurnsAwayAClientWithAnotherSecretOrNone)
{
    const Node server_node(tcp, encrypting("y", "shared"));
    const Server server(server_node);
    for (const Options& options : {encrypting("y", "other"), encrypting("n", "")}) {
        const Node client_node(tcp, options);
        Failures failures;
        dial(client_node, server.port(), failures);
        wait_until([&] { return failures.count != 0; });
        EXPECT_EQ(failures.status, UCS_ERR_REJECTED);
        EXPECT_EQ(server.waiting(), 0U);
    }
}

TEST_F(Encryption, NeedsASecretForAListenerAndForItsClient)
{
    const Node node(tcp, encrypting("y", ""));
    const sockaddr_in address = loopback(0);
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = {reinterpret_cast<const sockaddr*>(&address), sizeof address};
    params.conn_handler.cb = [](ucp_conn_request_h /*request*/, void* /*argument*/) {};
    ucp_listener_h listener = nullptr;
    EXPECT_EQ(ucp_listener_create(node.worker(), &params, &listener), UCS_ERR_INVALID_PARAM);

    Failures failures;
    const ucp_ep_params_t client = client_of(address, failures);
    ucp_ep_h ep = nullptr;
    EXPECT_EQ(ucp_ep_create(node.worker(), &client, &ep), UCS_ERR_INVALID_PARAM);
}

TEST_F(Encryption, IsExplainedWhereThereIsNone)
{
    EXPECT_TRUE(contains(explanation_of(Pair(tcp, encrypting("n", "")).ab),
                         "not encrypted, which UCX_TCP_ENCRYPT=y would do"));
    EXPECT_TRUE(contains(explanation_of(Pair(shm, encrypting("y", "")).ab),
                         "not encrypted, since it never leaves this host"));
}

#else

TEST(Encryption, FailsToStartInABuildWithoutIt)
{
    Context context;
    EXPECT_EQ(try_context(tcp, encrypting("y", ""), context), UCS_ERR_UNSUPPORTED);
}

#endif

} // namespace
} // namespace weft::test
