// Draws a chart. The picture needs no script, style sheet or font but the viewer's own.
#include "tools/report/chart.h"
#include "ucs/base/text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>

namespace weft::report {
namespace {

constexpr double margin = 20;
constexpr double gutter = 52; ///< Left of a panel, for its numbers.
constexpr double plot_width = 400;
constexpr double plot_height = 260;
constexpr double panel_width = gutter + plot_width + margin;
constexpr double panel_height = 26 + plot_height + 52;
constexpr double line_height = 20;
constexpr double letter_width = 7.2; ///< Generous, since the viewer chooses the font.
constexpr std::size_t panels_in_row = 2;

/// Okabe and Ito's colours, which colour-blind readers tell apart. Shapes and dashes vary too.
constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                             "#e69f00", "#56b4e9", "#444444"};
constexpr std::array shapes{"m-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0 -6.4 0z", "m-3 -3h6v6h-6z",
                            "m0 -4l4 7h-8z", "m0 -4l4 4l-4 4l-4 -4z"};
constexpr std::array dashes{"none", "6 3", "2 3"};

std::string number(double value, int digits = 5)
{
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "%.*g", digits, value);
    return text.data();
}

std::string with_unit(double value, double base, std::span<const char* const> units)
{
    std::size_t unit = 0;
    for (; value >= base && unit + 1 < units.size(); ++unit) {
        value /= base;
    }
    return number(value, 4) + units[unit];
}

std::string as_count(double value)
{
    return value < 1e4 ? number(value, 4)
                       : with_unit(value, 1000, std::array{"", "k", "M", "G", "T"});
}

std::string as_bytes(double value)
{
    return with_unit(value, 1024, std::array{" B", " KiB", " MiB", " GiB", " TiB"});
}

std::string escaped(std::string_view text)
{
    std::string out;
    for (const char& letter : printable(text)) {
        out += letter == '&'   ? "&amp;"
               : letter == '<' ? "&lt;"
               : letter == '>' ? "&gt;"
                               : std::string_view(&letter, 1);
    }
    return out;
}

struct Spot {
    double x;
    double y;

    std::string text() const { return number(x) + " " + number(y); }
};

std::string text_at(Spot spot, std::string_view text, const std::string& style = "")
{
    return "<text x='" + number(spot.x) + "' y='" + number(spot.y) + "' " + style + ">" +
           escaped(text) + "</text>\n";
}

std::string rule(Spot from, Spot to, const char* colour)
{
    return "<path d='M" + from.text() + "L" + to.text() + "' stroke='" + colour + "'/>\n";
}

/// How the curve with this index is drawn.
class Pen {
public:
    explicit Pen(std::size_t index) : index_(index) {}

    std::string line(const std::string& path) const
    {
        return "<path d='" + path + "' fill='none' stroke='" + colour() +
               "' stroke-width='2' stroke-linejoin='round' stroke-dasharray='" +
               dashes[index_ / colours.size() % dashes.size()] + "'/>\n";
    }

    std::string band(const std::string& path) const
    {
        return "<path d='" + path + "z' fill='" + colour() + "' fill-opacity='0.15'/>\n";
    }

    std::string marker(Spot spot, const std::string& tip) const
    {
        return "<path d='M" + spot.text() + shapes[index_ % shapes.size()] + "' fill='" + colour() +
               "'><title>" + escaped(tip) + "</title></path>\n";
    }

private:
    const char* colour() const { return colours[index_ % colours.size()]; }

    std::size_t index_;
};

/// The extent of some values. A logarithmic scale has no place for zeros.
struct Extent {
    double least = HUGE_VAL;
    double most = 0;

    void add(double value)
    {
        if (value > 1e-12) {
            least = std::min(least, value);
            most = std::max(most, value);
        }
    }

    Extent or_one() const { return most > 0 ? *this : Extent{1, 1}; }
};

/// Its ends are its first and last tick.
struct Axis {
    bool is_logarithmic;
    std::vector<double> ticks;

    bool shows(double value) const { return !is_logarithmic || value >= ticks.front() * 0.999; }

    /// From 0 to 1.
    double share(double value) const
    {
        return is_logarithmic ? std::log(std::max(value / ticks.front(), 1.0)) /
                                    std::log(ticks.back() / ticks.front())
                              : value / ticks.back();
    }
};

Axis powers_of(double base, Extent extent)
{
    constexpr double slack = 1e-9;
    const auto first =
        static_cast<int>(std::floor(std::log(extent.least) / std::log(base) + slack));
    const auto last = static_cast<int>(std::ceil(std::log(extent.most) / std::log(base) - slack));
    Axis axis{true, {}};
    for (int power = first; power <= std::max(last, first + 1); ++power) {
        axis.ticks.push_back(std::pow(base, power));
    }
    return axis;
}

/// From zero, in about five steps of 1, 2 or 5 times a power of ten.
Axis steps_to(double most)
{
    const double power = std::pow(10, std::floor(std::log10(most / 6)));
    const double wanted = most / 6 / power;
    const double step = power * (wanted <= 1 ? 1 : wanted <= 2 ? 2 : wanted <= 5 ? 5 : 10);
    Axis axis{false, {0}};
    while (axis.ticks.back() < most) {
        axis.ticks.push_back(step * static_cast<double>(axis.ticks.size()));
    }
    return axis;
}

class PanelPicture {
public:
    PanelPicture(const Chart& chart, const Panel& panel, Spot corner)
        : chart_(chart), panel_(panel), corner_{corner.x + gutter, corner.y + 26}
    {
        Extent xs;
        Extent ys;
        for (const Curve& curve : panel.curves) {
            for (const Point& point : curve.points) {
                xs.add(point.x);
                ys.add(point.least);
                ys.add(point.most);
            }
        }
        x_ = powers_of(2, xs.or_one());
        y_ = panel.is_logarithmic ? powers_of(10, ys.or_one()) : steps_to(ys.or_one().most);
    }

    std::string draw() const
    {
        std::string svg = text_at({corner_.x, corner_.y - 10}, panel_.title, "font-weight='bold'") +
                          draw_y() + draw_x();
        for (std::size_t i = 0; i < panel_.curves.size(); ++i) {
            svg += draw_curve(panel_.curves[i], Pen(i));
        }
        return svg;
    }

private:
    Spot spot_of(double x, double y) const
    {
        return {corner_.x + plot_width * x_.share(x), corner_.y + plot_height * (1 - y_.share(y))};
    }

    std::string x_text(double x) const { return chart_.x_is_bytes ? as_bytes(x) : as_count(x); }

    std::string draw_y() const
    {
        std::string svg;
        for (const double tick : y_.ticks) {
            const Spot left = spot_of(x_.ticks.front(), tick);
            svg += rule(left, {left.x + plot_width, left.y},
                        tick == y_.ticks.front() ? "#777777" : "#dddddd") +
                   text_at({left.x - 8, left.y + 4}, as_count(tick), "text-anchor='end'");
        }
        return svg;
    }

    /// Only as many ticks as there is room for have a number.
    std::string draw_x() const
    {
        constexpr std::size_t most_gaps = 7;
        const std::size_t stride = (x_.ticks.size() - 1 + most_gaps - 1) / most_gaps;
        std::string svg;
        for (std::size_t i = 0; i < x_.ticks.size(); ++i) {
            const Spot foot = spot_of(x_.ticks[i], y_.ticks.front());
            svg += rule(foot, {foot.x, foot.y + (i % stride == 0 ? 6 : 3)}, "#777777");
            if (i % stride == 0) {
                svg += text_at({foot.x, foot.y + 20}, x_text(x_.ticks[i]), "text-anchor='middle'");
            }
        }
        return svg + text_at({corner_.x + plot_width / 2, corner_.y + plot_height + 40},
                             chart_.x_title, "text-anchor='middle'");
    }

    std::string draw_curve(const Curve& curve, Pen pen) const
    {
        std::string line;
        std::string upper;
        std::vector<std::string> lower;
        std::string markers;
        for (const Point& point : curve.points) {
            if (x_.shows(point.x) && y_.shows(point.median)) {
                const char* step = line.empty() ? "M" : "L";
                line += step + spot_of(point.x, point.median).text();
                upper += step + spot_of(point.x, point.most).text();
                lower.push_back("L" + spot_of(point.x, point.least).text());
                markers += pen.marker(spot_of(point.x, point.median), curve.name + " at " +
                                                                          x_text(point.x) + ": " +
                                                                          as_count(point.median));
            }
        }
        std::reverse(lower.begin(), lower.end());
        return (upper == line ? "" : pen.band(upper + join(lower, ""))) +
               (line.empty() ? "" : pen.line(line)) + markers;
    }

    const Chart& chart_;
    const Panel& panel_;
    Spot corner_; ///< The top left of the area between the axes.
    Axis x_{};
    Axis y_{};
};

/// Flows the names in lines as wide as the picture, and moves `top` below them.
std::string draw_legend(const std::vector<Curve>& curves, double width, double& top)
{
    constexpr double sample = 24;
    std::string svg;
    double left = margin;
    for (std::size_t i = 0; i < curves.size(); ++i) {
        const std::string& name = curves[i].name;
        const double length = sample + 6 + letter_width * static_cast<double>(name.size());
        if (left > margin && left + length > width - margin) {
            left = margin;
            top += line_height;
        }
        const Spot start{left, top + line_height / 2};
        svg += Pen(i).line("M" + start.text() + "h" + number(sample)) +
               Pen(i).marker({left + sample / 2, start.y}, name) +
               text_at({left + sample + 6, start.y + 4}, name);
        left += length + 16;
    }
    top += line_height + 6;
    return svg;
}

} // namespace

std::string to_svg(const Chart& chart)
{
    const std::size_t columns = std::min(chart.panels.size(), panels_in_row);
    const double width =
        std::max(static_cast<double>(columns) * panel_width + margin,
                 2 * margin + 1.3 * letter_width * static_cast<double>(chart.title.size()));
    double top = margin / 2;
    std::string body;
    if (!chart.title.empty()) {
        body += text_at({margin, top + 18}, chart.title, "font-size='15' font-weight='bold'");
        top += 28;
    }
    if (const std::vector<Curve>& curves = chart.panels.front().curves;
        !curves.front().name.empty()) {
        body += draw_legend(curves, width, top);
    }
    for (std::size_t i = 0; i < chart.panels.size(); ++i) {
        top += i != 0 && i % columns == 0 ? panel_height : 0;
        body += PanelPicture(chart, chart.panels[i],
                             {static_cast<double>(i % columns) * panel_width + margin / 2, top})
                    .draw();
    }
    const Spot size{width, top + panel_height};
    return "<svg xmlns='http://www.w3.org/2000/svg' width='" + number(size.x) + "' height='" +
           number(size.y) + "' viewBox='0 0 " + size.text() +
           "' font-family='sans-serif' font-size='12' fill='#222222'>\n<title>" +
           escaped(chart.title) + "</title>\n<rect width='100%' height='100%' fill='white'/>\n" +
           body + "</svg>\n";
}

} // namespace weft::report
