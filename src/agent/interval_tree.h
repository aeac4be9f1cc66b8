// Intervals that may overlap, with changes and searches in logarithmic time.
#pragma once

#include <cstdint>
#include <memory>

namespace weft::agent::detail {

/// A treap in which each node knows the greatest end below it.
class IntervalTree {
public:
    struct Interval {
        std::uint64_t start;
        std::uint64_t length; ///< The end must not wrap around.
        std::uint64_t id;     ///< Tells equal ones apart.
    };

    bool empty() const { return !root_; }
    void insert(const Interval& interval);
    void erase(const Interval& interval);

    /// Of those that cover the range: the one that starts last, then the shortest, and then the one
    /// with the greatest id. Null if there is none.
    const Interval* innermost(std::uint64_t start, std::uint64_t length) const;

private:
    struct Node;
    using Tree = std::unique_ptr<Node>;

    struct Node {
        Interval interval;
        std::uint64_t priority;
        std::uint64_t greatest_end = 0;
        Tree left = {};
        Tree right = {};
    };

    static Tree refreshed(Tree tree);
    static Tree joined(Tree left, Tree right);
    static std::pair<Tree, Tree> split_before(Tree tree, const Interval& interval);
    static Tree without(Tree tree, const Interval& interval);
    static const Interval* last_covering(const Tree& tree, std::uint64_t start, std::uint64_t end);

    Tree root_;
};

} // namespace weft::agent::detail
