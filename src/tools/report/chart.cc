#include "tools/report/chart.h"

#include "ucs/base/text.h"

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>

namespace weft::report {
namespace {

/// A column that the benchmarks are known to write.
struct Quantity {
    std::string_view column;
    const char* title;
    bool is_logarithmic = true;
    double factor = 1;
};

constexpr double gigabytes_in_mebibyte = 1048576e-9;

constexpr std::array quantities{
    Quantity{"size", "Message size"},
    Quantity{"block_size", "Block size"},
    Quantity{"batch_size", "Blocks in a transfer"},
    Quantity{"overall_lat", "Time for a message (µs)"},
    Quantity{"overall_bw", "Bandwidth (GB/s)", false, gigabytes_in_mebibyte},
    Quantity{"overall_mr", "Messages a second"},
    Quantity{"GB/s", "Bandwidth (GB/s)", false},
    Quantity{"mean_us", "Mean time for a transfer (µs)"},
    Quantity{"p50_us", "Median time for a transfer (µs)"},
    Quantity{"p99_us", "99th percentile of a transfer (µs)"}};

Quantity quantity_of(std::string_view column)
{
    const auto* known =
        std::find_if(quantities.begin(), quantities.end(),
                     [&](const Quantity& one) { return equals_ignoring_case(one.column, column); });
    return known != quantities.end() ? *known : Quantity{column, nullptr, false};
}

std::string title_of(const Quantity& quantity)
{
    return quantity.title != nullptr ? quantity.title : std::string(quantity.column);
}

Quantity parse_quantity(std::string_view wish)
{
    const bool is_logarithmic = wish.ends_with(":log");
    if (!is_logarithmic && !wish.ends_with(":linear")) {
        return quantity_of(wish);
    }
    Quantity quantity = quantity_of(wish.substr(0, wish.rfind(':')));
    quantity.is_logarithmic = is_logarithmic;
    return quantity;
}

std::size_t require_column(const Sheet& sheet, std::string_view name)
{
    if (const auto column = sheet.find(name)) {
        return *column;
    }
    std::string all;
    for (const std::string& column : sheet.columns) {
        all += (all.empty() ? "" : ", ") + column;
    }
    throw std::runtime_error("'" + sheet.label + "' has no column " + std::string(name) +
                             "; it has " + all);
}

bool varies(const Sheet& sheet, std::size_t column)
{
    return std::any_of(sheet.rows.begin(), sheet.rows.end(),
                       [&](const Row& row) { return row[column] != sheet.rows.front()[column]; });
}

bool is_numeric(const Sheet& sheet, std::size_t column)
{
    return std::all_of(sheet.rows.begin(), sheet.rows.end(),
                       [&](const Row& row) { return number_in(row[column]).has_value(); });
}

/// OpenUCX's ucx_perftest has no column of sizes. The names in its last batch file stand for them.
std::size_t column_of_x(const Sheet& sheet, const std::string& wish)
{
    if (!wish.empty()) {
        return require_column(sheet, wish);
    }
    if (const auto block = sheet.find("block_size")) {
        const auto batch = sheet.find("batch_size");
        return batch && varies(sheet, *batch) && !varies(sheet, *block) ? *batch : *block;
    }
    const auto iterations = sheet.find("iterations");
    if (const auto size = sheet.find("size"); size || !iterations) {
        return size.value_or(0);
    }
    if (*iterations == 0 || !is_numeric(sheet, *iterations - 1)) {
        throw std::runtime_error("'" + sheet.label +
                                 "' has no sizes; use --sweep, or a batch file "
                                 "whose names are the sizes");
    }
    return *iterations - 1;
}

/// Whether the benchmarks have such a column among their results.
bool is_result(std::string_view column)
{
    const std::string name = to_upper(column);
    return name == "ITERATIONS" || name == "TRANSFERS" || name == "GB/S" || name == "PATHS" ||
           name.ends_with("_LAT") || name.ends_with("_BW") || name.ends_with("_MR") ||
           name.ends_with("_US");
}

/// Whether this column says what a row measured. A benchmark's saved columns go by their names,
/// since the keys of a JSON object have no order. Printed ones may have any batch file's name, and
/// come before the count.
bool names_rows(const Sheet& sheet, std::size_t column)
{
    const auto count = sheet.find(sheet.find("iterations") ? "iterations" : "transfers");
    if (!count) {
        return !is_numeric(sheet, column);
    }
    const auto is_at = [&](const char* name) { return sheet.find(name) == column; };
    const bool is_saved = sheet.find("block_size") || (sheet.find("test") && sheet.find("paths"));
    return is_at("test") || is_at("size") || is_at("block_size") || is_at("batch_size") ||
           (column < *count && !(is_saved && is_result(sheet.columns[column])));
}

/// Those that say what a row measured, where the rows differ in that.
std::vector<std::size_t> columns_of_names(const Sheet& sheet, std::size_t x)
{
    std::vector<std::size_t> columns;
    for (std::size_t column = 0; column < sheet.columns.size(); ++column) {
        if (column != x && names_rows(sheet, column) && varies(sheet, column)) {
            columns.push_back(column);
        }
    }
    return columns;
}

std::string name_of_curve(const Sheet& sheet, const Row& row, std::span<const std::size_t> columns)
{
    std::string name = sheet.label;
    for (const std::size_t column : columns) {
        name += (name.empty() ? "" : ", ") +
                (number_in(row[column]) ? sheet.columns[column] + " " : "") + row[column];
    }
    require_at_most(2 * longest_text, name.size(), "bytes in the name of a curve");
    return name;
}

double number_at(const Sheet& sheet, const Row& row, std::size_t column)
{
    if (const auto number = number_in(row[column]); number && *number >= 0 && *number < 1e30) {
        return *number;
    }
    throw std::runtime_error("'" + sheet.label + "' has '" + row[column] + "' under " +
                             sheet.columns[column] + ", where a measured number should be");
}

/// The samples of each curve, by x.
class Samples {
public:
    void add(const Sheet& sheet, std::size_t x, const Quantity& quantity)
    {
        const std::size_t y = require_column(sheet, quantity.column);
        const std::vector<std::size_t> naming = columns_of_names(sheet, x);
        for (const Row& row : sheet.rows) {
            const std::string name = name_of_curve(sheet, row, naming);
            if (!by_name_.contains(name)) {
                order_.push_back(name);
            }
            by_name_[name][number_at(sheet, row, x)].push_back(number_at(sheet, row, y) *
                                                               quantity.factor);
        }
    }

    std::vector<Curve> curves()
    {
        std::vector<Curve> all;
        for (const std::string& name : order_) {
            Curve& curve = all.emplace_back(Curve{name, {}});
            for (auto& [x, values] : by_name_[name]) {
                std::sort(values.begin(), values.end());
                const double median =
                    (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
                curve.points.push_back({x, median, values.front(), values.back()});
            }
        }
        return all;
    }

private:
    std::vector<std::string> order_;
    std::map<std::string, std::map<double, std::vector<double>>> by_name_;
};

std::vector<std::string> usual_panels(const Sheet& sheet)
{
    if (sheet.find("GB/s")) {
        return {"GB/s", "p50_us"};
    }
    if (sheet.find("overall_bw")) {
        return {"overall_lat", "overall_bw"};
    }
    return {sheet.columns.back()};
}

Panel make_panel(std::span<const Sheet> sheets, const std::string& x, const Quantity& quantity)
{
    Samples samples;
    for (const Sheet& sheet : sheets) {
        samples.add(sheet, column_of_x(sheet, x), quantity);
    }
    return {title_of(quantity), quantity.is_logarithmic, samples.curves()};
}

} // namespace

Chart make_chart(std::span<const Sheet> sheets, const Wishes& wishes)
{
    const Sheet& first = sheets.front();
    const std::size_t column = column_of_x(first, wishes.x);
    const bool is_batch_of_sizes = wishes.x.empty() && column + 1 == first.find("iterations");
    const Quantity x =
        quantity_of(is_batch_of_sizes ? std::string_view("size") : first.columns[column]);
    Chart chart{wishes.title.empty() ? first.title : wishes.title,
                title_of(x),
                x.column == "size" || x.column == "block_size",
                {}};
    for (const std::string& y : wishes.y.empty() ? usual_panels(first) : wishes.y) {
        chart.panels.push_back(make_panel(sheets, wishes.x, parse_quantity(y)));
    }
    return chart;
}

} // namespace weft::report
