// An intrusive, doubly linked list: joining and leaving allocate nothing and cannot fail.
#pragma once

namespace weft {

/// The base that lets an object be in one list of the kind named by `Tag`.
template <class Tag>
struct Hook {
    Hook* next = nullptr;
    Hook* previous = nullptr;

    bool is_linked() const { return next != nullptr; }

    void link_before(Hook& other)
    {
        next = &other;
        previous = other.previous;
        previous->next = this;
        other.previous = this;
    }

    /// Leaves whichever list it is in, if any.
    void unlink()
    {
        if (is_linked()) {
            next->previous = previous;
            previous->next = next;
            next = nullptr;
        }
    }
};

/// It does not own its items, which must leave before they are destroyed.
template <class T, class Tag = T>
class List {
public:
    class Iterator {
    public:
        explicit Iterator(Hook<Tag>* at) : at_(at) {}
        T& operator*() const { return static_cast<T&>(*at_); }
        void operator++() { at_ = at_->next; }
        bool operator==(const Iterator&) const = default;

    private:
        Hook<Tag>* at_;
    };

    /// A list of the whole process can be `constinit`, and then is never destroyed.
    constexpr List() = default;
    List(const List&) = delete;
    List& operator=(const List&) = delete;

    bool empty() const { return head_.next == &head_; }
    T& front() const { return static_cast<T&>(*head_.next); }
    Iterator begin() { return Iterator(head_.next); }
    Iterator end() { return Iterator(&head_); }

    void push_back(T& item) { hook(item).link_before(head_); }
    void push_front(T& item) { hook(item).link_before(*head_.next); }
    static void erase(T& item) { hook(item).unlink(); }

    /// Keeps the list sorted by `key`. It searches from the back.
    template <class Key>
    void insert_sorted(T& item, Key key)
    {
        Hook<Tag>* after = &head_;
        while (after->previous != &head_ && key(item) < key(static_cast<T&>(*after->previous))) {
            after = after->previous;
        }
        hook(item).link_before(*after);
    }

    /// Appends an item unless it is in a list of this kind already.
    void include(T& item)
    {
        if (!hook(item).is_linked()) {
            push_back(item);
        }
    }

    /// Null when empty.
    T* pop_front()
    {
        if (empty()) {
            return nullptr;
        }
        Hook<Tag>* first = head_.next;
        head_.next = first->next;
        head_.next->previous = &head_;
        first->next = nullptr;
        return static_cast<T*>(first);
    }

    /// Takes out and visits each present item once. The visitor may add and erase any item.
    template <class Visitor>
    void drain(Visitor&& visit)
    {
        List present;
        while (T* item = pop_front()) {
            present.push_back(*item);
        }
        while (T* item = present.pop_front()) {
            visit(*item);
        }
    }

private:
    static Hook<Tag>& hook(T& item) { return item; }

    Hook<Tag> head_{&head_, &head_};
};

} // namespace weft
