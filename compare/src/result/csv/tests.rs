use proptest::prelude::*;

use super::*;

const CLEAN: &str = "round,cell,turn,enqueue_us\n1,old,1,1.5\n1,old,2,2.5\n1,new,2,4\n1,new,1,3\n";

#[test]
fn a_rate_is_no_time_and_a_name_may_look_like_a_comment() {
    let record =
        read("benchmark,round,cell,a_ns,items_per_s\n-,-,-,-,-\n# note,,,,\n#1,1,old,5,9\n").unwrap();
    assert_eq!(record.runs[0].benchmarks["#1"].metrics.keys().collect_vec(), ["a"]);
    assert_eq!(record.design.cells.len(), 1);
    assert!(record.design.notes[0].contains("`items_per_s` was not read"));
}

#[test]
fn turns_are_paired_by_their_label_in_nanoseconds() {
    let record = read(CLEAN).unwrap();
    let block = &record.runs[0].benchmarks["samples"].metrics["enqueue"].blocks[0];
    assert_eq!(block.turns["old"], [Some(1500.0), Some(2500.0)]);
    assert_eq!(block.turns["new"], [Some(3000.0), Some(4000.0)]);
    assert_eq!(record.design.baseline, "old");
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
        ("2,old,1,\"1,234\"", "line 7: `1,234` in `enqueue_us` could have a decimal comma"),
        ("2,old,1,0", "line 7: `0` in `enqueue_us` is not a time above zero"),
        ("2,old,1,fast", "line 7: `fast` in `enqueue_us` is not a plain number"),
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

#[test]
fn beside_semicolons_a_point_must_prove_to_be_decimal() {
    let grouped = "round;cell;t_ns\n1;old;6.963\n1;new;980\n";
    assert!(read(grouped).unwrap_err().starts_with("`6.963` could have a decimal point or a thousands"));
    for decimal in [grouped.replace(';', ","), grouped.replace("980", "9.8")] {
        let record = read(&decimal).unwrap();
        assert_eq!(record.runs[0].benchmarks[0].metrics[0].blocks[0].turns["old"], [Some(6.963)]);
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn every_sample_is_kept(times in prop::collection::vec((0..4u8, 0..3u8, 1..1_000_000u32), 1..60)) {
        let rows = times.iter().map(|(round, cell, ns)| format!("{round},c{cell},{ns}")).join("\n");
        let record = read(&format!("round,cell,t_ns\n{rows}")).unwrap();
        let blocks = &record.runs[0].benchmarks[0].metrics[0].blocks;
        let kept = blocks.iter().flat_map(|block| block.turns.values().flatten().flatten());
        prop_assert_eq!(
            kept.map(|ns| *ns as u32).sorted().collect_vec(),
            times.iter().map(|row| row.2).sorted().collect_vec()
        );
    }

    #[test]
    fn junk_never_yields_a_sample_that_is_not_a_time(junk in "[0-9a-z,;\"\n\r.é# -]{0,40}") {
        let record = read(&format!("{CLEAN}{junk}")).unwrap_or_default();
        for block in record.runs.iter().flat_map(|run| &run.benchmarks[0].metrics[0].blocks) {
            prop_assert!(block.turns.values().flatten().flatten().all(|ns| ns.is_finite() && *ns > 0.0));
        }
    }

    #[test]
    fn any_damage_is_refused_or_leaves_only_usable_times(text in crate::testing::damaged(CLEAN)) {
        let benchmarks = read(&text).into_iter().flat_map(|record| record.runs).flat_map(|run| run.benchmarks);
        let blocks = benchmarks.flat_map(|it| it.1.metrics).flat_map(|it| it.1.blocks);
        assert!(blocks.flat_map(|block| block.turns).flat_map(|it| it.1).flatten().all(|ns| ns.is_normal() && ns > 0.0));
    }
}
