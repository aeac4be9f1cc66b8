// Which bytes of a payload have come, when its pieces may come in any order.
#pragma once

#include <cstddef>
#include <map>
#include <memory>

namespace weft {

/// Pieces that come in order cost no memory.
class ReceivedRanges {
public:
    /// False if the piece overlaps an earlier one, or too many gaps are open.
    bool lacks(std::size_t start, std::size_t end) const
    {
        if (start < in_order_ || !ahead_) {
            return start >= in_order_;
        }
        const auto next = ahead_->lower_bound(end);
        return (next == ahead_->begin() || std::prev(next)->second <= start) &&
               ahead_->size() < max_gaps;
    }

    void add(std::size_t start, std::size_t end)
    {
        if (start != in_order_) {
            ahead_ = ahead_ ? std::move(ahead_) : std::make_unique<Ranges>();
            const auto next = ahead_->lower_bound(start);
            const bool continues = next != ahead_->begin() && std::prev(next)->second == start;
            (continues ? std::prev(next)->second : (*ahead_)[start]) = end;
            return;
        }
        for (in_order_ = end; ahead_ && ahead_->contains(in_order_);) {
            in_order_ = ahead_->extract(in_order_).mapped();
        }
    }

    /// How many have come with no gap before them.
    std::size_t in_order() const { return in_order_; }
    /// Whether so many have come, and no others.
    bool is_just(std::size_t length) const
    {
        return in_order_ == length && (!ahead_ || ahead_->empty());
    }

private:
    using Ranges = std::map<std::size_t, std::size_t>; ///< Ends by starts.
    static constexpr std::size_t max_gaps = 65536;

    std::size_t in_order_ = 0;
    std::unique_ptr<Ranges> ahead_;
};

} // namespace weft
