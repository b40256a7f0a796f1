//! What is asked of the probes' timings, and how each answer follows from them.

use itertools::Itertools;
use model::metric::Metric::{self, Device, Enqueue, RoundTrip};
use model::probes;

pub struct Topic {
    pub key: &'static str,
    pub title: &'static str,
}

/// A cell's timings, by benchmark and metric.
type Times<'a> = &'a dyn Fn(&str, Metric) -> Option<f64>;
/// Gives `None` where a timing is missing, and an infinity where a sweep has no crossing.
type Derive = Box<dyn Fn(Times) -> Option<f64>>;

pub struct Question {
    pub topic: &'static Topic,
    pub case: String,
    pub unit: &'static str,
    pub derive: Derive,
}

const fn topic(key: &'static str, title: &'static str) -> Topic {
    Topic { key, title }
}

const LAUNCH: Topic = topic("launch", "An empty launch");
pub const CHAIN: Topic = topic("chain", "A chain of 100 small kernels, issued and waited for");
const GRAPH_SAVING: Topic = topic("graph_saving", "Time that replaying a graph saves over a stream");
const GRAPH_REPAID: Topic = topic("graph_repaid", "Runs after which a graph has repaid its set-up");
const LAUNCH_SHARE: Topic =
    topic("launch_share", "Kernel length from which launching is under 10% of the time");
const GPU_OVERTAKES: Topic = topic("gpu_overtakes", "Work from which the GPU beats one CPU core");
const BLOCKS_TO_FILL: Topic =
    topic("blocks_to_fill", "Blocks of 256 threads that come within 10% of the best time");
const BEST_FUSED: Topic = topic("best_fused", "Best number of kernels to fuse, by items");
const FUSION_SAVING: Topic = topic("fusion_saving", "Time that the best fusion saves, by items");
const FUSION_ENDS: Topic = topic("fusion_ends", "Size from which fusing saves under 5%");
const OVERLAP: Topic = topic("overlap", "Speed-up from a stream for each task");

#[derive(Default)]
struct Questions(Vec<Question>);

impl Questions {
    fn ask(
        &mut self,
        topic: &'static Topic,
        case: impl ToString,
        unit: &'static str,
        derive: impl Fn(Times) -> Option<f64> + 'static,
    ) {
        self.0.push(Question { topic, case: case.to_string(), unit, derive: Box::new(derive) });
    }
}

pub fn all() -> Vec<Question> {
    let mut questions = Questions::default();
    for add in [launches, chains, graphs, work, fusion, overlap] {
        add(&mut questions);
    }
    questions.0
}

/// The values of one axis of a probe.
fn axis(probe: &str, index: usize) -> &'static [i64] {
    probes::all().find(|found| found.name == probe).map_or(&[], |found| found.axes[index].1)
}

/// Where `excess` first falls to 1, between the points on either side, on logarithmic scales.
fn crossing(points: &[i64], excess: impl Fn(i64) -> Option<f64>) -> Option<f64> {
    let point = |x: &i64| Some(((*x as f64).ln(), excess(*x)?.max(1e-9).ln()));
    let curve: Vec<(f64, f64)> = points.iter().filter(|x| **x > 0).map(point).collect::<Option<_>>()?;
    Some(match curve.iter().position(|(_, y)| *y <= 0.0) {
        None => f64::INFINITY,
        Some(0) => f64::NEG_INFINITY,
        Some(index) => {
            let ((x0, y0), (x1, y1)) = (curve[index - 1], curve[index]);
            (x0 + (x1 - x0) * y0 / (y0 - y1)).exp()
        }
    })
}

fn launches(questions: &mut Questions) {
    let enqueue = |times: Times| times(probes::EMPTY_LAUNCH, Enqueue);
    questions.ask(&LAUNCH, "enqueue", "ns", enqueue);
    questions.ask(&LAUNCH, "device", "ns", |times| times(probes::EMPTY_LAUNCH, Device));
    questions.ask(&LAUNCH, "in a loop of 1000", "ns", |times| times("launch/loop", RoundTrip));
    questions.ask(&LAUNCH, "driver API enqueue", "ns", |times| times(probes::DRIVER_LAUNCH, Enqueue));
    questions.ask(&LAUNCH, "runtime's share", "fraction", move |times| {
        Some(1.0 - times(probes::DRIVER_LAUNCH, Enqueue)? / enqueue(times)?)
    });
}

fn chains(questions: &mut Questions) {
    for (way, benchmark) in [
        ("stream", "graph/stream/kernels=100"),
        ("graph", "graph/replay/kernels=100"),
        ("dynamic", "dynamic/chain/kernels=100"),
        ("fused", "fusion/cooperative/size=1024/fused=100"),
    ] {
        questions.ask(&CHAIN, way, "ns", move |times| times(benchmark, RoundTrip));
    }
}

fn graphs(questions: &mut Questions) {
    let chain = |n: &i64| (model::quantity::count(*n as usize, "kernel"), format!("kernels={n}"));
    for (case, shape) in
        axis("graph/replay", 0).iter().map(chain).chain([("fork-join".into(), "fork-join".into())])
    {
        let time = move |times: Times, stage: &str| times(&format!("graph/{stage}/{shape}"), RoundTrip);
        let saving = time.clone();
        questions.ask(&GRAPH_SAVING, &case, "fraction", move |times| {
            Some(1.0 - saving(times, "replay")? / saving(times, "stream")?)
        });
        questions.ask(&GRAPH_REPAID, case, "count", move |times| {
            let first_run =
                time(times, "capture")? + time(times, "instantiate")? + time(times, "first-launch")?;
            let (replay, stream) = (time(times, "replay")?, time(times, "stream")?);
            Some(if replay < stream {
                ((first_run - replay) / (stream - replay)).max(1.0)
            } else {
                f64::INFINITY
            })
        });
    }
}

fn work(questions: &mut Questions) {
    // Queued launches overlap with execution, so the slower of the two sides sets the pace.
    for (case, metrics) in [("waited for", &[RoundTrip][..]), ("queued", &[Enqueue, Device])] {
        questions.ask(&LAUNCH_SHARE, case, "ns", move |times| {
            let overhead = |us: i64| {
                let each =
                    metrics.iter().map(|metric| times(&format!("work/length/us={us}"), metric.clone()));
                let total = each.collect::<Option<Vec<f64>>>()?.into_iter().fold(0.0, f64::max);
                // A tenth of the total is a ninth of the kernel's length.
                Some(9.0 * (total / (1000.0 * us as f64) - 1.0))
            };
            Some(1000.0 * crossing(axis("work/length", 0), overhead)?)
        });
    }
    for (kind, amount) in [("parallel", "items"), ("serial", "steps")] {
        questions.ask(&GPU_OVERTAKES, format!("{kind} {amount}"), "count", move |times| {
            let time = |processor, n| times(&format!("work/{kind}/{processor}/{amount}={n}"), RoundTrip);
            crossing(axis(&format!("work/{kind}/cpu"), 0), |n| Some(time("gpu", n)? / time("cpu", n)?))
        });
    }
    questions.ask(&BLOCKS_TO_FILL, "blocks", "count", |times| {
        let (counts, time) =
            (axis("grid/split", 0), |blocks| times(&format!("grid/split/blocks={blocks}"), Device));
        let best = counts.iter().filter_map(|blocks| time(*blocks)).fold(f64::INFINITY, f64::min);
        crossing(counts, |blocks| Some(time(blocks)? / (1.1 * best)))
    });
}

/// Over both barriers: the best number to fuse, and its time as a share of the unfused time.
fn best_fusion(times: Times, size: i64) -> Option<(i64, f64)> {
    let separate = times(&format!("fusion/separate/size={size}"), RoundTrip)?;
    let mut ways = Vec::new();
    for fused in axis("fusion/atomic", 1) {
        let time = |barrier| times(&format!("fusion/{barrier}/size={size}/fused={fused}"), RoundTrip);
        ways.push((
            *fused,
            ["cooperative", "atomic"].into_iter().filter_map(time).reduce(f64::min)? / separate,
        ));
    }
    ways.into_iter().sorted_by(|a, b| a.1.total_cmp(&b.1)).next()
}

fn fusion(questions: &mut Questions) {
    let sizes = axis("fusion/separate", 0);
    for &size in sizes {
        questions.ask(&BEST_FUSED, size, "count", move |times| {
            best_fusion(times, size).map(|(fused, share)| if share < 1.0 { fused as f64 } else { 1.0 })
        });
        questions.ask(&FUSION_SAVING, size, "fraction", move |times| Some(1.0 - best_fusion(times, size)?.1));
    }
    questions.ask(&FUSION_ENDS, "items", "count", move |times| {
        crossing(sizes, |size| Some(0.95 / best_fusion(times, size)?.1))
    });
}

fn overlap(questions: &mut Questions) {
    for (case, probe, tasks) in
        [("4 small kernels", "small", 4), ("4 full kernels", "full", 4), ("copy and kernel", "copy", 2)]
    {
        questions.ask(&OVERLAP, case, "factor", move |times| {
            let time = |streams| times(&format!("stream/{probe}/streams={streams}"), Device);
            Some(time(1)? / time(tasks)?)
        });
    }
}
