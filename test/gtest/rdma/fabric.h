// The two RDMA devices under a test: the stand-in's, or Soft-RoCE's in the guest.
#pragma once

#include "doubles/verbs/controls.h"
#include "gtest/api/support/counters.h"
#include "gtest/api/support/process.h"

#include <sys/mman.h>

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

/// Anonymous pages, which can be replaced by others at the same address.
class Pages {
public:
    explicit Pages(size_t size) : bytes(map(nullptr, size, 0)) {}
    Pages(const Pages&) = delete;
    ~Pages() { munmap(bytes.data(), bytes.size()); }

    /// Another thread's mapping may take the address in between, unless it is replaced at once.
    void renew(bool at_once) const
    {
        if (!at_once)
            must_syscall(munmap(bytes.data(), bytes.size()));
        map(bytes.data(), bytes.size(), at_once ? MAP_FIXED : MAP_FIXED_NOREPLACE);
    }

    const Bytes bytes;

private:
    static Bytes map(void* at, size_t size, int flags)
    {
        void* start =
            mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
        must_syscall(start == MAP_FAILED ? -1 : 0);
        return bytes_at(start, size);
    }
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
