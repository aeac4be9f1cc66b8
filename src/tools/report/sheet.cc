#include "tools/report/sheet.h"

#include "ucs/base/text.h"
#include "ucs/config/text_file.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>

namespace weft::report {
namespace {

constexpr std::size_t max_file = std::size_t{64} << 20;

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

[[noreturn]] void fail_to_write(const std::string& path)
{
    throw std::runtime_error("cannot write " + path + ": " + errno_text(errno));
}

std::string stem_of(const std::string& path)
{
    const std::string name = path.substr(path.rfind('/') + 1);
    return name.substr(0, name.rfind('.'));
}

} // namespace

std::optional<std::size_t> Sheet::find(std::string_view column) const
{
    const auto place = std::find_if(columns.begin(), columns.end(), [&](const std::string& one) {
        return equals_ignoring_case(one, column);
    });
    return place == columns.end() ? std::nullopt
                                  : std::optional<std::size_t>(place - columns.begin());
}

std::optional<double> number_in(std::string_view cell)
{
    return parse_quantity(cell, count_units);
}

void require_at_most(std::size_t limit, std::size_t count, const char* things)
{
    if (count > limit) {
        throw std::runtime_error(format("there are too many %s; the limit is %zu", things, limit));
    }
}

void require_short(std::string_view text)
{
    require_at_most(longest_text, text.size(), "bytes in a name, a label or a cell");
}

Sheet load(const std::string& path)
{
    const TextFile file = read_text_file(path.c_str(), max_file);
    if (file.error != 0) {
        throw std::runtime_error("cannot read " + path + ": " + file.cause);
    }
    try {
        Sheet sheet = trim(file.text).starts_with('{') ? from_json(file.text) : from_csv(file.text);
        if (sheet.rows.empty()) {
            throw std::runtime_error("it has no results; save some with --json or --csv");
        }
        sheet.label = sheet.label.empty() ? stem_of(path) : sheet.label;
        return sheet;
    } catch (const std::runtime_error& error) {
        throw std::runtime_error("cannot use " + path + ": " + error.what());
    }
}

void save(const std::string& path, std::string_view text)
{
    const File file(std::fopen(path.c_str(), "we"), std::fclose);
    if (!file || std::fwrite(text.data(), 1, text.size(), file.get()) != text.size() ||
        std::fflush(file.get()) != 0) {
        fail_to_write(path);
    }
}

bool is_same_file(const std::string& one, const std::string& other)
{
    const auto resolved = [](const std::string& path) {
        std::error_code error;
        const auto whole =
            std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
        const bool is_device = !error && is_other(whole, error); // Such as a terminal.
        return whole.empty() || is_device ? path : whole.string();
    };
    return !one.empty() && !other.empty() && resolved(one) == resolved(other);
}

void require_writable(const std::string& path)
{
    if (const File fresh(std::fopen(path.c_str(), "wxe"), std::fclose); fresh) {
        unlink(path.c_str());
    } else if (errno != EEXIST || !File(std::fopen(path.c_str(), "ae"), std::fclose)) {
        fail_to_write(path);
    }
}

} // namespace weft::report
