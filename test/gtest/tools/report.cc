// Result files, and the curves that are made of them.
#include "tools/report/chart.h"

#include <gtest/gtest.h>

namespace weft::report {
namespace {

Sheet labelled(const std::string& label, std::string_view csv)
{
    Sheet sheet = from_csv(csv);
    sheet.label = label;
    return sheet;
}

/// "NAME: X=MEDIAN X=MEDIAN", a line for each curve.
std::string outline(const std::vector<Sheet>& sheets, const Wishes& wishes = {})
{
    const Chart chart = make_chart(sheets, wishes);
    std::string text = chart.x_title + "\n";
    for (const Curve& curve : chart.panels.front().curves) {
        text += curve.name + ":";
        for (const Point& point : curve.points)
            text +=
                " " + testing::PrintToString(point.x) + "=" + testing::PrintToString(point.median);
        text += "\n";
    }
    return text;
}

template <class Body>
std::string refusal(Body body)
{
    try {
        body();
    } catch (const std::runtime_error& error) {
        return error.what();
    }
    return "nothing was refused";
}

const Sheet awkward{
    "a \"label\"", "µs", {"test", "size", "paths"}, {{"x,\"y\"", "8", ""}, {"007", "1.5", "a, b"}}};

TEST(Results, CsvKeepsAwkwardCells)
{
    const Sheet read = from_csv(to_csv(awkward));
    EXPECT_EQ(read.columns, awkward.columns);
    EXPECT_EQ(read.rows, awkward.rows);
}

TEST(Results, CsvPassesOverNoiseButNotOverAShortRow)
{
    const Sheet read = from_csv("Waiting\n[1.5] WARN a, b\na,b,c\r\n   8, 2 ,3\r\n\na,b,c\n9,4,5");
    EXPECT_EQ(read.rows, (std::vector<Row>{{"8", "2", "3"}, {"9", "4", "5"}}));
    EXPECT_EQ(refusal([] { from_csv("a,b,c\n1,2\n"); }),
              "line 2: it has 2 fields, and the header has 3");
}

TEST(Results, CsvKeepsNamesAsText)
{
    Sheet sheet{"", "", {"=a", "b"}, {}};
    for (const char* name : {"=1+1", "+a", "-a", "@a", "'=a", "'a", "[small]", "#1", "|a", "a;=b"})
        sheet.rows.push_back({name, "-1.5"});
    const std::string text = to_csv(sheet);
    EXPECT_TRUE(text.starts_with("'=a,b\n'=1+1,-1.5\n'+a,-1.5\n'-a,-1.5\n'@a,-1.5\n")) << text;
    EXPECT_EQ(from_csv(text).columns, sheet.columns);
    EXPECT_EQ(from_csv(text).rows, sheet.rows);
}

TEST(Results, CsvFromASpreadsheetIsReadOrExplained)
{
    const Sheet read = from_csv("My run,,,\r\n,,,\r\n,n,y,\r\n0,1,2,\r\n,,,\r\n1,3,4,\r\n");
    EXPECT_EQ(read.columns, (Row{"n", "y"}));
    EXPECT_EQ(read.rows, (std::vector<Row>{{"1", "2"}, {"3", "4"}}));
    for (const char* text : {"n;y\n1;2\n3;4", "n\ty\n1\t2\n3\t4", "a; b\nn,y\n1,2\n3,4"})
        EXPECT_EQ(from_csv(text).rows, read.rows) << text;
    EXPECT_EQ(refusal([] { outline({labelled("a", "n;y\n1,5;2\n2,5;3,5")}); }),
              "'a' has '1,5' under n, where a measured number should be");
    EXPECT_TRUE(refusal([] { from_csv("n,y\n1,\"2\n3,4"); }).starts_with("line 2: a quotation"));
}

TEST(Results, JsonKeepsEverythingOrSaysThatItIsAbsent)
{
#ifdef WEFT_HAVE_NLOHMANN_JSON
    const std::string text = to_json(awkward);
    EXPECT_NE(text.find("\"size\": 8,"), std::string::npos) << text;
    const Sheet read = from_json(text);
    EXPECT_EQ(std::tie(read.label, read.title, read.columns, read.rows),
              std::tie(awkward.label, awkward.title, awkward.columns, awkward.rows));
    EXPECT_TRUE(refusal([&] { from_json(text.substr(0, 60)); }).starts_with("parse error at line"));
    EXPECT_EQ(refusal([] { from_json("{}"); }),
              "it is not what --json of this release of Weft writes");
    EXPECT_EQ(
        refusal([] { from_json(R"({"format":"weft-results","version":1,"rows":[{"a":1},{}]})"); }),
        "row 2 has no number or string under 'a'");
#else
    EXPECT_TRUE(refusal(require_json).starts_with("this build has no JSON; use CSV"));
#endif
}

TEST(Charts, SizesMayComeFromTheNamesOfABatchFile)
{
    EXPECT_EQ(
        outline(
            {labelled(
                 "ours",
                 "test,size,iterations,overall_lat,overall_bw,paths\nt,4096,9,2,0,a\nt,8,9,1,0,b"),
             labelled("theirs", "sizes.txt,iterations,overall_lat,overall_bw\n8,9,3,0\n4k,9,4,0")}),
        "Message size\nours: 8=1 4096=2\ntheirs: 8=3 4096=4\n");
}

TEST(Charts, TestsAndBatchSizesGetCurvesOfTheirOwn)
{
    EXPECT_EQ(outline({labelled(
                  "a", "test,size,iterations,overall_lat,overall_bw\nput,8,9,1,0\nget,8,9,2,0")}),
              "Message size\na, put: 8=1\na, get: 8=2\n");
    const std::string header = "block_size,batch_size,transfers,GB/s,p50_us\n";
    EXPECT_EQ(outline({labelled("", header + "4,1,9,1,0\n4,2,9,2,0\n8,1,9,3,0\n8,2,9,4,0")}),
              "Block size\nbatch_size 1: 4=1 8=3\nbatch_size 2: 4=2 8=4\n");
    EXPECT_EQ(outline({labelled("a", header + "4,1,9,1,0\n4,2,9,2,0")}),
              "Blocks in a transfer\na: 1=1 2=2\n");
}

TEST(Charts, OrderOfSavedColumnsMakesNoDifference)
{
    EXPECT_EQ(outline({labelled("a", "avg_lat,iterations,overall_bw,overall_lat,paths,size,test\n"
                                     "5,9,0,1,p,8,put\n6,9,0,2,q,16,put\n7,9,0,3,p,8,get")}),
              "Message size\na, put: 8=1 16=2\na, get: 8=3\n");
    EXPECT_EQ(outline({labelled("a", "GB/s,batch_size,block_size,p50_us,transfers\n"
                                     "1,1,4,7,9\n2,1,8,8,9")}),
              "Block size\na: 4=1 8=2\n");
}

TEST(Charts, RepetitionsGiveAMedianAndARange)
{
    const std::vector sheets{labelled("a", "n,y\n1,9"), labelled("a", "n,y\n1,2"),
                             labelled("a", "n,y\n1,3")};
    const Point point = make_chart(sheets).panels.at(0).curves.at(0).points.at(0);
    EXPECT_EQ(std::tie(point.least, point.median, point.most), std::tuple(2, 3, 9));
}

TEST(Charts, MebibytesBecomeGigabytes)
{
    EXPECT_EQ(outline({labelled("a", "size,overall_bw\n8,1000")}, {"", "", {"overall_bw:log"}}),
              "Message size\na: 8=1.04858\n");
}

TEST(Charts, NameWhatTheyCannotUse)
{
    EXPECT_EQ(refusal([] {
                  outline({labelled("a", "n,y\n1,2")}, {"", "", {"z"}});
              }),
              "'a' has no column z; it has n, y");
    EXPECT_EQ(refusal([] { outline({labelled("a", "n,y\n1,nan")}); }),
              "'a' has 'nan' under y, where a measured number should be");
    EXPECT_TRUE(refusal([] {
                    outline({labelled("a", "iterations,y\n1,2")});
                }).starts_with("'a' has no sizes; use --sweep"));
}

TEST(Pictures, PutEachPointWhereItsAxesSay)
{
    const std::string svg =
        to_svg(make_chart(std::vector{labelled("", "size,y\n1,0\n32,30\n1024,60")}));
    EXPECT_NE(svg.find("<path d='M62 296L262 166L462 36' fill='none'"), std::string::npos) << svg;
}

TEST(Pictures, SurviveZerosAndAwkwardText)
{
    for (const char* csv : {"size,y\n0,0", "size,y\n8,1", "size,y\n0,1\n1e29,1e-300\n1,1e29"})
        for (const char* y : {"y:log", "y:linear"}) {
            const std::string svg =
                to_svg(make_chart(std::vector{labelled("<a&b>\x01\xff µ", csv)}, {"", "", {y}}));
            EXPECT_NE(svg.find(">&lt;a&amp;b&gt;?? µ<"), std::string::npos);
            EXPECT_EQ(std::min(svg.find("nan"), svg.find("inf")), std::string::npos) << svg;
        }
}

} // namespace
} // namespace weft::report
