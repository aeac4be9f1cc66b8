// The transfer agent, which moves lists of blocks between host memory, GPU memory, peers, files,
// block devices and object storage. It needs C++20 and `pkg-config --cflags --libs weft-agent`.
//
// Any thread may make any call. Agents and the handles that they give out can be destroyed in any
// order, even with transfers in flight. Every failure is an Error. A forked child may destroy the
// agents and handles that it inherits, which does nothing. To use them throws Errc::closed.
#ifndef WEFT_AGENT_HPP
#define WEFT_AGENT_HPP

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#define WEFT_AGENT_API __attribute__((visibility("default")))

namespace weft::agent {

enum class Errc {
    invalid_argument, ///< The call makes no sense as it was made.
    not_registered,   ///< A descriptor is outside every region, or its region has gone.
    not_found,        ///< There is no such peer, file, bucket or object.
    denied,           ///< A read-only region, a file's mode, a server or a listener forbids it.
    disconnected,     ///< The peer or server cannot be reached, has died or has restarted.
    busy,             ///< The transfer is still in progress, or the port is taken.
    timed_out,
    canceled,
    no_space,    ///< The disk, a quota, memory or the room for notifications is exhausted.
    io,          ///< Any other failure to move the bytes, a short read included.
    unsupported, ///< This build or this machine cannot do it.
    closed       ///< The agent has been closed.
};

/// Its text names the thing, the cause and, if there is one, the remedy.
class WEFT_AGENT_API Error : public std::runtime_error {
public:
    Error(Errc code, const std::string& text) : std::runtime_error(text), code_(code) {}

    Errc code() const noexcept { return code_; }

private:
    Errc code_;
};

using Duration = std::chrono::nanoseconds;
inline constexpr Duration forever = Duration::max();

/// What a region is made of: host memory, GPU memory, a file, a block device or an object.
enum class Kind { dram, vram, file, blk, obj };

/// A run of bytes.
///
/// | Kind           | `address`           | `device`                                     |
/// |----------------|---------------------|----------------------------------------------|
/// | dram, vram     | Its owner's pointer | As registered: 0, or the number of the GPU   |
/// | file, blk, obj | The offset in it    | RegionInfo::device, which the agent chooses  |
struct Descriptor {
    std::uint64_t address = 0;
    std::uint64_t length = 0;
    std::uint64_t device = 0;
};

/// A region of this agent or of a peer.
struct WEFT_AGENT_API RegionInfo {
    Kind kind = Kind::dram;
    std::uint64_t address = 0;
    std::uint64_t length = 0;
    std::uint64_t device = 0;
    bool read_only = false;
    std::string label;
    std::string owner;    ///< The name of the agent that registered it.
    std::uint64_t id = 0; ///< Tells it from all others of that name, past and present.

    /// The `size` bytes at `offset` from the region's start. Agent::prepare() checks the range.
    Descriptor at(std::uint64_t offset, std::uint64_t size) const
    {
        return {address + offset, size, device};
    }

    /// The first `count` blocks of `size` bytes.
    std::vector<Descriptor> blocks(std::uint64_t size, std::size_t count) const;
};

/// As the length of a file or object region: up to any offset. For a block device: up to its end.
inline constexpr std::uint64_t unbounded = UINT64_MAX;

struct MemoryOptions {
    std::uint64_t device = 0; ///< What the region's descriptors must give as theirs.
    bool read_only = false;   ///< No transfer may write it, whoever starts it.
    std::string label = {};   ///< Lets peers tell regions apart.
    /// Held until the region is deregistered and no transfer can touch it.
    std::shared_ptr<const void> keep_alive = {};
};

/// A range of a file or of a block device. Give either `path` or `fd`.
struct FileSpec {
    std::string path = {};
    int fd = -1; ///< It stays the caller's, who may close it at once. O_DSYNC and the like hold.
    std::uint64_t offset = 0;
    std::uint64_t length = unbounded;
    bool create = false;    ///< Makes the file, with mode 0600, if it is missing. Never truncates.
    bool direct = false;    ///< Bypasses the page cache with O_DIRECT.
    bool read_only = false; ///< Implied by an `fd` that is not open for writing.
};

/// An object on an S3 server. It need not exist yet. A read takes any ranges of it. A write
/// replaces it, so its descriptors must cover the new contents from offset 0, each byte once.
/// If it has a `length`, they must cover all of that.
struct ObjectSpec {
    std::string bucket = {};
    std::string key = {};
    std::uint64_t length = unbounded;
    bool read_only = false;
};

namespace detail {
class Core;
class Registration;
class PreparedList;
class Job;
} // namespace detail

/// A registration, which ends with this handle.
class WEFT_AGENT_API Region {
public:
    Region() = default;
    Region(Region&& other) noexcept = default;
    Region& operator=(Region&& other) noexcept;
    ~Region();

    /// Still answers after deregister().
    const RegionInfo& info() const;
    bool is_registered() const noexcept;

    /// Cancels this agent's transfers on the region and waits until they have let go of it, after
    /// which the memory may be freed. Peers' keys to it are refused from then on. A file is closed
    /// with the last of its regions. A second call does nothing.
    void deregister() noexcept;

private:
    friend class Agent;
    std::shared_ptr<detail::Registration> self_;
};

/// Descriptors of one kind and one owner that have been checked and looked up, so that transfers
/// can pick among them by index. Each stays tied to the region that it was found in. Copies share
/// the list, which never changes.
class WEFT_AGENT_API List {
public:
    List() = default;

    std::size_t size() const noexcept;
    Kind kind() const;
    const std::string& owner() const; ///< The name of the agent that has the regions.

private:
    friend class Agent;
    std::shared_ptr<detail::PreparedList> self_;
};

/// One side of a transfer: a whole list, or the entries at `indices`, in that order. It refers to
/// both only for the length of the call that it is passed to.
struct Selection {
    Selection(const List& whole) : list(whole) {} // NOLINT(google-explicit-constructor)
    Selection(const List& from, std::span<const std::size_t> picked) : list(from), indices(picked)
    {}

    const List& list;
    std::optional<std::span<const std::size_t>> indices;
};

/// A read fills the local side from the remote side. A write does the opposite.
enum class Op { read, write };

struct TransferOptions {
    /// Sent to the remote side's owner once all the data is in place, and so never if that fails or
    /// is canceled. The transfer is done when the owner has it. Storage cannot be notified.
    std::optional<std::string> notification = {};
    /// The worker whose connection carries it. By default each thread keeps to one worker.
    std::optional<unsigned> worker_id = {};
};

enum class State { idle, in_progress, done, failed, canceled };

/// A transfer that can be posted any number of times, one after the other. Copies of the handle
/// share it. A transfer in progress, in a stream or in a graph outlives its last handle.
class WEFT_AGENT_API Transfer {
public:
    Transfer() = default;

    /// Starts it and returns at once. If it throws, nothing has moved. Blocks move in any order.
    void post();
    /// The same, with another notification from now on.
    void post(std::string notification);

    /// Puts a run in the order of a CUDA stream (a CUstream or cudaStream_t), and returns at once.
    /// It starts when the stream's earlier work has finished, and later work waits until it has
    /// ended, however it ends. Nobody has to poll. It may be called again without waiting, and the
    /// transfer is in progress until all those runs have ended. The first failure among them is
    /// kept until wait() or error() has reported it.
    ///
    /// While the stream is being captured the run goes into the graph. The transfer is then in
    /// progress only from when a launch comes to it, so synchronise before asking how it went.
    void post_on(void* stream);
    /// The same, with another notification from now on. Earlier runs keep theirs.
    void post_on(void* stream, std::string notification);

    /// Makes progress without sleeping.
    State poll();

    /// Returns true when it is done, or false if it is still in progress after `timeout`.
    /// Throws its error if it failed or was canceled.
    bool wait(Duration timeout = forever);

    /// Asks it to stop, and returns at once. It stays in progress until what has been handed to
    /// the network or the disk has finished, and may still end as done. If it ends as canceled,
    /// any part of the destination may have been written. Streams skip the runs that they have not
    /// come to, but a graph's later launches run as usual.
    void cancel();

    /// Why the last run failed or was canceled.
    std::optional<Error> error() const;
    /// The payload of one run.
    std::uint64_t bytes() const;

private:
    friend class Agent;
    std::shared_ptr<detail::Job> self_;
};

/// The longest notification.
inline constexpr std::size_t max_notification_bytes = std::size_t{16} << 20;
/// The most that an agent keeps of notifications that have not been taken, and that a worker keeps
/// of those that one peer has not confirmed. Each counts for 128 bytes more than its length.
inline constexpr std::size_t max_pending_notification_bytes = std::size_t{64} << 20;

struct Notification {
    std::string sender; ///< The name that the sending agent gave itself.
    std::string message;
};

/// Whom listen() and connect() exchange metadata with. Both sides must make the same choice.
enum class Admission {
    /// Agents with the same secret. That is LISTENER_SECRET of Options::ucx, of the environment or
    /// of a ucx.conf, and otherwise the file weft/secret in $XDG_CONFIG_HOME or ~/.config, which is
    /// made on first use.
    by_secret,
    /// Whoever is at the other end of the port, who can then access all registered memory.
    open_to_all
};

/// A back end's settings, by name. docs/agent.md lists them.
using Settings = std::map<std::string, std::string>;

struct Options {
    /// Each has its own connection to each peer.
    unsigned workers = 1;
    /// Without this thread, the agent serves peers and advances its transfers only inside
    /// progress(), notifications(), connect(), Transfer::poll() and Transfer::wait(), and while a
    /// stream waits for one of its transfers.
    bool progress_thread = true;
    /// How long close(), Region::deregister() and add_peer() wait for a silent peer.
    Duration linger = std::chrono::seconds(5);
    Settings ucx = {};   ///< For peers: any UCX_* setting, without that prefix.
    Settings posix = {}; ///< For files and block devices. Read when the first is registered.
    Settings obj = {};   ///< For objects. Read when the first is registered.
};

class WEFT_AGENT_API Agent {
public:
    /// Peers know the agent by `name`, which must differ from theirs.
    explicit Agent(std::string name, const Options& options = {});
    Agent(Agent&& other) noexcept = default;
    Agent& operator=(Agent&& other) noexcept;
    ~Agent();

    const std::string& name() const;
    unsigned workers() const;

    /// Cancels all transfers, waits for peers to confirm its notifications, and deregisters all
    /// regions. Later calls throw Errc::closed. The destructor calls it.
    void close() noexcept;

    // Regions. They may overlap, and other agents may register the same bytes.

    /// Registers memory, which must be of `kind`, dram or vram, and outlive the registration.
    /// The calling thread needs no GPU context, and keeps the one that it has.
    [[nodiscard]] Region register_memory(Kind kind, const void* address, std::size_t length,
                                         const MemoryOptions& options = {});
    /// Allocates and registers memory, which is freed on deregistration. Peers on the same host
    /// map dram from here, which makes it the fastest kind. vram is on the thread's current GPU.
    [[nodiscard]] Region allocate(Kind kind, std::size_t length, const MemoryOptions& options = {});
    /// The region's kind is blk for a block device, and otherwise file. Regions of one file that
    /// agree in `read_only` and in their flags, such as O_DIRECT and O_DSYNC, share one descriptor,
    /// and have the same `device`.
    [[nodiscard]] Region register_file(const FileSpec& file);
    [[nodiscard]] Region register_object(const ObjectSpec& object);

    // Peers.

    /// Opaque bytes with the agent's name, its addresses and the keys to the memory that is
    /// registered now. Whoever has them can access that memory.
    std::string metadata() const;
    /// Adds a peer, or brings its regions up to date, and returns its name. If the peer has
    /// restarted, lists and transfers from before fail with Errc::disconnected. It throws
    /// Errc::denied if another peer has that name, and answers within Options::linger.
    std::string add_peer(std::string_view metadata);
    /// Cuts the connections to a peer. Transfers to it fail with Errc::disconnected. If this agent
    /// listens, an unknown name is no error, since it may be that of a caller that has just gone.
    void remove_peer(std::string_view peer);
    std::vector<std::string> peers() const;
    /// The regions of a peer, as its metadata last told, or this agent's own. Oldest first.
    std::vector<RegionInfo> regions(std::string_view owner) const;

    /// Exchanges metadata with the agents that connect to `host` and `port`, and returns the port,
    /// which the system picks if it is 0. A caller is a peer until it has gone, and until then no
    /// other caller can have its name.
    std::uint16_t listen(const std::string& host, std::uint16_t port = 0,
                         Admission admission = Admission::by_secret);
    /// Exchanges metadata with an agent that listens, or that starts to within `timeout`. Each
    /// adds the other as a peer. Returns its name. Call it again to exchange newer regions.
    /// Another secret, or a name that is taken, is Errc::denied at once.
    std::string connect(const std::string& host, std::uint16_t port,
                        Duration timeout = std::chrono::seconds(30),
                        Admission admission = Admission::by_secret);

    // Transfers.

    /// Prepares descriptors of this agent's own regions. Each must lie within one region, and is
    /// tied to the innermost if there are several.
    List prepare(Kind kind, std::span<const Descriptor> descriptors);
    /// Prepares descriptors of the regions of `owner`: a peer, or this agent.
    List prepare(std::string_view owner, Kind kind, std::span<const Descriptor> descriptors);
    /// Prepares descriptors of just this region, whoever owns it and whatever overlaps it.
    List prepare(const RegionInfo& region, std::span<const Descriptor> descriptors);

    /// Makes a transfer, which is idle until it is posted. `local` is this agent's dram or vram.
    /// `remote` is a peer's memory, or any of this agent's regions, and its kind decides the back
    /// end. The two sides must have as many entries, of the same lengths pair by pair.
    [[nodiscard]] Transfer make_transfer(Op op, Selection local, Selection remote,
                                         const TransferOptions& options = {});
    /// make_transfer() and Transfer::post() in one call.
    Transfer read(Selection local, Selection remote, const TransferOptions& options = {});
    Transfer write(Selection local, Selection remote, const TransferOptions& options = {});

    /// For people: the path that such a transfer takes, and for each faster one why it is not taken
    /// and what would enable it. Both kinds are dram or vram. It connects if need be.
    std::string explain(std::string_view peer, Op op = Op::write, Kind local = Kind::dram,
                        Kind remote = Kind::dram, std::optional<unsigned> worker_id = {});

    // Notifications. Those that one worker sends to one peer arrive once, in the order sent.

    /// Sends a message by itself, and returns at once. It does not wait for earlier transfers. The
    /// message is kept until the peer confirms it, and is sent again if a connection breaks. If it
    /// throws, nothing was sent: Errc::no_space says that too much is kept already, and
    /// Errc::disconnected that the peer could not be reached for earlier ones.
    void notify(std::string_view peer, std::string message, std::optional<unsigned> worker_id = {});
    /// Takes all that have arrived, waiting up to `timeout` for the first.
    std::vector<Notification> notifications(Duration timeout = Duration::zero());

    /// A transfer of no bytes, whose notification is `message`.
    [[nodiscard]] Transfer make_send(std::string_view peer, std::string message,
                                     std::optional<unsigned> worker_id = {});
    /// A transfer of no bytes, each of whose runs takes one notification from `peer` that equals
    /// `message`, and fails with Errc::disconnected if the peer goes without sending it. While it
    /// is in progress or in a graph, notifications() leaves such notifications for it.
    [[nodiscard]] Transfer make_receive(std::string_view peer, std::string message);

    // Event loops. One that loses no event, with or without the progress thread, looks like this:
    //
    //     for (;;) {
    //         const bool may_sleep = agent.arm();
    //         poll the transfers, and take the notifications;
    //         if (may_sleep)
    //             wait until agent.event_fd() is readable;
    //     }

    /// Advances all workers without sleeping. Returns whether there was anything to do.
    bool progress();
    /// Makes progress, clears event_fd() and asks for the next event to be reported on it: the end
    /// of a transfer, a notification, or a need for progress. Returns false if work is waiting.
    bool arm();
    /// For poll, select or epoll, by one loop at a time. Neither read nor close it.
    int event_fd() const;

private:
    std::shared_ptr<detail::Core> self_;
};

} // namespace weft::agent

#endif
