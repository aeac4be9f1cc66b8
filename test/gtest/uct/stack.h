// The transports of one worker, for tests of how two workers find each other.
#pragma once

#include "support.h"

#include "ucs/base/text.h"
#include "uct/base/settings.h"
#include "uct/cm/dial.h"

#include <gtest/gtest.h>

namespace weft::test {

inline void expect_error(const Error& error, Status status,
                         std::initializer_list<std::string_view> texts)
{
    EXPECT_EQ(error.status(), status) << error.what();
    for (const std::string_view text : texts) {
        EXPECT_TRUE(mentions(error, text)) << "no '" << text << "' in: " << error.what();
    }
}

/// The transports of a context with these settings, and one worker's.
struct Stack {
    explicit Stack(const char* transports, const char* devices = "lo")
        : config(read(transports, devices)), catalog({config, service, memory})
    {}

    static Config read(const char* transports, const char* devices)
    {
        Config config = Config::read(uct::setting_tables());
        config.modify("TLS", transports);
        config.modify("NET_DEVICES", devices);
        return config;
    }

    std::string names() const
    {
        std::vector<std::string> all;
        for (const uct::Resource& resource : catalog.resources()) {
            const bool copies = resource.detail.find("cross-process") != std::string::npos;
            all.push_back(resource.transport + (copies ? "+cma" : ""));
        }
        return join(all, " ");
    }

    ByteVector address() const { return uct::Address::pack(identity, transports); }

    Config config;
    Service service;
    uct::MemoryDomain memory;
    uct::Catalog catalog;
    uct::Identity identity = uct::Identity::create();
    std::vector<uct::OpenTransport> transports = catalog.open({identity.uid, nullptr});
};

} // namespace weft::test
