// From sheets to curves, and from curves to a picture.
#pragma once

#include "tools/report/sheet.h"

#include <span>

namespace weft::report {

/// Of the rows that measured the same thing.
struct Point {
    double x;
    double median;
    double least;
    double most;
};

struct Curve {
    std::string name;
    std::vector<Point> points; ///< By rising x.
};

struct Panel {
    std::string title;
    bool is_logarithmic;
    std::vector<Curve> curves;
};

/// Its panels share their x axis, and have the same curves in the same order.
struct Chart {
    std::string title;
    std::string x_title;
    bool x_is_bytes;
    std::vector<Panel> panels;
};

/// What is left empty is chosen to suit the sheets.
struct Wishes {
    std::string title;
    std::string x;
    std::vector<std::string> y; ///< A column for each panel, perhaps with ":log" or ":linear".
};

/// A curve for each sheet, or more if it has several tests or batch sizes. Sheets with one label
/// are repetitions of one run. Throws std::runtime_error if a sheet lacks a column.
Chart make_chart(std::span<const Sheet> sheets, const Wishes& wishes = {});

std::string to_svg(const Chart& chart);

} // namespace weft::report
