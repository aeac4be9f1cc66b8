// Checks the stand-in. The suite Verbs also runs on Soft-RoCE, which shows that the two agree.
#include "controls.h"
#include "gtest/ucs/waiting.h"

#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>

#include <dlfcn.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <numeric>
#include <optional>

namespace weft::test {
namespace {

void* find(const char* name)
{
    static void* const verbs = dlopen("libibverbs.so.1", RTLD_NOW);
    static void* const mlx5 = dlopen("libmlx5.so.1", RTLD_NOW);
    void* preloaded = dlsym(RTLD_DEFAULT, name);
    return preloaded != nullptr ? preloaded : dlsym(name[0] == 'm' ? mlx5 : verbs, name);
}

#define CALL(name) reinterpret_cast<decltype(&(name))>(find(#name))

constexpr int all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                           IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned depth = 4;

/// One device with a queue pair, and memory that holds `first`, `first` + 1 and so on.
struct End {
    End(unsigned index, std::uint64_t first)
    {
        std::iota(words.begin(), words.end(), first);
        ibv_device** devices = CALL(ibv_get_device_list)(nullptr);
        context = CALL(ibv_open_device)(devices[index]);
        CALL(ibv_free_device_list)(devices);
        pd = CALL(ibv_alloc_pd)(context);
        mr = CALL(ibv_reg_mr)(pd, words.data(), sizeof words, all_access);
        channel = CALL(ibv_create_comp_channel)(context);
        cq = CALL(ibv_create_cq)(context, depth, nullptr, channel, 0);
        ibv_srq_init_attr receives{nullptr, {depth, 1, 0}};
        srq = CALL(ibv_create_srq)(pd, &receives);
        ibv_qp_init_attr wanted{nullptr, cq, cq, srq, {depth, 0, 1, 0, 64}, IBV_QPT_RC, 0};
        qp = CALL(ibv_create_qp)(pd, &wanted);
        CALL(ibv_query_port)(context, 1, reinterpret_cast<_compat_ibv_port_attr*>(&port));
        std::array<ibv_gid_entry, 8> gids{};
        const auto count =
            CALL(_ibv_query_gid_table)(context, gids.data(), gids.size(), 0, sizeof gid);
        gid = gids.at(count - 1);
    }

    End(const End&) = delete;

    ~End()
    {
        EXPECT_EQ(CALL(ibv_destroy_qp)(qp), 0);
        EXPECT_EQ(CALL(ibv_destroy_srq)(srq), 0);
        EXPECT_EQ(CALL(ibv_destroy_cq)(cq), 0);
        EXPECT_EQ(CALL(ibv_destroy_comp_channel)(channel), 0);
        EXPECT_EQ(CALL(ibv_dereg_mr)(mr), 0);
        EXPECT_EQ(CALL(ibv_dealloc_pd)(pd), 0);
        EXPECT_EQ(CALL(ibv_close_device)(context), 0);
    }

    int move_to(ibv_qp_state state, int mask)
    {
        attributes.qp_state = state;
        return CALL(ibv_modify_qp)(qp, &attributes, IBV_QP_STATE | mask);
    }

    void connect(const End& peer)
    {
        attributes.port_num = 1;
        attributes.qp_access_flags = all_access;
        attributes.ah_attr = {{peer.gid.gid, 0, static_cast<std::uint8_t>(gid.gid_index), 64, 0},
                              peer.port.lid,
                              0,
                              0,
                              0,
                              static_cast<std::uint8_t>(port.lid == 0),
                              1};
        attributes.path_mtu = IBV_MTU_1024;
        attributes.dest_qp_num = peer.qp->qp_num;
        attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 4;
        attributes.min_rnr_timer = 10;
        attributes.timeout = 16;
        attributes.retry_cnt = 6;
        attributes.rnr_retry = 7;
        ASSERT_EQ(move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), 0);
        ASSERT_EQ(move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                                           IBV_QP_MIN_RNR_TIMER),
                  0);
        ASSERT_EQ(move_to(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                           IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
                  0);
    }

    std::uint64_t address(unsigned word) const
    {
        return reinterpret_cast<std::uintptr_t>(words.data() + word);
    }

    ibv_sge piece(unsigned word) const { return {address(word), 8, mr->lkey}; }

    int post(ibv_send_wr request, ibv_sge local) const
    {
        ibv_send_wr* refused = nullptr;
        request.sg_list = &local;
        request.num_sge = local.length != 0 ? 1 : 0;
        return ibv_post_send(qp, &request, &refused);
    }

    void receive(ibv_sge room) const
    {
        ibv_recv_wr request{77, nullptr, &room, 1};
        ibv_recv_wr* refused = nullptr;
        ASSERT_EQ(ibv_post_srq_recv(srq, &request, &refused), 0);
    }

    ibv_wc next() const
    {
        ibv_wc completion{};
        completion.status = IBV_WC_GENERAL_ERR;
        EXPECT_TRUE(eventually([&] { return ibv_poll_cq(cq, 1, &completion) != 0; }));
        return completion;
    }

    ibv_wc_status run(const ibv_send_wr& request, ibv_sge local) const
    {
        EXPECT_EQ(post(request, local), 0);
        return next().status;
    }

    std::array<std::uint64_t, 8> words{};
    ibv_context* context;
    ibv_pd* pd;
    ibv_mr* mr;
    ibv_comp_channel* channel;
    ibv_cq* cq;
    ibv_srq* srq;
    ibv_qp* qp;
    ibv_port_attr port{};
    ibv_gid_entry gid{};
    ibv_qp_attr attributes{};
};

class Verbs : public ::testing::Test {
protected:
    static bool is_double() { return find("verbs_double_reset") != nullptr; }

    void SetUp() override { open("ib;ib"); }

    void TearDown() override
    {
        a.reset();
        b.reset();
        if (is_double()) {
            EXPECT_STREQ(CALL(verbs_double_take_offences)(), "");
            EXPECT_EQ(CALL(verbs_double_counters)(-1).live_objects, 0U);
        }
    }

    void open(const char* devices)
    {
        TearDown();
        if (is_double()) {
            CALL(verbs_double_reset)(devices);
        }
        a.emplace(0, 100);
        b.emplace(1, 200);
        a->connect(*b);
        b->connect(*a);
    }

    /// A request about one of b's words.
    ibv_send_wr request(ibv_wr_opcode opcode, unsigned word = 0, unsigned flags = IBV_SEND_SIGNALED)
    {
        ibv_send_wr made{};
        made.opcode = opcode;
        made.send_flags = flags;
        if (opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
            made.wr.atomic = {b->address(word), 203, 9, b->mr->rkey};
        } else {
            made.wr.rdma = {b->address(word), b->mr->rkey};
        }
        return made;
    }

    std::optional<End> a;
    std::optional<End> b;
};

TEST_F(Verbs, OneSidedOperationsMoveTheirBytes)
{
    EXPECT_EQ(a->run(request(IBV_WR_RDMA_WRITE, 0), a->piece(0)), IBV_WC_SUCCESS);
    EXPECT_EQ(a->run(request(IBV_WR_RDMA_READ, 1), a->piece(1)), IBV_WC_SUCCESS);
    EXPECT_EQ(a->run(request(IBV_WR_ATOMIC_FETCH_AND_ADD, 2), a->piece(2)), IBV_WC_SUCCESS);
    EXPECT_EQ(a->run(request(IBV_WR_ATOMIC_CMP_AND_SWP, 3), a->piece(3)), IBV_WC_SUCCESS);
    EXPECT_EQ(a->run(request(IBV_WR_ATOMIC_CMP_AND_SWP, 4), a->piece(4)), IBV_WC_SUCCESS);
    EXPECT_EQ(a->words, (std::array<std::uint64_t, 8>{100, 201, 202, 203, 204, 105, 106, 107}));
    EXPECT_EQ(b->words, (std::array<std::uint64_t, 8>{100, 201, 405, 9, 204, 205, 206, 207}));
}

TEST_F(Verbs, AnEmptyTransferNeedsNoKey)
{
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        ibv_send_wr empty = request(opcode);
        empty.wr.rdma = {};
        EXPECT_EQ(a->run(empty, {}), IBV_WC_SUCCESS);
    }
}

TEST_F(Verbs, AnInlineSendWaitsForAReceiveAndWakesASleeper)
{
    ibv_send_wr send = request(IBV_WR_SEND_WITH_IMM, 0, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
    send.imm_data = 42;
    ASSERT_EQ(ibv_req_notify_cq(b->cq, 0), 0);
    ASSERT_EQ(a->post(send, {a->address(5), 8, 0}), 0);
    a->words[5] = 0;
    pollfd wait{b->channel->fd, POLLIN, 0};
    EXPECT_EQ(poll(&wait, 1, 5), 0);
    b->receive(b->piece(0));
    ASSERT_EQ(poll(&wait, 1, patience.count()), 1);
    ibv_cq* cq = nullptr;
    void* label = nullptr;
    ASSERT_EQ(CALL(ibv_get_cq_event)(b->channel, &cq, &label), 0);
    CALL(ibv_ack_cq_events)(cq, 1);
    const ibv_wc got = b->next();
    EXPECT_EQ(std::tuple(got.wr_id, got.opcode, got.byte_len, got.imm_data, got.qp_num),
              std::tuple(77, IBV_WC_RECV, 8, 42, b->qp->qp_num));
    EXPECT_EQ(b->words[0], 105U);
    EXPECT_EQ(a->next().opcode, IBV_WC_SEND);
}

TEST_F(Verbs, AWriteOutOfBoundsFailsAndWhatFollowsIsFlushed)
{
    EXPECT_EQ(a->run(request(IBV_WR_RDMA_WRITE, 8), a->piece(0)), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(a->run(request(IBV_WR_RDMA_WRITE, 0), a->piece(0)), IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(b->words[0], 200U);
}

TEST_F(Verbs, APeerInErrorIsSilent)
{
    ASSERT_EQ(b->move_to(IBV_QPS_ERR, 0), 0);
    EXPECT_EQ(a->run(request(IBV_WR_RDMA_WRITE), a->piece(0)), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Verbs, RegistrationNeedsAccessiblePages)
{
    void* page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ibv_mr* readable = CALL(ibv_reg_mr)(a->pd, page, 1, IBV_ACCESS_REMOTE_READ);
    ASSERT_NE(readable, nullptr);
    CALL(ibv_dereg_mr)(readable);
    EXPECT_EQ(CALL(ibv_reg_mr)(a->pd, page, 1, IBV_ACCESS_LOCAL_WRITE), nullptr);
    EXPECT_EQ(errno, EFAULT);
    mprotect(page, 1, PROT_NONE);
    // Without write access, Linux 6.1 forces its way in.
    EXPECT_EQ(CALL(ibv_reg_mr)(a->pd, page, 1, is_double() ? 0 : IBV_ACCESS_LOCAL_WRITE), nullptr);
    EXPECT_EQ(errno, EFAULT);
    munmap(page, 1);
}

TEST_F(Verbs, ADmaBufIsReachedAtItsDeviceAddress)
{
    constexpr std::uint64_t device_address = 0x7000'0000'0010;
    const off_t page = sysconf(_SC_PAGESIZE);
    const int file = memfd_create("device", MFD_CLOEXEC);
    ASSERT_EQ(ftruncate(file, 3 * page), 0);
    lseek(file, page, SEEK_SET);
    ibv_mr* mr = CALL(ibv_reg_dmabuf_mr)(b->pd, 0x10, page, device_address, file, all_access);
    ASSERT_NE(mr, nullptr);
    ibv_send_wr access = request(IBV_WR_RDMA_WRITE);
    access.wr.rdma = {device_address + page - 8, mr->rkey};
    EXPECT_EQ(a->run(access, a->piece(3)), IBV_WC_SUCCESS);
    std::uint64_t stored = 0;
    EXPECT_EQ(pread(file, &stored, 8, 2 * page + 8), 8);
    EXPECT_EQ(stored, 103U);
    close(file);
    access.opcode = IBV_WR_RDMA_READ;
    EXPECT_EQ(a->run(access, a->piece(0)), IBV_WC_SUCCESS);
    EXPECT_EQ(a->words[0], 103U);
    EXPECT_EQ(CALL(ibv_dereg_mr)(mr), 0);
}

class VerbsDouble : public Verbs {
protected:
    static void expect_offence(const char* words)
    {
        const std::string offences = CALL(verbs_double_take_offences)();
        EXPECT_NE(offences.find(words), std::string::npos) << offences;
    }

    ibv_wc_status write() { return a->run(request(IBV_WR_RDMA_WRITE), a->piece(0)); }
};

TEST_F(VerbsDouble, PacketsNeedAWorkingPath)
{
    const std::pair<const char*, ibv_wc_status> cases[] = {
        {"roce;roce", IBV_WC_SUCCESS},
        {"roce,dead_gids=8;roce", IBV_WC_RETRY_EXC_ERR},
        {"ib;ib,subnet=1", IBV_WC_RETRY_EXC_ERR},
        {"ib;ib,down", IBV_WC_RETRY_EXC_ERR},
        {"ib,max_msg=4;ib", IBV_WC_LOC_LEN_ERR}};
    for (const auto& [devices, status] : cases) {
        open(devices);
        EXPECT_EQ(write(), status) << devices;
    }
    open("ib;ib");
    CALL(verbs_double_cut)(1, 0, true, 0, 0);
    EXPECT_EQ(write(), IBV_WC_RETRY_EXC_ERR);
    EXPECT_THROW(CALL(verbs_double_reset)("ib,rocky"), std::invalid_argument);
}

TEST_F(VerbsDouble, WorkIsLateAndKeepsItsSlotUntilACompletionIsPolled)
{
    CALL(verbs_double_hold)(true);
    for (unsigned word = 0; word < depth; ++word) {
        const unsigned flags = word == 1 ? IBV_SEND_SIGNALED : 0;
        ASSERT_EQ(a->post(request(IBV_WR_RDMA_WRITE, word, flags), a->piece(word)), 0);
    }
    a->words[3] = 7;
    CALL(verbs_double_hold)(false);
    ASSERT_TRUE(eventually([] { return CALL(verbs_double_counters)(1).bytes_received == 32; }));
    EXPECT_EQ(b->words[3], 7U);
    const ibv_send_wr more = request(IBV_WR_RDMA_WRITE, 0, 0);
    EXPECT_EQ(a->post(more, {}), ENOMEM);
    a->next();
    EXPECT_EQ(a->post(more, {}) + a->post(more, {}), 0);
    EXPECT_EQ(a->post(more, {}), ENOMEM);
    expect_offence("send queue overflowed");
}

TEST_F(VerbsDouble, KeysAndBuffersAreChecked)
{
    EXPECT_EQ(a->run(request(IBV_WR_RDMA_WRITE), {a->address(0), 8, a->mr->rkey}),
              IBV_WC_LOC_PROT_ERR);
    open("ib;ib");
    b->receive({b->address(0), 4, b->mr->lkey});
    EXPECT_EQ(a->run(request(IBV_WR_SEND), a->piece(0)), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(b->next().status, IBV_WC_LOC_LEN_ERR);
    EXPECT_EQ(b->run(request(IBV_WR_RDMA_WRITE, 0, 0), {}), IBV_WC_WR_FLUSH_ERR);
}

TEST_F(VerbsDouble, MisuseIsAnOffence)
{
    EXPECT_EQ(CALL(ibv_dealloc_pd)(a->pd), EBUSY);
    expect_offence("destroyed before");
    EXPECT_EQ(a->move_to(IBV_QPS_RTS, IBV_QP_PORT), EINVAL);
    expect_offence("wrong attributes");
    a->receive(a->piece(0));
    ASSERT_EQ(b->post(request(IBV_WR_SEND), b->piece(0)), 0);
    for (unsigned turn = 0; turn < depth; ++turn) {
        ASSERT_EQ(a->post(request(IBV_WR_RDMA_WRITE), {}), 0);
    }
    b->next();
    ASSERT_TRUE(eventually([] { return CALL(verbs_double_counters)(0).writes == depth; }));
    expect_offence("completion queue overflowed");
}

TEST_F(VerbsDouble, CallsFailOnRequestAndAtTheLockedLimit)
{
    CALL(verbs_double_fail)("ibv_post_send", EIO, 1);
    EXPECT_EQ(write(), IBV_WC_SUCCESS);
    EXPECT_EQ(a->post(request(IBV_WR_RDMA_WRITE), {}), EIO);
    EXPECT_EQ(CALL(verbs_double_calls)("ibv_post_send"), 2U);
    CALL(verbs_double_limit_locked)(CALL(verbs_double_counters)(-1).locked_bytes);
    EXPECT_EQ(CALL(ibv_reg_mr)(a->pd, a->words.data(), 1, 0), nullptr);
    EXPECT_EQ(errno, ENOMEM);
}

TEST_F(VerbsDouble, DescribesMlx5AndNumaNodes)
{
    open("ib,mlx5,numa=3;ib");
    int node = 0;
    std::ifstream(std::string(a->context->device->ibdev_path) + "/device/numa_node") >> node;
    EXPECT_EQ(node, 3);
    EXPECT_TRUE(CALL(mlx5dv_is_supported)(a->context->device));
    EXPECT_FALSE(CALL(mlx5dv_is_supported)(b->context->device));
    ibv_qp_init_attr_ex wanted{};
    wanted.send_cq = wanted.recv_cq = a->cq;
    wanted.qp_type = IBV_QPT_RC;
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
    wanted.pd = a->pd;
    mlx5dv_qp_init_attr own{
        MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE, {}, 0};
    EXPECT_EQ(CALL(ibv_destroy_qp)(CALL(mlx5dv_create_qp)(a->context, &wanted, &own)), 0);
    EXPECT_EQ(CALL(verbs_double_counters)(0).mlx5_create_flags, own.create_flags);
}

} // namespace
} // namespace weft::test
