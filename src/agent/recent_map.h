// A map of bounded size, for what must be remembered about peers that may never come back.
#pragma once

#include <map>
#include <utility>

namespace weft::agent::detail {

/// It keeps at least the `capacity` keys that were used last, and at most twice as many.
template <class Key, class Value>
class RecentMap {
public:
    static constexpr std::size_t capacity = 65536;

    /// The reference is good until the next call.
    Value& operator[](const Key& key)
    {
        if (const auto found = newer_.find(key); found != newer_.end()) {
            return found->second;
        }
        auto known = older_.extract(key);
        if (newer_.size() == capacity) {
            older_ = std::exchange(newer_, {});
        }
        return known ? newer_.insert(std::move(known)).position->second : newer_[key];
    }

    template <class Visit>
    void for_each(Visit visit)
    {
        for (auto* generation : {&older_, &newer_}) {
            for (auto& [key, value] : *generation) {
                visit(value);
            }
        }
    }

private:
    std::map<Key, Value> newer_;
    std::map<Key, Value> older_;
};

} // namespace weft::agent::detail
