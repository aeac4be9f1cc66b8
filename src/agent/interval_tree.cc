#include "agent/interval_tree.h"

#include "ucs/os/hash.h"

#include <algorithm>
#include <random>
#include <tuple>

namespace weft::agent::detail {
namespace {

/// An inner interval sorts after those around it.
auto rank_of(const IntervalTree::Interval& interval)
{
    return std::tuple(interval.start, ~interval.length, interval.id);
}

/// A peer chooses its intervals, so it must not be able to foresee the shape of the tree.
std::uint64_t random_priority()
{
    thread_local std::minstd_rand generator(random_word());
    return generator();
}

} // namespace

IntervalTree::Tree IntervalTree::refreshed(Tree tree)
{
    tree->greatest_end = std::max({tree->interval.start + tree->interval.length,
                                   tree->left ? tree->left->greatest_end : 0,
                                   tree->right ? tree->right->greatest_end : 0});
    return tree;
}

IntervalTree::Tree IntervalTree::joined(Tree left, Tree right)
{
    if (!left || !right) {
        return left ? std::move(left) : std::move(right);
    }
    if (left->priority > right->priority) {
        left->right = joined(std::move(left->right), std::move(right));
        return refreshed(std::move(left));
    }
    right->left = joined(std::move(left), std::move(right->left));
    return refreshed(std::move(right));
}

std::pair<IntervalTree::Tree, IntervalTree::Tree>
IntervalTree::split_before(Tree tree, const Interval& interval)
{
    if (!tree) {
        return {};
    }
    Tree rest;
    if (rank_of(tree->interval) < rank_of(interval)) {
        std::tie(tree->right, rest) = split_before(std::move(tree->right), interval);
        return {refreshed(std::move(tree)), std::move(rest)};
    }
    std::tie(rest, tree->left) = split_before(std::move(tree->left), interval);
    return {std::move(rest), refreshed(std::move(tree))};
}

IntervalTree::Tree IntervalTree::without(Tree tree, const Interval& interval)
{
    if (!tree) {
        return {};
    }
    if (rank_of(tree->interval) == rank_of(interval)) {
        return joined(std::move(tree->left), std::move(tree->right));
    }
    Tree& side = rank_of(interval) < rank_of(tree->interval) ? tree->left : tree->right;
    side = without(std::move(side), interval);
    return refreshed(std::move(tree));
}

const IntervalTree::Interval* IntervalTree::last_covering(const Tree& tree, std::uint64_t start,
                                                          std::uint64_t end)
{
    if (!tree || tree->greatest_end < end) {
        return nullptr;
    }
    if (const Interval& own = tree->interval; own.start <= start) {
        if (const Interval* later = last_covering(tree->right, start, end)) {
            return later;
        }
        if (own.start + own.length >= end) {
            return &own;
        }
    }
    return last_covering(tree->left, start, end);
}

void IntervalTree::insert(const Interval& interval)
{
    Tree node = refreshed(std::make_unique<Node>(Node{interval, random_priority()}));
    auto [before, after] = split_before(std::move(root_), interval);
    root_ = joined(joined(std::move(before), std::move(node)), std::move(after));
}

void IntervalTree::erase(const Interval& interval)
{
    root_ = without(std::move(root_), interval);
}

const IntervalTree::Interval* IntervalTree::innermost(std::uint64_t start,
                                                      std::uint64_t length) const
{
    return length <= UINT64_MAX - start ? last_covering(root_, start, start + length) : nullptr;
}

} // namespace weft::agent::detail
