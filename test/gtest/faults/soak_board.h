// What the soak's processes share, and what its parts stand on.
#pragma once

#include "rig.h"

#include <random>

namespace weft::test {

constexpr size_t ranks = 4;
/// These are never killed, so that a slow leak or a hang has time to show.
constexpr size_t elders = 2;
constexpr size_t max_size = 600 * kib;
constexpr size_t slot_size = 128 * kib;
/// Sessions take turns in a region's slots, since a put from one that was cut short may land late.
constexpr size_t slots = 16;
constexpr auto patience = 60s;

struct Text {
    void operator=(const std::string& text) { text.copy(bytes.data(), bytes.size()); } // NOLINT
    std::string get() const { return {bytes.data(), bytes.size()}; }

    std::array<char, 1024> bytes;
};

/// What a rank tells the others.
struct Card {
    Text in;
    Text out;
    std::array<Text, 2> keys;
    std::array<uint64_t, 2> regions;
};

/// A region that may be unmapped at any moment. It holds the pattern of `seed`.
struct Notice {
    Text key;
    uint64_t address;
    uint64_t seed;
};

/// Shared by all processes. All zeros to begin with.
struct Board {
    using Labels = std::array<std::atomic<uint64_t>, ranks + 1>;

    struct Rank {
        std::atomic<uint64_t> life; ///< 0 while it has no card, and from just before it is killed.
        Card card;
        std::array<std::atomic<uint64_t>, ranks> sessions; ///< Begun with each rank.
        Labels last_tag;               ///< Checked, from each rank and from the guests.
        Labels last_call;              ///< The same for active messages.
        std::atomic<uint64_t> notices; ///< Odd while the notice is being written.
        Notice notice;
    };

    std::array<Rank, ranks> rank;
    std::atomic<bool> is_ending;
    std::atomic<size_t> ended;
    std::atomic<uint64_t> operations;
    std::atomic<uint64_t> bytes;
    std::atomic<uint64_t> connections;
    std::atomic<uint64_t> refusals; ///< Of accesses to a region that had been unmapped.
};

inline Board* board = nullptr;

inline void count_checked(size_t bytes)
{
    ++board->operations;
    board->bytes += bytes;
}

/// A message's label is its session's and then its number, from 1. It decides size and contents.
constexpr unsigned number_bits = 24;
constexpr unsigned rank_bits = 4;

inline size_t rank_of(uint64_t label)
{
    return (label >> number_bits) % (1 << rank_bits);
}

inline size_t size_of(uint64_t label)
{
    std::minstd_rand random(label % 1'000'003 + 1);
    random.discard(2);
    const size_t limit =
        std::array{size_t{64}, 2 * kib, 20 * kib, 100 * kib, max_size}[random() % 5];
    return random() % limit;
}

struct Dice : std::mt19937_64 {
    using std::mt19937_64::mt19937_64;

    size_t below(size_t limit) { return (*this)() % limit; }
    bool one_in(size_t chances) { return below(chances) == 0; }
};

struct Pending {
    bool is_done() const
    {
        if (!request.done() && Clock::now() - since > patience)
            give_up(std::string(what) + " hangs");
        return request.done();
    }

    const char* what;
    Buffer buffer;
    Request request = Request();
    uint64_t label = 0;
    Clock::time_point since = Clock::now();
};

/// Null while the rank is being replaced.
inline std::unique_ptr<Card> read_card(size_t rank, uint64_t& life)
{
    life = board->rank[rank].life;
    auto card = std::make_unique<Card>(board->rank[rank].card);
    std::atomic_thread_fence(std::memory_order_acquire);
    return life != 0 && life == board->rank[rank].life ? std::move(card) : nullptr;
}

} // namespace weft::test
