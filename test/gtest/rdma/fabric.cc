#include "fabric.h"

#include <dlfcn.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

namespace weft::test {
namespace {

std::string name_of(unsigned device)
{
    return (on_rdma("double") ? "double_" : "rxe") + std::to_string(device);
}

std::string contents_of(const std::string& path)
{
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

} // namespace

void* control(const char* name)
{
    void* function = dlsym(RTLD_DEFAULT, name);
    if (function == nullptr)
        skip_test("it needs the stand-in adapters");
    return function;
}

void FabricTest::SetUp()
{
    ApiTest::SetUp();
    if (!on_rdma())
        GTEST_SKIP() << "WEFT_TEST_RDMA is not set; run test/rdma/on-double.sh";
    if (on_rdma("double"))
        DOUBLE(reset)("ib;ib");
}

void FabricTest::TearDown()
{
    if (on_rdma("double")) {
        EXPECT_STREQ(DOUBLE(take_offences)(), "");
        EXPECT_EQ(DOUBLE(counters)(-1).live_objects, 0U);
    } else if (is_cut_) {
        EXPECT_EQ(system("ip link set port1 master switch"), 0);
    }
    ApiTest::TearDown();
}

Options FabricTest::on_device(unsigned device, Settings settings)
{
    settings["NET_DEVICES"] = name_of(device) + ":1";
    return {.settings = settings};
}

uint64_t FabricTest::traffic_of(unsigned device)
{
    if (on_rdma("double"))
        return DOUBLE(counters)(static_cast<int>(device)).bytes_sent;
    return std::stoull(
        contents_of("/sys/class/infiniband/" + name_of(device) + "/ports/1/hw_counters/sent_pkts"));
}

void FabricTest::cut()
{
    is_cut_ = true;
    if (on_rdma("double"))
        DOUBLE(cut)(0, 1, true, 0, 0);
    else
        EXPECT_EQ(system("ip link set port1 nomaster"), 0);
}

LogFile::LogFile()
{
    close(must_syscall(mkstemp(path_.data())));
}

LogFile::~LogFile()
{
    make_context(self, {.settings = {{"LOG_FILE", "stderr"}, {"LOG_LEVEL", "warn"}}});
    unlink(path_.c_str());
}

std::string LogFile::text() const
{
    return contents_of(path_);
}

} // namespace weft::test
