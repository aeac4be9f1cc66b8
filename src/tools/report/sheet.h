// The results of one run, as the benchmarks save them and weft-plot reads them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::report {

// The limits of a sheet, for those that write one and those that read one.
inline constexpr std::size_t most_rows = 100'000;
inline constexpr std::size_t most_columns = 256;
inline constexpr std::size_t longest_text = 1024; ///< In bytes, of a cell, a label or a title.

using Row = std::vector<std::string>;

/// Every row has a cell for each column. Numbers are kept as they were printed.
struct Sheet {
    std::string label; ///< What tells this run from others in a plot.
    std::string title; ///< What was measured.
    Row columns;
    std::vector<Row> rows;

    /// In any letter case.
    std::optional<std::size_t> find(std::string_view column) const;
};

/// A finite number, which may end in K, M or G as a size does.
std::optional<double> number_in(std::string_view cell);

// Whatever reads throws std::runtime_error, saying what is wrong.

void require_at_most(std::size_t limit, std::size_t count, const char* things);
void require_short(std::string_view text);

/// A header and the rows. It has no place for the label and the title.
std::string to_csv(const Sheet& sheet);
/// What a spreadsheet would take for a formula gets an apostrophe, which from_csv() takes off.
std::string csv_field(const std::string& text);
/// It passes over what a benchmark prints around its rows: lines with no separator, and more
/// headers.
Sheet from_csv(std::string_view text);

/// Throws, naming the remedy, in a build without the JSON library.
void require_json();
std::string to_json(const Sheet& sheet);
Sheet from_json(std::string_view text);

/// JSON or CSV, whichever it holds. Unless it has a label, it gets the file's name as one.
Sheet load(const std::string& path);
void save(const std::string& path, std::string_view text);
/// Whether the paths lead to one file, which need not exist. An empty path leads to none.
bool is_same_file(const std::string& one, const std::string& other);
/// Throws what save() would, and leaves the file as it is.
void require_writable(const std::string& path);

} // namespace weft::report
