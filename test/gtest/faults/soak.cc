// Usage: soak [SECONDS [SEED]]
//
// Several processes send, put, get and add to one another at random and check every byte, while
// they close and reconnect, and are stopped, killed and replaced. The seed fixes what each process
// decides, though not how their steps interleave.
//
// Each rank has two workers. Its `out` worker has a Session with every rank's `in` worker, in which
// nothing may fail unless that rank is killed. The `out` workers also Chat on paired endpoints,
// which either side may close at any time, and are Tenants of regions that are unmapped under them.
// Guests come and go, and no rank may be held up by one that is stopped.
#include "soak_races.h"

#include <sys/mman.h>
#include <unistd.h>

#include <charconv>

namespace weft::test {
namespace {

std::chrono::seconds duration{30};
uint64_t first_seed = 1;

/// One connection's worth of traffic from this rank to another.
class Session {
public:
    Session(const Node& node, size_t from, size_t to, uint64_t life, const Card& card, Dice& dice)
        : node_(node), from_(from), to_(to), life_(life), dice_(dice),
          ep_(node.connect(card.in.get(), &failures_)), steps_left_(1 + dice.below(400))
    {
        const uint64_t number = ++board->rank[from].sessions[to];
        last_tag_ = last_call_ = first_label_ = (number << rank_bits | from) << number_bits;
        const size_t kind = dice.below(2);
        key_ = unpack_key(ep_, card.keys[kind].bytes.data());
        slot_ = {card.regions[kind] + (from * slots + number % slots) * slot_size, key_.get()};
        ++board->connections;
    }

    /// False once it is over.
    bool turn()
    {
        retire();
        if (ep_ == nullptr)
            return !open_.empty() || !is_all_received();
        if (failures_.count != 0)
            expect_an_excuse(failures_.status);
        if (failures_.count != 0 || steps_left_ == 0 || board->is_ending)
            close();
        else if (open_.size() < 24)
            step();
        return true;
    }

private:
    bool is_peer_doomed() const { return board->rank[to_].life != life_; }

    void expect_an_excuse(ucs_status_t status) const
    {
        EXPECT_LE(failures_.count, 1);
        if (!is_peer_doomed() && !was_forced_)
            give_up("a live peer's endpoint failed: " + testing::PrintToString(status));
    }

    Pending& begin(const char* what, Buffer buffer = Buffer())
    {
        return open_.emplace_back(Pending{what, std::move(buffer)});
    }

    void step()
    {
        --steps_left_;
        const size_t choice = dice_.below(10);
        if (choice < 5)
            send_tagged(choice == 0);
        else if (choice < 8)
            call();
        else if (accesses_ == 0)
            choice == 8 ? put_and_get() : add();
    }

    void send_tagged(bool is_synchronous)
    {
        ++last_tag_;
        Pending& send = begin("a send", Buffer(size_of(last_tag_), last_tag_));
        send.request = (is_synchronous ? tag_send_sync : tag_send)(ep_, send.buffer, last_tag_, {});
    }

    void call()
    {
        ++last_call_;
        Pending& send = begin("an active message", Buffer(size_of(last_call_), last_call_));
        const uint32_t flags =
            UCP_AM_SEND_FLAG_COPY_HEADER | (dice_.one_in(4) ? UCP_AM_SEND_FLAG_EAGER : 0);
        send.request =
            am_send(ep_, am_id, bytes_of(last_call_), send.buffer, Params().flags(flags));
    }

    void put_and_get()
    {
        const size_t size = 1 + dice_.below(dice_.one_in(2) ? 200 : slot_size - 8);
        const uint64_t pattern = 2 + dice_.below(1'000'000);
        const Remote place{slot_.address + 8, slot_.key};
        Pending& write = begin("a put", Buffer(size, pattern));
        write.request = put(ep_, write.buffer, place);
        must(ucp_worker_fence(node_.worker()));
        Pending& read = begin("a get", Buffer(size));
        read.request = get(ep_, read.buffer, place);
        read.label = pattern;
        ++accesses_;
    }

    void add()
    {
        uint64_t one = 1;
        Pending& fetch = begin("an atomic", Buffer(sizeof one));
        fetch.request = atomic(ep_, UCP_ATOMIC_OP_ADD, bytes_of(one), slot_,
                               Params().reply(fetch.buffer.data()));
        fetch.label = 1;
        ++accesses_;
    }

    void check_access(Pending& access)
    {
        if (access.label == 1) {
            uint64_t old = 0;
            memcpy(&old, access.buffer.data(), sizeof old);
            EXPECT_EQ(old, counter_.value_or(old));
            counter_ = old + 1;
        } else {
            EXPECT_TRUE(holds(access.buffer, access.label));
        }
        count_checked(access.buffer.size());
    }

    void retire()
    {
        for (; !open_.empty() && open_.front().is_done(); open_.pop_front()) {
            Pending& done = open_.front();
            accesses_ -= done.label != 0 ? 1 : 0;
            if (done.request.status() != UCS_OK)
                expect_an_excuse(done.request.status());
            else if (done.label != 0)
                check_access(done);
        }
    }

    void close()
    {
        was_forced_ = dice_.one_in(4);
        begin("a close").request = close_endpoint(ep_, was_forced_ ? UCP_EP_CLOSE_FLAG_FORCE : 0);
        closed_ = Clock::now();
    }

    /// A normal close loses nothing.
    bool is_all_received() const
    {
        const Board::Rank& peer = board->rank[to_];
        const bool is_so = was_forced_ || is_peer_doomed() ||
                           ((last_tag_ == first_label_ || peer.last_tag[from_] == last_tag_) &&
                            (last_call_ == first_label_ || peer.last_call[from_] == last_call_));
        if (!is_so && Clock::now() - closed_ > patience)
            give_up("messages were lost in a normal close");
        return is_so;
    }

    const Node& node_;
    size_t from_;
    size_t to_;
    uint64_t life_;
    Dice& dice_;
    Failures failures_;
    ucp_ep_h ep_;
    size_t steps_left_;
    RemoteKey key_{nullptr, ucp_rkey_destroy};
    Remote slot_{};
    uint64_t first_label_ = 0;
    uint64_t last_tag_ = 0;
    uint64_t last_call_ = 0;
    std::optional<uint64_t> counter_;
    size_t accesses_ = 0;
    bool was_forced_ = false;
    Clock::time_point closed_;
    std::deque<Pending> open_;
};

/// Both sides stream one pattern on a pair of endpoints, and hang up when they please.
class Chat {
public:
    Chat(const Node& node, const Card& card, Dice& dice)
        : dice_(dice), ep_(node.connect(card.out.get(), &failures_)),
          until_(Clock::now() + std::chrono::milliseconds(dice.below(200)))
    {
        ++board->connections;
    }

    bool turn()
    {
        if (ep_ == nullptr)
            return !closing_->is_done() || !send_->is_done() || !receive_->is_done();
        if (!receive_ || receive_->request.status() == UCS_OK)
            receive();
        if (!send_ || (send_->request.status() == UCS_OK && sent_ < mib))
            send();
        if (failures_.count != 0 || Clock::now() > until_) {
            const bool by_force = !send_->request.done() || dice_.one_in(2);
            closing_.emplace(Pending{"a chat's close", Buffer(),
                                     close_endpoint(ep_, by_force ? UCP_EP_CLOSE_FLAG_FORCE : 0)});
        }
        return true;
    }

private:
    void send()
    {
        send_.emplace(Pending{"a stream send", Buffer(1 + size_of(dice_()) / 4)});
        fill(send_->buffer.bytes(), 1, sent_);
        sent_ += send_->buffer.size();
        send_->request = stream_send(ep_, send_->buffer);
    }

    void receive()
    {
        if (const size_t length = receive_ ? receive_->request->length : 0) {
            EXPECT_TRUE(holds(receive_->buffer.bytes().first(length), 1, received_));
            received_ += length;
            count_checked(length);
        }
        receive_.emplace(Pending{"a stream receive", Buffer(1 + size_of(dice_()) / 4)});
        receive_->request = stream_recv(ep_, receive_->buffer);
    }

    Dice& dice_;
    Failures failures_;
    ucp_ep_h ep_;
    Clock::time_point until_;
    size_t sent_ = 0;
    size_t received_ = 0;
    std::optional<Pending> send_;
    std::optional<Pending> receive_;
    std::optional<Pending> closing_;
};

/// Takes in every session's messages, and checks that each comes once, in order and intact.
class Receiver {
public:
    Receiver(const Node& node, Board::Rank& own, Dice& dice)
        : node_(node), own_(own), dice_(dice),
          handler_(node, am_id, [this](const AmCall& call) { return take(call); })
    {}

    Receiver(const Receiver&) = delete;

    ~Receiver()
    {
        for (const Pending& receive : tagged_)
            if (!receive.request.done())
                ucp_request_cancel(node_.worker(), receive.request.handle());
    }

    void turn()
    {
        for (; !tagged_.empty() && tagged_.front().request.done(); tagged_.pop_front())
            check(tagged_.front(), tagged_.front().request->tag, tags_, own_.last_tag);
        for (; !calls_.empty() && calls_.front().is_done(); calls_.pop_front())
            check(calls_.front(), calls_.front().label, call_labels_, own_.last_call);
        is_dawdling_ = is_dawdling_ ? !dice_.one_in(30) : dice_.one_in(300);
        if (is_dawdling_ || tagged_.size() >= 8)
            return;
        if (const Probe probe = dice_.one_in(2) ? claim(node_, 0, 0) : Probe()) {
            Pending& receive = tagged_.emplace_back(Pending{"", Buffer(probe.info.length)});
            receive.request = tag_msg_recv(node_, receive.buffer, probe.message);
        } else if (tagged_.size() < 2) {
            Pending& receive = tagged_.emplace_back(Pending{"", Buffer(max_size)});
            receive.request = tag_recv(node_, receive.buffer, 0, 0);
        }
    }

private:
    using Latest = std::map<uint64_t, uint64_t>; ///< By session.

    ucs_status_t take(const AmCall& call)
    {
        Pending& receive = calls_.emplace_back(Pending{"an active receive", Buffer(call.length)});
        memcpy(&receive.label, call.header.data(), sizeof receive.label);
        if (call.is_rendezvous())
            receive.request = am_recv_data(node_, call.data, receive.buffer);
        else
            std::copy_n(static_cast<const uint8_t*>(call.data), call.length, receive.buffer.data());
        return UCS_OK;
    }

    /// After one that failed nothing more of its session is published, so a sender that has no
    /// excuse waits in vain.
    static void check(Pending& receive, uint64_t label, Latest& latest, Board::Labels& published)
    {
        constexpr uint64_t spoilt = uint64_t{1} << 63;
        const uint64_t session = label >> number_bits;
        uint64_t& last = latest.emplace(session, session << number_bits).first->second;
        EXPECT_EQ(label, ++last & ~spoilt);
        if (receive.request.status() != UCS_OK) {
            last |= spoilt;
            return;
        }
        EXPECT_TRUE(holds(receive.buffer.bytes().first(size_of(label)), label));
        EXPECT_TRUE(is_blank(receive.buffer.bytes().subspan(size_of(label))));
        count_checked(size_of(label));
        if (last == label && label > published[rank_of(label)])
            published[rank_of(label)] = label;
    }

    const Node& node_;
    Board::Rank& own_;
    Dice& dice_;
    bool is_dawdling_ = false;
    std::deque<Pending> tagged_;
    std::deque<Pending> calls_;
    Latest tags_;
    Latest call_labels_;
    AmHandler handler_;
};

/// Every mix has TCP, so that any two ranks can meet.
Options choose_options(size_t rank, Dice& dice)
{
    constexpr std::array mixes{"self,sm,tcp", "self,tcp", "self,posix,tcp", "self,sm,tcp"};
    constexpr std::array schemes{"auto", "auto", "put_zcopy", "am"};
    return {.settings = {{"TLS", mixes[rank < elders ? rank : dice.below(mixes.size())]},
                         {"RNDV_SCHEME", schemes[dice.below(schemes.size())]},
                         {"UNEXPECTED_BUDGET", dice.one_in(2) ? "300k" : "128M"}}};
}

class Rank {
public:
    Rank(size_t rank, uint64_t life)
        : rank_(rank), dice_(first_seed * 1'000'003 + life),
          context_(make_context(tcp, choose_options(rank, dice_)))
    {
        Card& card = board->rank[rank].card;
        card.in = in_.address();
        card.out = out_.address();
        for (size_t kind = 0; kind < regions_.size(); ++kind) {
            card.keys[kind] = regions_[kind].mapping().packed_key();
            card.regions[kind] = regions_[kind].address();
        }
        board->rank[rank].life = life;
    }

    void run()
    {
        while (turn()) {
        }
        ++board->ended;
        for (const auto limit = Clock::now() + patience; board->ended != ranks; turn())
            ASSERT_LT(Clock::now(), limit) << "another rank has not ended";
    }

private:
    /// Whether it has anything left to do of its own.
    bool turn()
    {
        if (testing::Test::HasFailure())
            give_up("rank " + std::to_string(rank_) + " has seen a fault");
        if (ucp_worker_progress(in_.worker()) + ucp_worker_progress(out_.worker()) == 0)
            std::this_thread::yield();
        receiver_.turn();
        landlord_.turn();
        bool is_busy = !board->is_ending;
        for (size_t peer = 0; peer < ranks; ++peer) {
            renew(peer);
            is_busy = is_busy || sessions_[peer] || chats_[peer] || tenants_[peer];
        }
        return is_busy;
    }

    void renew(size_t peer)
    {
        std::optional<Session>& session = sessions_[peer];
        std::optional<Chat>& chat = chats_[peer];
        std::optional<Tenant>& tenant = tenants_[peer];
        if (tenant && !tenant->turn())
            tenant.reset();
        if (session && !session->turn())
            session.reset();
        if (chat && !chat->turn())
            chat.reset();
        uint64_t life = 0;
        const auto card =
            (session && chat && tenant) || board->is_ending ? nullptr : read_card(peer, life);
        if (card && !session)
            session.emplace(peer == rank_ ? in_ : out_, rank_, peer, life, *card, dice_);
        if (card && !chat)
            chat.emplace(out_, *card, dice_);
        if (card && !tenant)
            tenant.emplace(out_, board->rank[peer], life, *card, dice_);
    }

    size_t rank_;
    Dice dice_;
    Context context_;
    Node in_{context_};
    Node out_{context_};
    std::array<Region, 2> regions_{Region(in_, Memory::heap, ranks* slots* slot_size),
                                   Region(in_, Memory::allocated, ranks* slots* slot_size)};
    Receiver receiver_{in_, board->rank[rank_], dice_};
    std::array<std::optional<Session>, ranks> sessions_;
    std::array<std::optional<Chat>, ranks> chats_;
    Landlord landlord_{in_, board->rank[rank_], dice_};
    std::array<std::optional<Tenant>, ranks> tenants_;
};

void live(size_t rank, uint64_t life)
{
    const size_t descriptors = open_descriptors();
    std::make_unique<Rank>(rank, life)->run();
    EXPECT_EQ(open_descriptors(), descriptors);
    EXPECT_TRUE(sanitizer_finds_no_leak());
}

class Supervisor {
public:
    Supervisor()
    {
        for (size_t rank = 0; rank < ranks; ++rank)
            start(rank);
    }

    void disturb()
    {
        const auto until = Clock::now() + std::chrono::milliseconds(dice_.below(400));
        for (; Clock::now() < until; std::this_thread::sleep_for(10ms))
            if (!guest_ || guest_->is_over())
                guest_.emplace(++guests_, dice_);
        for (const std::optional<Child>& child : children_)
            if (is_readable(child->descriptor()))
                give_up("a rank has ended by itself");
        if (dice_.one_in(3)) {
            stop_for_a_while(dice_.below(ranks));
        } else if (const size_t rank = elders + dice_.below(ranks - elders);
                   board->rank[rank].life != 0) {
            board->rank[rank].life = 0;
            start(rank);
        }
    }

    void finish()
    {
        while (guest_ && !guest_->is_over())
            std::this_thread::sleep_for(10ms);
        note("senders that ended straight after a completion", static_cast<double>(guests_), "");
        board->is_ending = true;
        for (std::optional<Child>& child : children_)
            EXPECT_TRUE(finishes(*child));
        note("processes killed", static_cast<double>(lives_ - ranks), "");
    }

private:
    /// It stays stopped until every other rank has unmapped a region.
    void stop_for_a_while(size_t sleeper)
    {
        stop(*children_[sleeper]);
        std::this_thread::sleep_for(std::chrono::milliseconds(dice_.below(100)));
        std::array<uint64_t, ranks> before{};
        for (size_t rank = 0; rank < ranks; ++rank)
            before[rank] = board->rank[rank].notices;
        const Clock::time_point limit = Clock::now() + patience;
        for (size_t rank = 0; rank < ranks; ++rank)
            for (; rank != sleeper && board->rank[rank].notices < before[rank] + 4;
                 std::this_thread::sleep_for(1ms))
                if (Clock::now() > limit)
                    give_up("a stopped rank holds up another");
        resume(*children_[sleeper]);
    }

    void start(size_t rank)
    {
        children_[rank].emplace([rank, life = ++lives_](const Channel&) { live(rank, life); });
    }

    Dice dice_{first_seed};
    uint64_t lives_ = 0;
    std::array<std::optional<Child>, ranks> children_;
    uint64_t guests_ = 0;
    std::optional<Guest> guest_;
};

TEST(Soak, EveryByteIsRightAndNothingIsLostOrHung)
{
    void* shared =
        mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(shared, MAP_FAILED);
    board = static_cast<Board*>(shared);
    Supervisor supervisor;
    for (const auto end = Clock::now() + duration; Clock::now() < end;)
        supervisor.disturb();
    supervisor.finish();
    note("connections", static_cast<double>(board->connections), "");
    note("operations checked", static_cast<double>(board->operations), "");
    note("bytes checked", static_cast<double>(board->bytes) / mib, "MiB");
    note("accesses refused after an unmap", static_cast<double>(board->refusals), "");
    EXPECT_GT(board->operations, 0U);
}

bool parse(const char* text, uint64_t& number)
{
    const std::string_view digits(text);
    return std::from_chars(digits.begin(), digits.end(), number).ptr == digits.end() && number != 0;
}

} // namespace
} // namespace weft::test

int main(int argc, char** argv)
{
    using namespace weft::test;
    testing::InitGoogleTest(&argc, argv);
    uint64_t seconds = duration.count();
    if (argc > 3 || (argc > 1 && !parse(argv[1], seconds)) ||
        (argc > 2 && !parse(argv[2], first_seed))) {
        (void)std::fputs("usage: soak [SECONDS [SEED]], each a positive whole number\n", stderr);
        return 2;
    }
    duration = std::chrono::seconds(seconds);
    setenv("UCX_LOG_LEVEL", "fatal",
           0); // NOLINT(concurrency-mt-unsafe): every kill would be logged
    return RUN_ALL_TESTS();
}
