#include "tools/report/sheet.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace weft::report {
namespace {

constexpr std::size_t max_file = std::size_t{64} << 20;
constexpr std::string_view blanks = " \t\r\n";

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

[[noreturn]] void fail_to(const char* action, const std::string& path)
{
    throw std::runtime_error(std::string("cannot ") + action + " " + path + ": " +
                             std::strerror(errno));
}

std::string read_file(const std::string& path)
{
    const File file(std::fopen(path.c_str(), "re"), std::fclose);
    std::string text;
    std::array<char, 4096> block{};
    while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0 &&
           text.size() <= max_file) {
        text.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    }
    errno = text.size() > max_file ? EFBIG : errno;
    if (!file || std::feof(file.get()) == 0) {
        fail_to("read", path);
    }
    return text;
}

std::string trimmed(const std::string& text)
{
    const std::size_t first = text.find_first_not_of(blanks);
    return first == std::string::npos
               ? ""
               : text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

Row fields_of(std::string_view line)
{
    Row fields(1);
    bool is_quoted = false;
    for (std::size_t i = 0; i < line.size(); ++i) {
        if (line[i] == '"' && !(is_quoted && line.substr(i).starts_with("\"\""))) {
            is_quoted = !is_quoted;
        } else if (line[i] == ',' && !is_quoted) {
            fields.emplace_back();
        } else {
            fields.back() += line[i];
            i += line[i] == '"' ? 1 : 0;
        }
    }
    std::transform(fields.begin(), fields.end(), fields.begin(), trimmed);
    return fields;
}

std::string line_of(const Row& row)
{
    std::string line;
    for (const std::string& cell : row) {
        line += (&cell == row.data() ? "" : ",") + csv_field(cell);
    }
    return line + "\n";
}

/// Log lines begin with a time in brackets, and boxes with a bar.
bool is_noise(std::string_view line)
{
    return line.find(',') == std::string_view::npos || line.find_first_of("[#|") == 0;
}

std::string stem_of(const std::string& path)
{
    const std::string name = path.substr(path.rfind('/') + 1);
    return name.substr(0, name.rfind('.'));
}

} // namespace

std::optional<std::size_t> Sheet::find(std::string_view column) const
{
    const auto place = std::find(columns.begin(), columns.end(), column);
    return place == columns.end() ? std::nullopt
                                  : std::optional<std::size_t>(place - columns.begin());
}

std::optional<double> number_in(std::string_view cell)
{
    const std::size_t unit = std::string_view("kmgKMG").find(cell.empty() ? ' ' : cell.back());
    const int shift = unit == std::string_view::npos ? 0 : 10 * static_cast<int>(unit % 3 + 1);
    cell.remove_suffix(shift != 0 ? 1 : 0);
    double value = 0;
    const auto [stop, error] = std::from_chars(cell.begin(), cell.end(), value);
    value = std::ldexp(value, shift);
    return error == std::errc() && stop == cell.end() && std::isfinite(value) ? std::optional(value)
                                                                              : std::nullopt;
}

std::string csv_field(const std::string& text)
{
    if (text.find_first_of(",\"") == std::string::npos) {
        return text;
    }
    std::string quoted;
    for (const char letter : text) {
        quoted.append(letter == '"' ? 2 : 1, letter);
    }
    return '"' + quoted + '"';
}

std::string to_csv(const Sheet& sheet)
{
    std::string text = line_of(sheet.columns);
    for (const Row& row : sheet.rows) {
        text += line_of(row);
    }
    return text;
}

Sheet from_csv(std::string_view text)
{
    Sheet sheet;
    for (std::size_t number = 1; !text.empty(); ++number) {
        const std::string_view line = text.substr(0, text.find('\n'));
        text.remove_prefix(std::min(text.size(), line.size() + 1));
        Row row = fields_of(line);
        if (is_noise(line) || row == sheet.columns) {
            continue;
        }
        if (sheet.columns.empty()) {
            sheet.columns = std::move(row);
        } else if (row.size() == sheet.columns.size()) {
            sheet.rows.push_back(std::move(row));
        } else {
            throw std::runtime_error("line " + std::to_string(number) + " has " +
                                     std::to_string(row.size()) + " fields, and the header has " +
                                     std::to_string(sheet.columns.size()));
        }
    }
    return sheet;
}

Sheet load(const std::string& path)
{
    const std::string text = read_file(path);
    try {
        Sheet sheet = trimmed(text).starts_with('{') ? from_json(text) : from_csv(text);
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
        fail_to("write", path);
    }
}

void require_writable(const std::string& path)
{
    if (const File fresh(std::fopen(path.c_str(), "wxe"), std::fclose); fresh) {
        unlink(path.c_str());
    } else if (errno != EEXIST || !File(std::fopen(path.c_str(), "ae"), std::fclose)) {
        fail_to("write", path);
    }
}

} // namespace weft::report
