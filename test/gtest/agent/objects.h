// A mock S3 server for an agent.
#pragma once

#include "support.h"
#include "gtest/storage/mock_server.h"

namespace weft::test::agents {

struct MockObjects {
    explicit MockObjects(agent::test::MockServer::Script script) : server(std::move(script)) {}

    agent::Options options() const
    {
        agent::Options options = over(shm);
        options.obj = {{"endpoint", server.url()}, {"access_key", "id"}, {"secret_key", "key"}};
        return options;
    }

    agent::test::Scratch home;
    agent::test::CleanEnvironment environment{home};
    agent::test::MockServer server;
};

} // namespace weft::test::agents
