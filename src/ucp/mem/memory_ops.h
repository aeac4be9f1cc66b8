// Stores and atomic operations on memory that another thread or process may be watching.
// Every path to a word ends here, so all are mutually atomic.
#pragma once

#include "ucp/base/boundary.h"
#include "ucp/base/wire.h"

namespace weft::ucp {

/// Writes the end last, and only once: programs poll it, and may reset it as soon as it changes.
inline void store_in_order(std::byte* to, Bytes from)
{
    const auto publish = [&]<class Word>(Word /*kind*/) {
        const std::size_t body = from.size() - sizeof(Word);
        copy_bytes(to, from.first(body));
        std::atomic_ref(*reinterpret_cast<Word*>(to + body))
            .store(load<Word>(from.data() + body), std::memory_order_release);
    };
    const std::uint64_t end = address_of(to) + from.size();
    if (from.size() >= 8 && end % 8 == 0) {
        publish(std::uint64_t{});
    } else if (from.size() >= 4 && end % 4 == 0) {
        publish(std::uint32_t{});
    } else if (!from.empty()) {
        publish(std::uint8_t{});
    }
}

inline bool is_valid(const AtomicOperation& operation, std::uint64_t address)
{
    return operation.opcode < UCP_ATOMIC_OP_LAST && (operation.size == 4 || operation.size == 8) &&
           address % operation.size == 0;
}

/// Writes the old value, of the operation's size, to `old` unless that is null.
inline void execute(const AtomicOperation& operation, std::byte* target, void* old)
{
    const auto run = [&]<class Word>(Word operand) {
        const std::atomic_ref word(*reinterpret_cast<Word*>(target));
        auto before = static_cast<Word>(operation.expected);
        switch (operation.opcode) {
        case UCP_ATOMIC_OP_ADD:
            before = word.fetch_add(operand);
            break;
        case UCP_ATOMIC_OP_SWAP:
            before = word.exchange(operand);
            break;
        case UCP_ATOMIC_OP_CSWAP:
            word.compare_exchange_strong(before, operand);
            break;
        case UCP_ATOMIC_OP_AND:
            before = word.fetch_and(operand);
            break;
        case UCP_ATOMIC_OP_OR:
            before = word.fetch_or(operand);
            break;
        default:
            before = word.fetch_xor(operand);
        }
        if (old != nullptr) {
            std::memcpy(old, &before, sizeof before);
        }
    };
    if (operation.size == 4) {
        run(static_cast<std::uint32_t>(operation.operand));
    } else {
        run(operation.operand);
    }
}

} // namespace weft::ucp
