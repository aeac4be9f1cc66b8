// The parts of the soak that race against an end: of a region, or of a sender.
#pragma once

#include "soak_board.h"

// NOLINTNEXTLINE(readability-identifier-naming): ThreadSanitizer's
extern "C" [[gnu::weak]] void AnnotateBenignRaceSized(const char* file, int line, const void* start,
                                                      size_t length, const char* reason);

namespace weft::test {

constexpr size_t fleeting_size = 512 * kib;

/// Maps one region after another for its peers, and unmaps each under their accesses.
class Landlord {
public:
    Landlord(const Node& node, Board::Rank& own, Dice& dice) : node_(node), own_(own), dice_(dice)
    {}

    void turn()
    {
        if (Clock::now() < until_)
            return;
        if (taken_back_) {
            EXPECT_TRUE(is_blank(taken_back_->bytes())) << "a put has landed after the unmap";
        }
        taken_back_.reset();
        if (region_ && memory_ == Memory::heap) {
            region_->unmap();
            blank(region_->bytes());
            taken_back_ = std::move(region_);
        }
        memory_ = dice_.one_in(2) ? Memory::heap : Memory::allocated;
        region_ = std::make_unique<Region>(node_, memory_, fleeting_size);
        const uint64_t seed = 1 + dice_.below(1'000'000);
        fill(region_->bytes(), seed);
        if (&AnnotateBenignRaceSized != nullptr)
            AnnotateBenignRaceSized(__FILE__, __LINE__, region_->bytes().data(), fleeting_size,
                                    "tenants write what it holds while others read it");
        own_.notices |= 1;
        own_.notice.key = region_->mapping().packed_key();
        own_.notice.address = region_->address();
        own_.notice.seed = seed;
        ++own_.notices;
        until_ = Clock::now() + std::chrono::milliseconds(dice_.below(40));
    }

private:
    const Node& node_;
    Board::Rank& own_;
    Dice& dice_;
    Memory memory_ = Memory::heap;
    std::unique_ptr<Region> region_;
    std::unique_ptr<Region> taken_back_;
    Clock::time_point until_;
};

/// Reads a landlord's regions, and writes to them what they hold, each until it is refused.
class Tenant {
public:
    Tenant(const Node& node, const Board::Rank& landlord, uint64_t life, const Card& card,
           Dice& dice)
        : landlord_(landlord), life_(life), dice_(dice),
          ep_(node.connect(card.in.get(), &failures_)), accesses_left_(dice.below(300))
    {
        ++board->connections;
    }

    /// False once it is over.
    bool turn()
    {
        if (access_ && !(access_->is_done() && flushing_.done()))
            return true;
        if (access_)
            check();
        access_.reset();
        if (accesses_left_-- == 0 || failures_.count != 0 || board->is_ending) {
            key_.reset();
            EXPECT_OK(close_endpoint(ep_, UCP_EP_CLOSE_FLAG_FORCE).status());
            return false;
        }
        if (key_ || read_notice())
            begin();
        return true;
    }

private:
    bool read_notice()
    {
        const uint64_t count = landlord_.notices;
        notice_ = landlord_.notice;
        std::atomic_thread_fence(std::memory_order_acquire);
        if (count != 0 && count % 2 == 0 && count == landlord_.notices)
            key_ = unpack_key(ep_, notice_.key.bytes.data());
        return key_ != nullptr;
    }

    void begin()
    {
        const Remote region{notice_.address, key_.get()};
        const bool is_put = dice_.one_in(4);
        access_.emplace(is_put ? Pending{"a racing put", Buffer(fleeting_size, notice_.seed)}
                               : Pending{"a racing get", Buffer(fleeting_size)});
        access_->request = (is_put ? put : get)(ep_, access_->buffer, region, {});
        flushing_ = flush(ep_);
    }

    void check()
    {
        const ucs_status_t status = access_->request.status();
        if (status == UCS_OK) {
            EXPECT_TRUE(holds(access_->buffer, notice_.seed));
            count_checked(fleeting_size);
        } else {
            EXPECT_TRUE(status == UCS_ERR_INVALID_ADDR || landlord_.life != life_) << int{status};
            ++board->refusals;
        }
        if (status != UCS_OK || flushing_.status() != UCS_OK)
            key_.reset();
    }

    const Board::Rank& landlord_;
    uint64_t life_;
    Dice& dice_;
    Failures failures_;
    ucp_ep_h ep_;
    size_t accesses_left_;
    Notice notice_{};
    RemoteKey key_{nullptr, ucp_rkey_destroy};
    std::optional<Pending> access_;
    Request flushing_;
};

/// A process that sends a few messages to an elder, and ends as soon as the last is complete.
class Guest {
public:
    Guest(uint64_t number, Dice& dice)
        : host_(dice.below(elders)), first_label_((number << rank_bits | ranks) << number_bits),
          last_label_(first_label_ + (dice.one_in(2) ? 1 : 1 + dice.below(50))),
          ending_(last_label_ == first_label_ + 1 && dice.one_in(3)
                      ? Ending::die
                      : orderly_endings.at(dice.below(orderly_endings.size()))),
          child_([this, transport = dice.one_in(2) ? tcp : whatever_is_best](const Channel&) {
              visit(transport);
          })
    {}

    /// Whether it has gone, and its host has checked all that it sent.
    bool is_over()
    {
        const bool has_gone = is_readable(child_.descriptor());
        const uint64_t checked = board->rank[host_].last_tag[ranks];
        if (std::exchange(checked_, checked) != checked) // Each send waits behind the ranks' own.
            since_ = Clock::now();
        if (!has_gone || checked != last_label_) {
            if (Clock::now() - since_ > patience)
                give_up(std::string(has_gone ? "a guest's messages were lost at this end: "
                                             : "a guest hangs before or at this end: ") +
                        name_of(ending_));
            return false;
        }
        EXPECT_TRUE(child_.succeeds());
        return true;
    }

private:
    void visit(const Transport& transport) const
    {
        wait_until([&] { return board->rank[host_].life != 0; });
        const Node node(transport);
        ucp_ep_h ep = node.connect(board->rank[host_].card.in.get());
        for (uint64_t label = first_label_ + 1; label <= last_label_; ++label)
            must(sending(ep, size_of(label), label, label).wait());
        end_sender(ending_, ep);
    }

    size_t host_;
    uint64_t first_label_;
    uint64_t last_label_;
    Ending ending_;
    uint64_t checked_ = 0;
    Clock::time_point since_ = Clock::now();
    Child child_;
};

} // namespace weft::test
