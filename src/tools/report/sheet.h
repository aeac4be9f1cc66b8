// The results of one run, as the benchmarks save them and weft-plot reads them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::report {

using Row = std::vector<std::string>;

/// Every row has a cell for each column. Numbers are kept as they were printed.
struct Sheet {
    std::string label; ///< What tells this run from others in a plot.
    std::string title; ///< What was measured.
    Row columns;
    std::vector<Row> rows;

    std::optional<std::size_t> find(std::string_view column) const;
};

/// A finite number, which may end in K, M or G as a size does.
std::optional<double> number_in(std::string_view cell);

// Whatever reads throws std::runtime_error, saying what is wrong.

/// A header and the rows. It has no place for the label and the title.
std::string to_csv(const Sheet& sheet);
std::string csv_field(const std::string& text);
/// It passes over what a benchmark prints around its rows: lines with no comma, and more headers.
Sheet from_csv(std::string_view text);

/// Throws, naming the remedy, in a build without the JSON library.
void require_json();
std::string to_json(const Sheet& sheet);
Sheet from_json(std::string_view text);

/// JSON or CSV, whichever it holds. Unless it has a label, it gets the file's name as one.
Sheet load(const std::string& path);
void save(const std::string& path, std::string_view text);
/// Throws what save() would, and leaves the file as it is.
void require_writable(const std::string& path);

} // namespace weft::report
