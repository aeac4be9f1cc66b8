// Settings, contexts and workers, their query and print calls, and what they refuse.
#include "support/am.h"
#include "support/process.h"

#include <sys/mman.h>
#include <unistd.h>

namespace weft::test {
namespace {

using Library = ApiTest;

TEST_F(Library, ReportsTheVersionThatClientsGateOn)
{
    std::array<unsigned, 3> version{};
    ucp_get_version(version.data(), &version[1], &version[2]);
    EXPECT_EQ(version, (std::array<unsigned, 3>{1, 22, 0}));
    EXPECT_STREQ(ucp_get_version_string(), "1.22.0");
}

TEST_F(Library, SupportsManyThreads)
{
    ucp_lib_attr_t attr{UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL, UCS_THREAD_MODE_SINGLE};
    EXPECT_OK(ucp_lib_query(&attr));
    EXPECT_EQ(attr.max_thread_level, UCS_THREAD_MODE_MULTI);
}

class Variable {
public:
    Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
    Variable(const Variable&) = delete;
    ~Variable() { unsetenv(name_); }

private:
    const char* name_;
};

std::string listing(const Config& config, unsigned flags = UCS_CONFIG_PRINT_CONFIG)
{
    return printed([&](FILE* out) {
        ucp_config_print(config.get(), out, "A title",
                         static_cast<ucs_config_print_flags_t>(flags));
    });
}

using Configuration = ApiTest;

TEST_F(Configuration, ModifyOutranksTheEnvironment)
{
    const Variable variable("UCX_TLS", "tcp,self");
    EXPECT_TRUE(contains(listing(read_config()), "UCX_TLS=tcp,self\n"));
    EXPECT_TRUE(contains(listing(read_config({{"TLS", "sm"}})), "UCX_TLS=sm\n"));
}

TEST_F(Configuration, OpenMpiPrefixOutranksThePlainVariable)
{
    const Variable plain("UCX_TLS", "tcp");
    const Variable prefixed("MPI_UCX_TLS", "self");
    EXPECT_TRUE(contains(listing(read_config({}, "MPI")), "UCX_TLS=self\n"));
    EXPECT_TRUE(contains(listing(read_config({}, "OSHMEM")), "UCX_TLS=tcp\n"));
}

TEST_F(Configuration, MissingFileIsIgnored)
{
    EXPECT_EQ(listing(read_config({}, nullptr, "/nonexistent/ucx.conf")), listing(read_config()));
}

TEST_F(Configuration, NamedFileIsRead)
{
    SKIP_ON_OPENUCX("ignores the file name");
    const Descriptor file(memfd_create("ucx.conf", 0));
    const std::string text = "UCX_TLS=posix\n";
    must_syscall(write(file.get(), text.data(), text.size()));
    const std::string path = "/proc/self/fd/" + std::to_string(file.get());
    EXPECT_TRUE(contains(listing(read_config({}, nullptr, path.c_str())), text));
}

TEST_F(Configuration, MalformedVariableFailsTheRead)
{
    const Variable variable("UCX_SEG_SIZE", "plenty");
    ucp_config_t* config = nullptr;
    EXPECT_EQ(ucp_config_read(nullptr, nullptr, &config), UCS_ERR_INVALID_PARAM);
}

TEST_F(Configuration, PrintAddsTitleAndHelpOnRequest)
{
    const Config config = read_config();
    const unsigned titled = UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HEADER;
    EXPECT_FALSE(contains(listing(config), "A title"));
    EXPECT_TRUE(contains(listing(config, titled), "A title"));
    EXPECT_GT(lines_of(listing(config, titled | UCS_CONFIG_PRINT_DOC)).size(),
              2 * lines_of(listing(config)).size());
}

TEST_F(Configuration, UcxxParsesEveryPrintedLine)
{
    Settings parsed;
    const Settings given{
        {"SEG_SIZE", "4M"}, {"NET_DEVICES", "lo,mlx5_0:1"}, {"LISTENER_SECRET", ""}};
    for (const std::string& line : lines_of(listing(read_config(given)))) {
        const size_t equals = line.find('=');
        ASSERT_TRUE(line.starts_with("UCX_") && equals != std::string::npos) << line;
        parsed[line.substr(4, equals - 4)] = line.substr(equals + 1);
    }
    EXPECT_EQ(parsed["TLS"], "all");
    EXPECT_EQ(parsed["NET_DEVICES"], "lo,mlx5_0:1");
    EXPECT_EQ(parsed["SEG_SIZE"], "4M");
}

TEST_F(Configuration, UcxxExpectsAMalformedSizeToBeAnInvalidParameter)
{
    for (const char* name : {"SEG_SIZE", "RNDV_THRESH"})
        EXPECT_EQ(ucp_config_modify(read_config().get(), name, "invalid-size"),
                  UCS_ERR_INVALID_PARAM);
}

TEST_F(Configuration, UcxxAndNixlSettingsAreAllAccepted)
{
    SKIP_ON_OPENUCX("refuses the settings of modules that it has not loaded");
    const Variable variable("UCX_CUDA_COPY_MAX_REG_RATIO", "1.0");
    Pair p(shm, {.settings = {{"SOCKADDR_TLS_PRIORITY", "tcp"},
                              {"MEMTYPE_CACHE", "n"},
                              {"MAX_RNDV_RAILS", "1"},

                              {"RNDV_THRESH", "inf"},
                              {"MAX_RMA_RAILS", "2"},
                              {"IB_PCI_RELAXED_ORDERING", "try"},
                              {"RC_FENCE", "none"},
                              {"RC_GDA_NUM_CHANNELS", "4"},
                              {"MAX_HCA_PER_GPU", "auto"},
                              {"RNDV_PIPELINE_ERROR_HANDLING", "y"},
                              {"ADDRESS_VERSION", "v2"},
                              {"MAX_COMPONENT_MDS", "32"}}});
    EXPECT_TRUE(delivers(p.ab, p.b, large));
}

using TransportNames = ApiTest;

/// The transport between two workers with this UCX_TLS, with all kinds of shared memory as "shm".
std::string transport_with(const char* tls)
{
    Pair p({"", tls, ""});
    EXPECT_TRUE(delivers(p.ab, p.b));
    std::array<ucp_transport_entry_t, 8> entries{};
    auto attr = uninitialised<ucp_ep_attr_t>();
    attr.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS;
    attr.transports = {entries.data(), entries.size(), sizeof(entries[0])};
    must(ucp_ep_query(p.ab, &attr));
    EXPECT_GE(attr.transports.num_entries, 1);
    EXPECT_LT(attr.transports.num_entries, entries.size());
    settle(); // Open MPI reads the names long after the call.
    EXPECT_STRNE(entries[0].device_name, "");
    const std::string name = entries[0].transport_name;
    return name == "posix" || name == "sysv" ? "shm" : name;
}

TEST_F(TransportNames, NamesAndAliasesOfSharedMemory)
{
    for (const char* tls : {"sm", "shm", "mm", "posix", "sysv", "posix,cma", "sm,self,tcp", "all"})
        EXPECT_EQ(transport_with(tls), "shm") << tls;
}

TEST_F(TransportNames, CaretExcludes)
{
    EXPECT_EQ(transport_with("^tcp"), "shm");
    for (const char* tls : {"^sm", "^shm,self", "^mm", "^posix,sysv,cma"})
        EXPECT_EQ(transport_with(tls), "tcp") << tls;
}

TEST_F(TransportNames, KnownButUnavailableNamesAreSkipped)
{
    for (const char* tls : {"tcp", "tcp,self", "gga,ugni,tcp", "cuda_copy,rocm,ze,tcp"})
        EXPECT_EQ(transport_with(tls), "tcp") << tls;
}

TEST_F(TransportNames, NothingLeftIsAnError)
{
    Context context;
    for (const char* tls : {"ugni", "^sm,self,tcp,ib,cuda,rocm,ze"})
        EXPECT_ERROR(try_context({"", tls, ""}, {}, context)) << tls;
    EXPECT_ERROR(try_context(tcp, {.settings = {{"NET_DEVICES", "no_such_device"}}}, context));
}

TEST_F(TransportNames, WorkersWithNoTransportInCommonAreUnreachable)
{
    for (const auto& [from, to] : {std::pair{shm, tcp}, {tcp, shm}, {self, self}}) {
        const Node a(from);
        const Node b(to);
        const std::string address = b.address();
        const ucp_ep_params_t params = endpoint_to(address);
        ucp_ep_h ep = nullptr;
        EXPECT_EQ(ucp_ep_create(a.worker(), &params, &ep), UCS_ERR_UNREACHABLE) << from;
    }
}

using Contexts = TransportTest;
INSTANTIATE_OVER(Contexts, all_transports);

TEST_P(Contexts, QueryGivesBackWhatWasAskedFor)
{
    Options options{.thread_mode = UCS_THREAD_MODE_SERIALIZED};
    options.context.field_mask = UCP_PARAM_FIELD_NAME | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    options.context.name = "a context";
    options.context.mt_workers_shared = 1;
    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_NAME;
    options.worker.name = "a worker whose name is too long for the attribute";
    const Node node(GetParam(), options);

    const ucp_context_attr_t context = node.context_attr(
        UCP_ATTR_FIELD_NAME | UCP_ATTR_FIELD_THREAD_MODE | UCP_ATTR_FIELD_MEMORY_TYPES);
    EXPECT_STREQ(context.name, "a context");
    EXPECT_EQ(context.thread_mode, UCS_THREAD_MODE_MULTI);
    EXPECT_NE(context.memory_types & UCS_BIT(UCS_MEMORY_TYPE_HOST), 0);
    EXPECT_EQ(context.request_size, uninitialised<size_t>());

    const ucp_worker_attr_t worker =
        node.worker_attr(UCP_WORKER_ATTR_FIELD_NAME | UCP_WORKER_ATTR_FIELD_THREAD_MODE);
    EXPECT_EQ(worker.name, std::string(options.worker.name, UCP_ENTITY_NAME_MAX - 1));
    EXPECT_EQ(worker.thread_mode, UCS_THREAD_MODE_SERIALIZED);
}

uint64_t worker_uid(std::string address)
{
    ucp_worker_address_attr_t attr{UCP_WORKER_ADDRESS_ATTR_FIELD_UID, 0};
    must(ucp_worker_address_query(reinterpret_cast<ucp_address_t*>(address.data()), &attr));
    return attr.worker_uid;
}

TEST_P(Contexts, WorkersOfOneContextAreDistinct)
{
    const Context context = make_context(GetParam());
    const Node a(context);
    const Node b(context);
    EXPECT_EQ(worker_uid(a.address()), worker_uid(a.address()));
    EXPECT_NE(worker_uid(a.address()), worker_uid(b.address()));
    EXPECT_STRNE(a.worker_attr(UCP_WORKER_ATTR_FIELD_NAME).name, "");
    const Node& target = GetParam() == self ? a : b;
    EXPECT_TRUE(delivers(a.connect(target.address()), target, large));
}

TEST_P(Contexts, EndpointQueryGivesNameAndUserDataButNoSocketAddress)
{
    Pair p(GetParam());
    const std::string address = p.b.address();
    ucp_ep_params_t params = endpoint_to(address);
    params.field_mask |= UCP_EP_PARAM_FIELD_NAME | UCP_EP_PARAM_FIELD_USER_DATA;
    params.name = "an endpoint";
    params.user_data = &p;
    ucp_ep_h ep = p.a.connect(params);

    auto attr = uninitialised<ucp_ep_attr_t>();
    attr.field_mask = UCP_EP_ATTR_FIELD_NAME | UCP_EP_ATTR_FIELD_USER_DATA;
    EXPECT_OK(ucp_ep_query(ep, &attr));
    EXPECT_TRUE(on_openucx() || attr.name == std::string("an endpoint")) << attr.name;
    EXPECT_EQ(attr.user_data, &p);
    attr.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
    EXPECT_EQ(ucp_ep_query(ep, &attr), UCS_ERR_NOT_CONNECTED);
}

TEST_P(Contexts, EstimatedTimeGrowsWithTheSize)
{
    Pair p(GetParam());
    const auto estimate = [&](size_t size) {
        const ucp_ep_evaluate_perf_param_t param{UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, size};
        ucp_ep_evaluate_perf_attr_t attr{UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME, -1};
        must(ucp_ep_evaluate_perf(p.ab, &param, &attr));
        return attr.estimated_time;
    };
    EXPECT_GT(estimate(1), 0);
    EXPECT_GT(estimate(64 * mib), estimate(1));
}

TEST_P(Contexts, PrintCallsWriteToTheGivenStream)
{
    Pair p(GetParam());
    testing::internal::CaptureStdout();
    const std::array texts{
        printed([&](FILE* out) { ucp_context_print_info(p.a.context(), out); }),
        printed([&](FILE* out) { ucp_worker_print_info(p.a.worker(), out); }),
        printed([&](FILE* out) { ucp_ep_print_info(p.ab, out); }),
        printed([&](FILE* out) { ucp_mem_print_info("32k,host", p.a.context(), out); })};
    EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
    for (const std::string& text : texts)
        EXPECT_NE(text, "");
    EXPECT_TRUE(GetParam() == shm || contains(texts[2], GetParam().counted)) << texts[2];
}

using Refusal = ApiTest;

TEST_F(Refusal, UnknownTransportName)
{
    SKIP_ON_OPENUCX("only warns");
    EXPECT_EQ(ucp_config_modify(read_config({}).get(), "TLS", "sm,no_such_transport"),
              UCS_ERR_INVALID_PARAM);
}

TEST_F(Refusal, EndpointWithoutADestination)
{
    const Node node(self);
    const ucp_ep_params_t params{};
    ucp_ep_h ep = nullptr;
    EXPECT_EQ(ucp_ep_create(node.worker(), &params, &ep), UCS_ERR_INVALID_PARAM);
}

// OpenUCX's release builds check no feature, so programs use some that they never declared.
TEST_F(Refusal, OnlyWakeUpMustBeRequested)
{
    SKIP_ON_OPENUCX("may be built with parameter checks");
    Pair tags_only(self, {.features = UCP_FEATURE_TAG});
    int fd = -1;
    EXPECT_EQ(ucp_worker_get_efd(tags_only.a.worker(), &fd), UCS_ERR_INVALID_PARAM);
    Pair no_tags(self, {.features = UCP_FEATURE_AM});
    EXPECT_TRUE(delivers(no_tags.ab, no_tags.b, small));
}

TEST_F(Refusal, HandlerWithoutAnIdOrWithOneTooLarge)
{
    SKIP_ON_OPENUCX("may be built without parameter checks");
    const Node node(self);
    ucp_am_handler_param_t param{UCP_AM_HANDLER_PARAM_FIELD_CB, UINT16_MAX + 1, 0, nullptr,
                                 nullptr};
    EXPECT_EQ(ucp_worker_set_am_recv_handler(node.worker(), &param), UCS_ERR_INVALID_PARAM);
    param.field_mask |= UCP_AM_HANDLER_PARAM_FIELD_ID;
    EXPECT_EQ(ucp_worker_set_am_recv_handler(node.worker(), &param), UCS_ERR_INVALID_PARAM);
}

class Unsupported : public ApiTest {
protected:
    void SetUp() override
    {
        ApiTest::SetUp();
        SKIP_ON_OPENUCX("offers these options or does not check for them");
    }

    Pair p{shm};
};

TEST_F(Unsupported, StridedDatatype)
{
    Buffer buffer(small);
    const Data strided{buffer.data(), 1, UCP_DATATYPE_STRIDED};
    EXPECT_EQ(tag_send(p.ab, strided, 1).wait(), UCS_ERR_UNSUPPORTED);
    EXPECT_EQ(tag_recv(p.b, strided, 1).wait(), UCS_ERR_UNSUPPORTED);
}

TEST_F(Unsupported, ExportedMemoryHandle)
{
    const Region region(p.a, Memory::heap, small);
    const ucp_memh_pack_params_t pack{UCP_MEMH_PACK_PARAM_FIELD_FLAGS, UCP_MEMH_PACK_FLAG_EXPORT};
    void* packed = nullptr;
    size_t size = 0;
    EXPECT_EQ(ucp_memh_pack(region.mapping().handle(), &pack, &packed, &size), UCS_ERR_UNSUPPORTED);

    const std::string key = region.mapping().packed_key();
    ucp_mem_map_params_t map{};
    map.field_mask = UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER;
    map.exported_memh_buffer = key.data();
    ucp_mem_h handle = nullptr;
    EXPECT_EQ(ucp_mem_map(p.b.context(), &map, &handle), UCS_ERR_UNSUPPORTED);
}

TEST_F(Unsupported, LaneFailover)
{
    const std::string address = p.b.address();
    ucp_ep_params_t params = endpoint_to(address);
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_FAILOVER;
    ucp_ep_h ep = nullptr;
    EXPECT_EQ(ucp_ep_create(p.a.worker(), &params, &ep), UCS_ERR_UNSUPPORTED);
}

class Damage : public TransportTest {
protected:
    void SetUp() override
    {
        TransportTest::SetUp();
        SKIP_ON_OPENUCX("trusts addresses and keys");
    }

    /// Offers `use` each way to spoil one byte of `good`, and each truncation padded with zeros.
    static void expect_all_refused(const std::string& good,
                                   const std::function<ucs_status_t(std::string)>& use)
    {
        const std::string padded = good + std::string(4096, '\0');
        for (size_t i = 0; i < good.size(); ++i) {
            std::string flipped = padded;
            flipped[i] = static_cast<char>(flipped[i] ^ (1 << i % 8));
            EXPECT_ERROR(use(flipped)) << "damage to byte " << i;
            const std::string cut = good.substr(0, i) + std::string(padded.size() - i, '\0');
            EXPECT_TRUE(cut == padded || use(cut) < UCS_OK) << "cut at byte " << i;
        }
        EXPECT_OK(use(padded));
    }

    Pair p{GetParam()};
};
INSTANTIATE_OVER(Damage, all_transports);

TEST_P(Damage, ToAnAddressIsAnError)
{
    expect_all_refused(p.b.address(), [&](const std::string& address) {
        const ucp_ep_params_t params = endpoint_to(address);
        ucp_ep_h ep = nullptr;
        return ucp_ep_create(p.a.worker(), &params, &ep);
    });
}

TEST_P(Damage, ToAKeyIsAnError)
{
    for (const Memory memory : {Memory::heap, Memory::allocated}) {
        const Region region(p.b, memory, small);
        expect_all_refused(region.mapping().packed_key(), [&](const std::string& packed) {
            ucp_rkey_h key = nullptr;
            const ucs_status_t status = ucp_ep_rkey_unpack(p.ab, packed.data(), &key);
            if (status == UCS_OK)
                ucp_rkey_destroy(key);
            return status;
        });
    }
}

} // namespace
} // namespace weft::test
