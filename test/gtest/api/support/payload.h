// Payloads in each kind of datatype.
#pragma once

#include "request.h"

#include <algorithm>

namespace weft::test {

/// Tests are not optimised, and iterators would take a third of their time.
inline void copy_reversed(const uint8_t* from, size_t length, uint8_t* to)
{
    for (size_t i = 0; i < length; ++i)
        to[i] = from[length - 1 - i];
}

/// A generic datatype that stores its bytes in reverse, and records what is asked of it.
class Reversed {
public:
    Reversed()
    {
        auto ops = std::make_unique<ucp_generic_dt_ops_t>(
            ucp_generic_dt_ops_t{start_pack, start_unpack, packed_size, pack, unpack, finish});
        must(ucp_dt_create_generic(ops.get(), this, &datatype_));
        *ops = uninitialised<ucp_generic_dt_ops_t>(); // MPICH's table is on its stack.
    }
    Reversed(const Reversed&) = delete;
    ~Reversed()
    {
        EXPECT_EQ(finishes, starts);
        if (!destroy_in_finish)
            ucp_dt_destroy(datatype_);
    }

    Data of(Buffer& buffer) const { return {buffer.data(), buffer.size(), datatype_}; }

    size_t most_to_pack = SIZE_MAX;
    ucs_status_t unpack_status = UCS_OK;
    bool destroy_in_finish = false;
    int starts = 0;
    int finishes = 0;
    std::vector<size_t> packed_ends;
    std::vector<size_t> unpacked_ends;

private:
    struct State {
        /// Where the `length` bytes that travel at `offset` are stored.
        uint8_t* place_of(size_t offset, size_t length) const
        {
            return bytes.data() + (bytes.size() - offset - length);
        }

        Reversed& type;
        Bytes bytes;
        size_t unpacked = 0;
    };

    static State& state_of(void* state) { return *static_cast<State*>(state); }

    static void* start_unpack(void* context, void* buffer, size_t count)
    {
        auto& type = *static_cast<Reversed*>(context);
        ++type.starts;
        return new State{type, bytes_at(buffer, count)};
    }

    static void* start_pack(void* context, const void* buffer, size_t count)
    {
        return start_unpack(context, const_cast<void*>(buffer), count);
    }

    static size_t packed_size(void* state) { return state_of(state).bytes.size(); }

    static size_t pack(void* opaque, size_t offset, void* to, size_t room)
    {
        State& state = state_of(opaque);
        const size_t length =
            std::min({room, state.bytes.size() - offset, state.type.most_to_pack});
        copy_reversed(state.place_of(offset, length), length, static_cast<uint8_t*>(to));
        state.type.packed_ends.push_back(offset + length);
        return length;
    }

    static ucs_status_t unpack(void* opaque, size_t offset, const void* from, size_t length)
    {
        State& state = state_of(opaque);
        if (offset != state.unpacked || offset + length > state.bytes.size()) {
            ADD_FAILURE() << "unpack of " << length << " bytes at " << offset << " after "
                          << state.unpacked << " of " << state.bytes.size();
            return UCS_ERR_OUT_OF_RANGE;
        }
        copy_reversed(static_cast<const uint8_t*>(from), length, state.place_of(offset, length));
        state.type.unpacked_ends.push_back(state.unpacked += length);
        return state.type.unpack_status;
    }

    static void finish(void* opaque)
    {
        const std::unique_ptr<State> state(&state_of(opaque));
        ++state->type.finishes;
        if (state->type.destroy_in_finish)
            ucp_dt_destroy(state->type.datatype_);
    }

    ucp_datatype_t datatype_ = 0;
};

enum class Layout { contiguous, iov, generic };
inline constexpr std::array layouts{Layout::contiguous, Layout::iov, Layout::generic};

/// A payload in one of the three layouts. It is blank unless given a seed.
class Payload {
public:
    Payload(Layout layout, size_t size, std::optional<uint64_t> seed = {}) : layout_(layout)
    {
        constexpr std::array<size_t, 7> cuts{0, 1, 13, 0, 4096, 700, 20'011};
        size_t offset = 0;
        do {
            const size_t cut = layout == Layout::iov ? cuts.at(pieces_.size() % cuts.size()) : size;
            Buffer& piece = pieces_.emplace_back(std::min(cut, size - offset));
            if (seed)
                fill(piece.bytes(), *seed, offset);
            iov_.push_back({cut == 0 ? nullptr : piece.data(), piece.size()});
            offset += piece.size();
        } while (offset < size);
        flip_if_generic();
    }

    Data data()
    {
        if (layout_ == Layout::iov)
            return {iov_.data(), iov_.size(), ucp_dt_make_iov()};
        return layout_ == Layout::generic ? type.of(pieces_[0]) : Data(pieces_[0]);
    }

    /// The bytes in the order in which they travel.
    std::vector<uint8_t> packed()
    {
        std::vector<uint8_t> all;
        flip_if_generic();
        for (Buffer& piece : pieces_)
            all.insert(all.end(), piece.data(), piece.data() + piece.size());
        flip_if_generic();
        return all;
    }

    Reversed type;

private:
    void flip_if_generic()
    {
        if (layout_ != Layout::generic)
            return;
        Buffer& whole = pieces_[0];
        const std::vector<uint8_t> before(whole.data(), whole.data() + whole.size());
        copy_reversed(before.data(), before.size(), whole.data());
    }

    Layout layout_;
    std::vector<Buffer> pieces_;
    std::vector<ucp_dt_iov_t> iov_;
};

} // namespace weft::test
