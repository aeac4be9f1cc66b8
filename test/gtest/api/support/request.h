// The non-blocking calls, each returning a Request that records how it completed.
#pragma once

#include "buffer.h"
#include "node.h"

namespace weft::test {

constexpr ucp_tag_t exact = ~ucp_tag_t{0};

/// Builds a ucp_request_param_t. Every field outside its mask is rubbish.
struct Params {
    Params() { raw.op_attr_mask = 0; }

    Params& attr(uint32_t bits);
    Params& flags(uint32_t value);
    Params& datatype(ucp_datatype_t value);
    Params& reply(void* buffer);
    Params& memh(ucp_mem_h value);
    Params& request(void* end_of_block);
    Params& user_data(void* value);

    ucp_request_param_t raw = uninitialised<ucp_request_param_t>();
};

/// The buffer, count and datatype arguments of a call.
struct Data {
    Data(ConstBytes bytes) : Data(const_cast<uint8_t*>(bytes.data()), bytes.size()) {}
    Data(Bytes bytes) : Data(ConstBytes(bytes)) {}
    Data(const Buffer& buffer) : Data(ConstBytes(buffer)) {}
    Data(void* buffer, size_t count, std::optional<ucp_datatype_t> datatype = {})
        : buffer(buffer), count(count), datatype(datatype)
    {}

    void* buffer;
    size_t count;
    std::optional<ucp_datatype_t> datatype;
};

/// What the library has reported about one operation.
struct Outcome {
    std::atomic<int> callbacks = 0;
    int callbacks_inside_call = 0;
    std::thread::id callback_thread;
    ucs_status_t status = UCS_INPROGRESS;
    ucp_tag_t tag = 0;
    size_t length = 0;
};

/// One operation. Its destructor frees the handle, and checks that no callback came twice.
class Request {
public:
    /// Adopts the result of a call that the test made itself, and polls it.
    explicit Request(ucs_status_ptr_t result = nullptr);
    /// Makes a call whose callback or immediate result goes to the Outcome that it is given.
    Request(const std::function<ucs_status_ptr_t(Outcome&)>& call, bool owns_handle);
    Request(Request&& other) noexcept = default;
    Request& operator=(Request&& other) noexcept = default;
    ~Request();

    bool done() const { return status() != UCS_INPROGRESS; }
    ucs_status_t status() const;
    ucs_status_t wait(Caller caller = Caller()) const;

    /// What the call returned, if that was a request.
    void* handle() const { return handle_; }
    /// Leaves freeing the handle to the test.
    void* disown();
    const Outcome* operator->() const { return outcome_.get(); }

private:
    void adopt(ucs_status_ptr_t result, bool owns_handle);

    std::unique_ptr<Outcome> outcome_ = std::make_unique<Outcome>();
    std::unique_ptr<void, decltype(&ucp_request_free)> owner_{nullptr, ucp_request_free};
    void* handle_ = nullptr;
    bool polled_ = false;
};

/// The library's part of a request, supplied by the caller as Open MPI does from its stack.
class CallerRequest {
public:
    explicit CallerRequest(const Node& node)
        : block_(node.context_attr(UCP_ATTR_FIELD_REQUEST_SIZE).request_size, 1)
    {}

    void* end() { return block_.data() + block_.size(); }

    /// Puts the block to another use, as returning from a function would.
    testing::AssertionResult is_left_alone()
    {
        fill(block_.bytes(), 2);
        settle();
        return holds(block_, 2);
    }

private:
    Buffer block_;
};

/// A place in a peer's memory.
struct Remote {
    uint64_t address;
    ucp_rkey_h key;
};

Request tag_send(ucp_ep_h ep, Data data, ucp_tag_t tag, Params params = {});
Request tag_send_sync(ucp_ep_h ep, Data data, ucp_tag_t tag, Params params = {});
Request tag_recv(const Node& node, Data data, ucp_tag_t tag, ucp_tag_t mask = exact,
                 Params params = {});
Request tag_msg_recv(const Node& node, Data data, ucp_tag_message_h message, Params params = {});
Request am_send(ucp_ep_h ep, unsigned id, ConstBytes header, Data data, Params params = {});
Request am_recv_data(const Node& node, void* descriptor, Data data, Params params = {});
Request stream_send(ucp_ep_h ep, Data data, Params params = {});
Request stream_recv(ucp_ep_h ep, Data data, Params params = {});
Request stream_recv_all(ucp_ep_h ep, Data data);
Request put(ucp_ep_h ep, Data data, Remote remote, Params params = {});
Request get(ucp_ep_h ep, Data data, Remote remote, Params params = {});
/// `operand` is 4 or 8 bytes.
Request atomic(ucp_ep_h ep, ucp_atomic_op_t op, ConstBytes operand, Remote remote,
               Params params = {});
Request flush(ucp_ep_h ep, Params params = {});
Request flush(const Node& node, Params params = {});
/// Clears `ep`, so that its owner does not close it again.
Request close_endpoint(ucp_ep_h& ep, uint32_t flags = 0);

/// For the deprecated calls, which take a callback whether or not it is wanted.
void ignore_completion(void* request, ucs_status_t status);

struct Probe {
    explicit operator bool() const { return message != nullptr; }

    ucp_tag_message_h message = nullptr;
    ucp_tag_recv_info_t info = {};
};

Probe peek(const Node& node, ucp_tag_t tag, ucp_tag_t mask = exact);
Probe claim(const Node& node, ucp_tag_t tag, ucp_tag_t mask = exact);
/// Waits until a message is in the node's unexpected queue.
void await_arrival(const Node& node, ucp_tag_t tag, Caller caller = Caller());
/// Waits until one of the node's streams has data to read.
ucp_stream_poll_ep_t await_stream(const Node& node, Caller caller = Caller());

/// A tag send or receive with a buffer of its own.
struct Transfer {
    ucs_status_t wait(Caller caller = Caller()) const { return request.wait(caller); }
    /// Waits for a receive to bring `size` bytes of the pattern of `seed`, and nothing more.
    testing::AssertionResult brings(size_t size, uint64_t seed, Caller caller = Caller()) const;

    Buffer buffer;
    Request request;
};

Transfer sending(ucp_ep_h ep, size_t size, ucp_tag_t tag, uint64_t seed, Params params = {});
Transfer receiving(const Node& node, size_t size, ucp_tag_t tag, ucp_tag_t mask = exact);
testing::AssertionResult all_succeed(const std::vector<Transfer>& transfers,
                                     Caller caller = Caller());

/// Whether a tag message sent on `ep` reaches `node` intact.
testing::AssertionResult delivers(ucp_ep_h ep, const Node& node, size_t size = small,
                                  ucp_tag_t tag = 0xde11, Caller caller = Caller());
/// Whether bytes streamed into `from` come out of `to`.
testing::AssertionResult streams(ucp_ep_h from, ucp_ep_h to, size_t size = small,
                                 Caller caller = Caller());

enum class Arrival { expected, unexpected };
inline constexpr std::array both_arrivals{Arrival::expected, Arrival::unexpected};

struct Exchange {
    Request send;
    Request receive;
};

constexpr ucp_tag_t exchange_tag = 0x1234'5678'9abc'def0;

/// Passes one message from `pair.a` to `pair.b`, whose receive comes before or after it.
/// Both requests are complete on return.
using Exchanger = Exchange (*)(Pair& pair, Data from, Data to, Arrival arrival);
Exchange exchange_by_tag(Pair& pair, Data from, Data to, Arrival arrival);
Exchange exchange_by_stream(Pair& pair, Data from, Data to, Arrival arrival);

std::string describe(size_t size, Arrival arrival);

} // namespace weft::test
