// Sheets as CSV: those that the benchmarks write, and what else people keep results in.
#include "tools/report/sheet.h"
#include "ucs/base/text.h"
#include "ucs/config/text_file.h"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace weft::report {
namespace {

/// Whether a spreadsheet would compute this cell, were it not for any apostrophes at its start.
bool is_formula(std::string_view text)
{
    const std::size_t start = text.find_first_not_of("' \t");
    return start != std::string_view::npos && text.find_first_of("=+-@", start) == start &&
           !number_in(text);
}

Row fields_of(std::string_view line, char separator)
{
    Row fields(1);
    bool is_quoted = false;
    for (std::size_t i = 0; i < line.size(); ++i) {
        if (line[i] == '"' && !(is_quoted && line.substr(i).starts_with("\"\""))) {
            is_quoted = !is_quoted;
        } else if (line[i] == separator && !is_quoted) {
            require_at_most(most_columns, fields.size() + 1, "columns");
            fields.emplace_back();
        } else {
            fields.back() += line[i];
            i += line[i] == '"' ? 1 : 0;
        }
    }
    if (is_quoted) {
        throw std::runtime_error("a quotation mark is not closed; a cell must be on one line");
    }
    for (std::string& field : fields) {
        std::string_view text = trim(field);
        text.remove_prefix(text.starts_with('\'') && is_formula(text) ? 1 : 0);
        require_short(text);
        field = std::string(text);
    }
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

/// A comment, a line of a box, or a log line, which begins with a time in brackets and a space.
bool is_noise(std::string_view line)
{
    const bool is_log = line.starts_with('[') && line.find("] ") != std::string_view::npos &&
                        number_in(line.substr(1, line.find("] ") - 1));
    return is_log || line.starts_with('#') || (line.starts_with('|') && line.ends_with('|'));
}

/// The one that is on most lines. A header has no decimal comma, so those never win.
char separator_of(std::string_view text)
{
    constexpr std::string_view separators = ",;\t";
    std::array<std::size_t, separators.size()> lines{};
    while (!text.empty()) {
        const std::string_view line = take_line(text);
        for (std::size_t i = 0; i < lines.size(); ++i) {
            lines[i] += line.find(separators[i]) != std::string_view::npos && !is_noise(trim(line));
        }
    }
    return separators[std::max_element(lines.begin(), lines.end()) - lines.begin()];
}

/// Takes a file line by line.
class CsvParser {
public:
    explicit CsvParser(char separator) : separator_(separator) {}

    void parse_line(std::string_view line)
    {
        if (line.find(separator_) == std::string_view::npos || is_noise(trim(line))) {
            return;
        }
        const Row row = fields_of(line, separator_);
        const auto filled = std::count_if(row.begin(), row.end(),
                                          [](const std::string& cell) { return !cell.empty(); });
        // A spreadsheet pads a title, and an empty row, with separators.
        if (header_.empty() && filled > 1) {
            header_ = row;
            sheet_.columns = under_headings(row);
        } else if (!header_.empty() && filled > 0 && row != header_) {
            add(row);
        }
    }

    Sheet finish() { return std::move(sheet_); }

private:
    void add(const Row& row)
    {
        if (row.size() != header_.size()) {
            throw std::runtime_error(
                format("it has %zu fields, and the header has %zu", row.size(), header_.size()));
        }
        require_at_most(most_rows, sheet_.rows.size() + 1, "rows");
        sheet_.rows.push_back(under_headings(row));
    }

    /// A column with no heading is padding, or the numbers of the rows.
    Row under_headings(const Row& row) const
    {
        Row cells;
        for (std::size_t i = 0; i < row.size(); ++i) {
            if (!header_[i].empty()) {
                cells.push_back(row[i]);
            }
        }
        return cells;
    }

    char separator_;
    Row header_;
    Sheet sheet_;
};

} // namespace

std::string csv_field(const std::string& text)
{
    std::string field = (is_formula(text) ? "'" : "") + printable(text);
    if (field.find_first_of(",\";") == std::string::npos && field.find_first_of("[#|") != 0) {
        return field;
    }
    std::string quoted;
    for (const char letter : field) {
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
    CsvParser parser(separator_of(text));
    for (std::size_t number = 1; !text.empty(); ++number) {
        try {
            parser.parse_line(take_line(text));
        } catch (const std::runtime_error& error) {
            throw std::runtime_error(format("line %zu: %s", number, error.what()));
        }
    }
    return parser.finish();
}

} // namespace weft::report
