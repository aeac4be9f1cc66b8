#include "tools/perf/session.h"

#include "tools/perf/failure.h"
#include "tools/perf/loops.h"
#include "tools/perf/report.h"

namespace weft::perf {
namespace {

using OnSecond = std::function<void(unsigned thread, const Figures&)>;

/// This end's part of one test.
class Run {
public:
    Run(const Params& params, Control& control, double rank, const OnSecond& on_second)
        : params_(params), control_(control), scale_(scale_of(params, control.role(), rank)),
          library_(params.test->api == Api::ucp ? open_ucp(params) : open_transport(params))
    {
        for (unsigned thread = 0; thread < params.threads; ++thread)
            meters_.emplace_back(scale_, std::bind_front(on_second, thread));
    }

    Result measure()
    {
        std::vector<std::jthread> others;
        others.reserve(params_.threads);
        guarded([&] {
            for (unsigned thread = 1; thread < params_.threads; ++thread)
                others.emplace_back([this, thread] { guarded([&] { run_lane(thread); }); });
            run_lane(0);
        });
        others.clear();
        return {Meter::combine(meters_), paths_};
    }

private:
    void run_lane(unsigned thread)
    {
        Lane lane(params_, control_, thread);
        const auto driver = library_->connect(lane);
        guarded([&] { run_connected(lane, *driver); });
    }

    void run_connected(Lane& lane, Driver& driver)
    {
        driver.flush(); // Completes the connection, which needs both ends to progress.
        driver.meet();
        Meter unread(scale_, {});
        const Seq warmup = params_.warmup();
        run_loop(lane, driver, unread, 0, warmup);
        run_loop(lane, driver, meters_[lane.index], warmup, warmup + params_.iterations());
        if (lane.index == 0)
            paths_ = driver.paths();
        driver.close();
    }

    const Params& params_;
    Control& control_;
    Scale scale_;
    std::unique_ptr<Library> library_;
    std::vector<Meter> meters_;
    std::string paths_;
};

} // namespace

void run_client(Control& control, const Options& options, const std::vector<Job>& jobs)
{
    const auto report = make_recording(options, jobs.size());
    const bool loopback = control.role().server;
    for (const Job& job : jobs) {
        if (!loopback)
            control.send(0, job.params.encode());
        Run run(job.params, control, options.percentile,
                [&](unsigned thread, const Figures& now) { report->interim(job, thread, now); });
        report->begin(job);
        report->finish(job, run.measure());
    }
    control.send(0, {});
}

void run_server(Control& control, const Options& options, bool announce)
{
    for (std::string request; !(request = control.receive(0)).empty();) {
        Params params = Params::decode(request);
        if (!options.params.device.empty()) // Hosts need not name their devices alike.
            params.device = options.params.device;
        if (announce)
            describe(params, stdout);
        Run(params, control, options.percentile, [](unsigned, const Figures&) {}).measure();
    }
}

} // namespace weft::perf
