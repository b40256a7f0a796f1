//! The questions that are asked of the probes' timings, and the formula that answers each.
//!
//! Timings are drawn at random as a formula asks for them, so the order in which it asks is part of
//! what makes an answer's interval repeatable.

use model::metric::Metric::{self, Device, Enqueue, RoundTrip};
use model::probes;
use model::quantity::count;

const NANOSECONDS_PER_MICROSECOND: f64 = 1000.0;

/// A question that may be asked of several cases.
pub(super) struct Topic {
    /// The name that the JSON report gives it, which must not change.
    pub key: &'static str,
    pub title: &'static str,
}

/// Looks up one cell's time in nanoseconds, by benchmark and metric.
type Times<'a> = &'a dyn Fn(&str, Metric) -> Option<f64>;
/// Works out an answer from a cell's times. It gives `None` where a timing is missing, and an
/// infinity where a sweep has no crossing.
type Formula = Box<dyn Fn(Times) -> Option<f64>>;

/// One case of a topic, with the formula that answers it.
pub(super) struct Question {
    pub topic: &'static Topic,
    pub case: String,
    pub unit: &'static str,
    pub derive: Formula,
}

impl Question {
    /// A question that the report answers from the built-in probes: one `case` of a topic, such as
    /// one length of chain. `derive` works out the answer, in `unit`, from a cell's times.
    fn new(
        topic: &'static Topic,
        case: impl ToString,
        unit: &'static str,
        derive: impl Fn(Times) -> Option<f64> + 'static,
    ) -> Self {
        Self {
            topic,
            case: case.to_string(),
            unit,
            derive: Box::new(derive),
        }
    }

    /// A question whose answer is simply the time of one benchmark.
    fn of_time(topic: &'static Topic, case: &str, benchmark: &'static str, metric: Metric) -> Self {
        Self::new(topic, case, "ns", move |times| {
            times(benchmark, metric.clone())
        })
    }
}

const LAUNCH: Topic = Topic {
    key: "launch",
    title: "An empty launch",
};
pub(super) const CHAIN: Topic = Topic {
    key: "chain",
    title: "A chain of 100 small kernels, issued and waited for",
};
const GRAPH_SAVING: Topic = Topic {
    key: "graph_saving",
    title: "Time that replaying a graph saves over a stream",
};
const GRAPH_REPAID: Topic = Topic {
    key: "graph_repaid",
    title: "Runs after which a graph has repaid its set-up",
};
const LAUNCH_SHARE: Topic = Topic {
    key: "launch_share",
    title: "Kernel length from which launching is under 10% of the time",
};
const GPU_OVERTAKES: Topic = Topic {
    key: "gpu_overtakes",
    title: "Work from which the GPU beats one CPU core",
};
const BLOCKS_TO_FILL: Topic = Topic {
    key: "blocks_to_fill",
    title: "Blocks of 256 threads that come within 10% of the best time",
};
const BEST_FUSED: Topic = Topic {
    key: "best_fused",
    title: "Best number of kernels to fuse, by items",
};
const FUSION_SAVING: Topic = Topic {
    key: "fusion_saving",
    title: "Time that the best fusion saves, by items",
};
const FUSION_ENDS: Topic = Topic {
    key: "fusion_ends",
    title: "Size from which fusing saves under 5%",
};
const OVERLAP: Topic = Topic {
    key: "overlap",
    title: "Speed-up from a stream for each task",
};

/// All the questions that a report answers from the timings of the built-in probes, each with its
/// formula, in the order in which the answers are given.
pub(super) fn all() -> Vec<Question> {
    let mut questions = on_launches();
    questions.extend(on_chains());
    questions.extend(on_graphs());
    questions.extend(on_amounts_of_work());
    questions.extend(on_fusion());
    questions.extend(on_overlap());
    questions
}

/// The values at which a built-in probe is timed for its parameter number `index`, counting from 0,
/// such as the lengths of a chain of kernels. They give the names of its benchmarks.
fn sweep_points(probe: &str, index: usize) -> &'static [i64] {
    let Some(probe) = probes::all().find(|known| known.name == probe) else {
        return &[];
    };
    let (_name, points) = probe.axes[index];
    points
}

/// A point of a curve on logarithmic scales.
#[derive(Clone, Copy)]
struct LogPoint {
    position: f64,
    ratio: f64,
}

/// The place among a probe's parameter values at which `ratio_at` first falls to 1, which answers
/// questions such as from how much work the GPU beats the CPU. It is interpolated between the
/// points on either side, on logarithmic scales.
///
/// It is minus infinity if the ratio is already that low at the first point, and infinity if it
/// never is. It is `None` if the ratio at any point is missing.
fn crossing(points: &[i64], ratio_at: impl Fn(i64) -> Option<f64>) -> Option<f64> {
    /// This stands in for a ratio of zero or less, which has no logarithm.
    const LEAST_RATIO: f64 = 1e-9;

    let mut curve = Vec::new();
    for &point in points.iter().filter(|point| **point > 0) {
        let ratio = ratio_at(point)?.max(LEAST_RATIO);
        curve.push(LogPoint {
            position: (point as f64).ln(),
            ratio: ratio.ln(),
        });
    }
    match curve.iter().position(|point| point.ratio <= 0.0) {
        None => Some(f64::INFINITY),
        Some(0) => Some(f64::NEG_INFINITY),
        Some(index) => {
            let above = curve[index - 1];
            let below = curve[index];
            let width = below.position - above.position;
            Some((above.position + width * above.ratio / (above.ratio - below.ratio)).exp())
        }
    }
}

/// The questions on what an empty launch costs, and how much of that is the runtime's.
fn on_launches() -> Vec<Question> {
    vec![
        Question::of_time(&LAUNCH, "enqueue", probes::EMPTY_LAUNCH, Enqueue),
        Question::of_time(&LAUNCH, "device", probes::EMPTY_LAUNCH, Device),
        Question::of_time(&LAUNCH, "in a loop of 1000", "launch/loop", RoundTrip),
        Question::of_time(
            &LAUNCH,
            "driver API enqueue",
            probes::DRIVER_LAUNCH,
            Enqueue,
        ),
        Question::new(&LAUNCH, "runtime's share", "fraction", |times| {
            let through_driver = times(probes::DRIVER_LAUNCH, Enqueue)?;
            let through_runtime = times(probes::EMPTY_LAUNCH, Enqueue)?;
            Some(1.0 - through_driver / through_runtime)
        }),
    ]
}

/// The questions on how long the same chain of kernels takes in a stream, as a graph, launched from
/// the device, and fused. The report ranks those ways by their answers.
fn on_chains() -> Vec<Question> {
    let chain = |way, benchmark| Question::of_time(&CHAIN, way, benchmark, RoundTrip);
    vec![
        chain("stream", "graph/stream/kernels=100"),
        chain("graph", "graph/replay/kernels=100"),
        chain("dynamic", "dynamic/chain/kernels=100"),
        chain("fused", "fusion/cooperative/size=1024/fused=100"),
    ]
}

/// The questions on what a graph gains over a stream, for each length of chain and for a fork-join.
fn on_graphs() -> Vec<Question> {
    let mut questions = Vec::new();
    for &kernels in sweep_points("graph/replay", 0) {
        let case = count(kernels as usize, "kernel");
        questions.extend(on_graph(&case, format!("kernels={kernels}")));
    }
    questions.extend(on_graph("fork-join", "fork-join".into()));
    questions
}

/// The two questions that tell a user whether a CUDA graph of this shape is worth making: how much
/// a replay saves, and how many runs repay the set-up. Its benchmarks are named
/// `graph/STAGE/{shape}`.
fn on_graph(case: &str, shape: String) -> [Question; 2] {
    let same_shape = shape.clone();
    [
        Question::new(&GRAPH_SAVING, case, "fraction", move |times| {
            graph_saving(times, &shape)
        }),
        Question::new(&GRAPH_REPAID, case, "count", move |times| {
            runs_to_repay_graph(times, &same_shape)
        }),
    ]
}

fn graph_time(times: Times, stage: &str, shape: &str) -> Option<f64> {
    times(&format!("graph/{stage}/{shape}"), RoundTrip)
}

/// The fraction of a stream's time that is saved by replaying the same work as a graph.
fn graph_saving(times: Times, shape: &str) -> Option<f64> {
    Some(1.0 - graph_time(times, "replay", shape)? / graph_time(times, "stream", shape)?)
}

/// The number of runs at which a graph, with its set-up, has taken as long as a stream would have.
/// It is infinite if replaying the graph is no faster than the stream.
fn runs_to_repay_graph(times: Times, shape: &str) -> Option<f64> {
    let time = |stage| graph_time(times, stage, shape);
    let first_run = time("capture")? + time("instantiate")? + time("first-launch")?;
    let replay = time("replay")?;
    let stream = time("stream")?;
    if replay < stream {
        // This solves first_run + (runs - 1) × replay = runs × stream.
        Some(((first_run - replay) / (stream - replay)).max(1.0))
    } else {
        Some(f64::INFINITY)
    }
}

/// The questions on how much work it takes to make good use of the GPU.
fn on_amounts_of_work() -> Vec<Question> {
    vec![
        Question::new(&LAUNCH_SHARE, "waited for", "ns", |times| {
            length_that_hides_launch(times, &[RoundTrip])
        }),
        // Queued launches overlap with execution, so the slower of the two sides sets the pace.
        Question::new(&LAUNCH_SHARE, "queued", "ns", |times| {
            length_that_hides_launch(times, &[Enqueue, Device])
        }),
        Question::new(&GPU_OVERTAKES, "parallel items", "count", |times| {
            work_where_gpu_overtakes(times, "parallel", "items")
        }),
        Question::new(&GPU_OVERTAKES, "serial steps", "count", |times| {
            work_where_gpu_overtakes(times, "serial", "steps")
        }),
        Question::new(&BLOCKS_TO_FILL, "blocks", "count", blocks_to_fill_gpu),
    ]
}

/// The length of kernel, in nanoseconds, from which launching it is under a tenth of its total
/// time. That total is the longest of the times that `metrics` give.
fn length_that_hides_launch(times: Times, metrics: &[Metric]) -> Option<f64> {
    let microseconds = crossing(sweep_points("work/length", 0), |microseconds| {
        let benchmark = format!("work/length/us={microseconds}");
        let mut total_ns: f64 = 0.0;
        for metric in metrics {
            total_ns = total_ns.max(times(&benchmark, metric.clone())?);
        }
        let kernel_ns = NANOSECONDS_PER_MICROSECOND * microseconds as f64;
        // A tenth of the total is a ninth of the kernel's length.
        Some(9.0 * (total_ns / kernel_ns - 1.0))
    })?;
    Some(NANOSECONDS_PER_MICROSECOND * microseconds)
}

/// The amount of one kind of work from which the GPU is faster than one CPU core. The benchmarks
/// are named `work/{kind}/PROCESSOR/{parameter}=AMOUNT`.
fn work_where_gpu_overtakes(times: Times, kind: &str, parameter: &str) -> Option<f64> {
    let amounts = sweep_points(&format!("work/{kind}/cpu"), 0);
    crossing(amounts, |amount| {
        let on_gpu = times(&format!("work/{kind}/gpu/{parameter}={amount}"), RoundTrip)?;
        let on_cpu = times(&format!("work/{kind}/cpu/{parameter}={amount}"), RoundTrip)?;
        Some(on_gpu / on_cpu)
    })
}

/// The number of blocks over which a fixed amount of work must be split, in order to come within
/// 10% of the best time that any split has.
fn blocks_to_fill_gpu(times: Times) -> Option<f64> {
    let block_counts = sweep_points("grid/split", 0);
    let time = |blocks: i64| times(&format!("grid/split/blocks={blocks}"), Device);
    let best = block_counts
        .iter()
        .copied()
        .filter_map(time)
        .fold(f64::INFINITY, f64::min);
    crossing(block_counts, |blocks| Some(time(blocks)? / (1.1 * best)))
}

/// The questions that tell a user when to fuse a chain of kernels: for each size of their work, how
/// many to fuse and what that saves, and then the size from which it no longer pays.
fn on_fusion() -> Vec<Question> {
    let sizes = sweep_points("fusion/separate", 0);
    let mut questions = Vec::new();
    for &size in sizes {
        questions.push(Question::new(&BEST_FUSED, size, "count", move |times| {
            let best = best_fusion(times, size)?;
            // If no fusion is faster than separate kernels, the best number to fuse is one.
            Some(if best.time_ratio < 1.0 {
                best.kernels as f64
            } else {
                1.0
            })
        }));
        questions.push(Question::new(
            &FUSION_SAVING,
            size,
            "fraction",
            move |times| Some(1.0 - best_fusion(times, size)?.time_ratio),
        ));
    }
    questions.push(Question::new(
        &FUSION_ENDS,
        "items",
        "count",
        size_where_fusion_ends,
    ));
    questions
}

/// The size of work from which even the best fusion takes over 95% of the time of separate kernels.
fn size_where_fusion_ends(times: Times) -> Option<f64> {
    let sizes = sweep_points("fusion/separate", 0);
    crossing(sizes, |size| {
        Some(0.95 / best_fusion(times, size)?.time_ratio)
    })
}

/// One way to fuse a chain of kernels.
struct Fusion {
    /// How many kernels are fused into one.
    kernels: i64,
    /// Its time as a share of the time of the separate kernels.
    time_ratio: f64,
}

/// The fastest way to fuse a chain of kernels of this size, with either kind of grid-wide barrier.
/// The report's answers on how many kernels to fuse, and on what that saves, come from it.
fn best_fusion(times: Times, size: i64) -> Option<Fusion> {
    let separate = times(&format!("fusion/separate/size={size}"), RoundTrip)?;
    let mut fusions = Vec::new();
    for &kernels in sweep_points("fusion/atomic", 1) {
        let time_with = |barrier| {
            times(
                &format!("fusion/{barrier}/size={size}/fused={kernels}"),
                RoundTrip,
            )
        };
        let barriers = ["cooperative", "atomic"];
        let fastest = barriers
            .into_iter()
            .filter_map(time_with)
            .reduce(f64::min)?;
        fusions.push(Fusion {
            kernels,
            time_ratio: fastest / separate,
        });
    }
    fusions
        .into_iter()
        .min_by(|one, other| one.time_ratio.total_cmp(&other.time_ratio))
}

/// The questions on how much faster independent tasks are with a stream each than in one stream.
fn on_overlap() -> Vec<Question> {
    let mut questions = Vec::new();
    for (case, probe, tasks) in [
        ("4 small kernels", "small", 4),
        ("4 full kernels", "full", 4),
        ("copy and kernel", "copy", 2),
    ] {
        questions.push(Question::new(&OVERLAP, case, "factor", move |times| {
            let in_one_stream = times(&format!("stream/{probe}/streams=1"), Device)?;
            let in_own_streams = times(&format!("stream/{probe}/streams={tasks}"), Device)?;
            Some(in_one_stream / in_own_streams)
        }));
    }
    questions
}
