//! What a CSV of samples may look like, and what is refused.

use itertools::Itertools;
use model::cell::CellId;
use model::metric::Metric;
use model::result::Record;
use proptest::prelude::*;

use super::read;

/// A well-formed file, in which cell `new` has its turns out of order.
const CLEAN: &str = "round,cell,turn,enqueue_us\n1,old,1,1.5\n1,old,2,2.5\n1,new,2,4\n1,new,1,3\n";

/// Reads a file, and returns the nanoseconds of cell `old` in its first block.
fn old_times(text: &str) -> Vec<f32> {
    let record = read(text).unwrap();
    let block = &record.runs[0].benchmarks[0].metrics[0].blocks[0];
    let turns = &block.turns[&CellId::from("old").itself()];
    turns.iter().flatten().copied().collect()
}

/// Every sample in a result, in nanoseconds, for checking that an import lost none and let no bad
/// one in.
fn all_times(record: &Record) -> Vec<f32> {
    record
        .runs
        .iter()
        .flat_map(|run| run.benchmarks.values())
        .flat_map(|benchmark| benchmark.metrics.values())
        .flat_map(|series| &series.blocks)
        .flat_map(|block| block.turns.values())
        .flatten()
        .flatten()
        .copied()
        .collect()
}

/// Asserts that a file is refused, with a message that contains `expected`.
#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let message = read(text).unwrap_err();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn a_name_may_look_like_a_comment() {
    let record = read("benchmark,round,cell,a_ns\n-,-,-,-\n# note,,,\n#1,1,old,5\n").unwrap();
    let metrics = record.runs[0].benchmarks["#1"].metrics.keys();
    assert_eq!(metrics.map(Metric::name).collect_vec(), ["a"]);
    assert_eq!(record.design.cells.len(), 1);
}

#[test]
fn a_rate_is_never_read_as_a_time() {
    for name in [
        "bandwidth_GB_s",
        "items_per_s",
        "items_s",
        "flops_s",
        "img_s",
        "device_GiB_s",
        "ops_ms",
        "bytes_per_ns",
        "calls / us",
    ] {
        assert_refused(
            &format!("round,cell,{name}\n1,old,9\n"),
            &format!("`{name}` could be a rate"),
        );
    }
    assert_refused("round,cell,GB/s\n1,old,9\n", "rates are not judged");
    for (name, ns) in [
        ("wall_s", 2e9),
        ("copy_GB_time_s", 2e9),
        ("Elapsed (s)", 2e9),
        ("time_per_item_ns", 2.0),
        ("kernel_b_ms", 2e6),
        ("device_\u{b5}s", 2e3),
        ("device_\u{3bc}s", 2e3),
        ("device\u{a0}[us]", 2e3),
    ] {
        assert_eq!(
            old_times(&format!("round,cell,{name}\n1,old,2\n")),
            [ns],
            "{name}"
        );
    }
}

/// A column of numbers that is not named as a time is refused, since the user probably expects it
/// to be judged. Putting `#` before its name leaves it out.
#[test]
fn numbers_are_left_out_only_on_request() {
    let with_column =
        |name: &str, value: &str| format!("round;cell;a_ns;{name}\n1;old;5;\n1;old;6;{value}\n");
    for (name, value) in [
        ("GB/s", "9"),
        ("b_usec", "1,5"),
        ("device", "5 ms"),
        ("size", "1e6"),
        ("", "5"),
    ] {
        assert_refused(
            &with_column(name, value),
            &format!("line 3: column 4 (`{name}`) holds the number `{value}`"),
        );
    }
    for name in ["#size", "# items_s", "#b_ns"] {
        assert_eq!(read(&with_column(name, "9")), read(&with_column("", "")));
    }
    // A first column with no name only numbers the rows, and needs no `#`.
    assert_eq!(old_times(",round,cell,a_ns\n0,1,old,5\n"), [5.0]);
    for words in ["2026-01-01", "H200", "NaN"] {
        let record = read(&with_column("Remark", words)).unwrap();
        assert!(record.design.notes[0].contains("`Remark` holds no numbers"));
    }
}

/// Lost samples may be the slow ones, so a cell is refused if over a fifth of its times are
/// missing, or if it has under half the rows of a cell in the same rounds. A cell with no times at
/// all is let through, to be reported as unmeasured.
#[test]
fn a_cell_may_lose_few_of_its_samples() {
    // Each cell has ten rows, but `lost` of those of `new` are replaced.
    let losing = |lost: usize, replacement: &str| {
        let old = "1,old,5\n".repeat(10);
        let new = "1,new,5\n".repeat(10 - lost) + &replacement.repeat(lost);
        format!("round,cell,a_ns\n{old}{new}")
    };
    assert_refused(
        &losing(9, "1,new,NaN\n"),
        "cell new of `samples` has no `a_ns` in 9 of its 10 rows",
    );
    assert_refused(&losing(3, "2,new,\n"), "in 3 of its 10 rows");
    assert_refused(
        &losing(6, ""),
        "cell new of `samples` has 4 rows where another has 10",
    );
    let unpaired = losing(9, "").replace("1,new", "2,new");
    for kept in [
        losing(2, "1,new,NaN\n"),
        losing(10, "1,new,NaN\n"),
        losing(5, ""),
        unpaired,
    ] {
        assert_eq!(old_times(&kept), [5.0; 10]);
    }
}

/// The file `CLEAN` is in microseconds, and lists the second turn of `new` before its first. Its
/// samples must still line up with those of `old`.
#[test]
fn turns_are_paired_by_their_label_in_nanoseconds() {
    let record = read(CLEAN).unwrap();
    let block = &record.runs[0].benchmarks["samples"].metrics[&Metric::Enqueue].blocks[0];
    assert_eq!(
        block.turns[&CellId::from("old").itself()],
        [Some(1500.0), Some(2500.0)]
    );
    assert_eq!(
        block.turns[&CellId::from("new").itself()],
        [Some(3000.0), Some(4000.0)]
    );
    assert_eq!(&*record.design.baseline, "old");
}

#[test]
fn a_file_as_spreadsheets_save_it_reads_the_same() {
    for variant in [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', " , ").replace('\n', "\n,,,\n\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace("1,new,", "01,new,0"),
        CLEAN.replace("\n1,", "\nmonday,"),
        format!(
            "Launch times, \"May\"\n\n{}",
            CLEAN.replace("round,cell,turn,enqueue_us", "Round,CELL,Turn,Enqueue (us)")
        ),
    ] {
        assert_eq!(read(&variant), read(CLEAN), "{variant:?}");
    }
}

#[test]
fn what_cannot_be_read_is_named_with_its_line() {
    for (row, expected) in [
        (
            "2,old,1,\"1,234\"",
            "line 7: `1,234` in `enqueue_us` could have a decimal comma",
        ),
        (
            "2,old,1,0",
            "line 7: `0` in `enqueue_us` is not a time above zero",
        ),
        (
            "2,old,1,fast",
            "line 7: `fast` in `enqueue_us` is not a plain number",
        ),
        ("2,old,1,1,5", "line 7: it has 5 fields"),
        ("2,old", "line 7: it has 2 fields"),
        ("2,,1,1", "line 7: `cell` is empty"),
        ("n/a,old,1,1", "line 7: `round` holds both `1` and `n/a`"),
        ("１,old,3,1", "line 7: `round` holds both `1` and `１`"),
        ("1,old,3rd,1", "line 7: `turn` holds both `1` and `3rd`"),
        ("1,old,1,1", "cell old in round 1 has turn 1 twice"),
    ] {
        let message = read(&format!("{CLEAN}\n{row}\n")).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

/// `1.900` could be 1.9 or 1900. It is read as 1.9 only where the column's other times, or the
/// file's separator and unit, make that the likely meaning.
#[test]
fn a_point_that_could_group_thousands_is_refused() {
    let file = |separator, unit, old, new| {
        format!("round,cell,t_{unit}\n1,old,{old}\n1,new,{new}\n").replace(',', separator)
    };
    let doubt = "` could have a decimal point or a thousands separator";
    for separator in [",", "\t", ";", "|"] {
        assert_refused(
            &file(separator, "us", "950", "1.900"),
            &format!("`1.900` in `t_us{doubt}"),
        );
        for decimal in ["0.950", "9.5", "1000.000", "9.5e2"] {
            assert_eq!(
                old_times(&file(separator, "us", "1.900", decimal)),
                [1900.0]
            );
        }
    }
    for (separator, unit, ns) in [(",", "ns", 1.25), (",", "us", 1250.0), ("\t", "us", 1250.0)] {
        assert_eq!(old_times(&file(separator, unit, "1.250", "12.500")), [ns]);
    }
    assert_refused(&file(";", "us", "1.250", "12.500"), doubt);
    assert_refused(&file("\t", "ns", "1.250", "12.500"), doubt);
    assert_refused(
        "round\tcell\ta_us\tb_us\n1\told\t0.5\t950,5\n1\tnew\t0.5\t1.900\n",
        doubt,
    );
}

proptest! {
    #![proptest_config(model::testing::seeded())]

    #[test]
    fn every_sample_is_kept(
        samples in prop::collection::vec((0..4u8, 1..1_000_000u32), 1..60),
    ) {
        let mut text = String::from("round,cell,t_ns");
        let mut given = Vec::new();
        for (row, (round, ns)) in samples.into_iter().enumerate() {
            let cell = row % 3;
            text += &format!("\n{round},c{cell},{ns}");
            given.push(ns);
        }
        given.sort_unstable();
        let kept = all_times(&read(&text).unwrap());
        prop_assert_eq!(kept.iter().map(|ns| *ns as u32).sorted().collect_vec(), given);
    }

    #[test]
    fn junk_never_yields_a_sample_that_is_not_a_time(junk in "[0-9a-z,;\"\n\r.é# -]{0,40}") {
        if let Ok(record) = read(&format!("{CLEAN}{junk}")) {
            prop_assert!(all_times(&record).iter().all(|ns| ns.is_finite() && *ns > 0.0));
        }
    }

    #[test]
    fn any_damage_is_refused_or_leaves_only_usable_times(text in model::testing::damaged(CLEAN)) {
        if let Ok(record) = read(&text) {
            prop_assert!(all_times(&record).iter().all(|ns| ns.is_normal() && *ns > 0.0));
        }
    }
}
