// The two RDMA devices under a test: the stand-in's, or Soft-RoCE's in the guest.
#pragma once

#include "doubles/verbs/controls.h"
#include "gtest/api/support/counters.h"
#include "gtest/api/support/process.h"

/// A control of the stand-in, which is preloaded.
#define DOUBLE(name)                                                                               \
    reinterpret_cast<decltype(&verbs_double_##name)>(::weft::test::control("verbs_double_" #name))

namespace weft::test {

/// Skips the test on real devices.
void* control(const char* name);

/// On the stand-in it starts from two fresh devices, and ends by checking that Weft has kept the
/// rules of verbs and released everything.
class FabricTest : public ApiTest {
protected:
    void SetUp() override;
    void TearDown() override;

    static Options on_device(unsigned device, Settings settings = {});
    /// By the device's own counter, in bytes or packets.
    static uint64_t traffic_of(unsigned device);
    /// Loses everything between the two devices, silently.
    void cut();

private:
    bool is_cut_ = false;
};

/// What the log gets while it lives.
class LogFile {
public:
    LogFile();
    LogFile(const LogFile&) = delete;
    ~LogFile();

    Settings settings() const { return {{"LOG_FILE", path_}, {"LOG_LEVEL", "diag"}}; }
    std::string text() const;

private:
    std::string path_ = "/tmp/weft-log-XXXXXX";
};

} // namespace weft::test
