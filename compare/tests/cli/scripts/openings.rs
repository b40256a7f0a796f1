//! What a report on a script says first, where several cells or totals have changed.

use super::*;

/// The cell `near` passes, though its total grows more than that of the cell that fails.
#[test]
fn the_opening_gives_the_totals_of_the_cell_that_fails() {
    let lab = script_lab(
        "['big:1:' + os.environ.get('BIG', '10000000'), \
         'small:1:400000' if slow else 'small:1:300000']",
    );
    let with_third_cell = "near = { BIG = '10150000' }\nnew = {";
    lab.replace_in("project/matrix.toml", "new = {", with_third_cell);
    lab.run("run project --offline --gate")
        .exits(1)
        .says("Time train in new/here: unchanged");
}

#[test]
fn the_opening_does_not_give_a_small_loss_alone_beside_a_far_larger_one() {
    let steps = "['at=0'] + 3 * ['k:1:1400000' if slow else 'k:1:1000000'] \
                 + ['at=20000000' if slow else 'at=9000000', 'k:1:1000000']";
    script_lab(steps)
        .run("run project --offline --gate")
        .exits(1)
        .says("slower; GPU time 4.01 ms → 5.21 ms")
        .says("slower; start-to-end GPU time 10.0 ms → 21.0 ms")
        .says("Culprit The GPU is idle 9.80 ms longer");
}

/// The cell `idle` has the largest loss, and the cell `new` a small one in its kernel.
#[test]
fn the_opening_speaks_of_one_cell_and_gives_the_other_its_own_line() {
    let lab = script_lab(
        "['k:1:1100000' if slow else 'k:1:1000000', 'at=' + os.environ.get('AT', '9000000'), 'k:1:1000000']",
    );
    let with_third_cell = "idle = { AT = '14000000' }\nnew = {";
    lab.replace_in("project/matrix.toml", "new = {", with_third_cell);
    lab.run("run project --offline --gate")
        .exits(1)
        .says("Time train in idle/here: slower; start-to-end GPU time")
        .says("Culprit The GPU is idle 5.00 ms longer")
        .says("of `train` in new/here is +5.0%");
}

/// The new cell does nearly all its work on the CPU.
#[test]
fn a_passing_opening_shows_that_work_has_left_the_gpu() {
    let lab = script_lab("['k:1:100000' if slow else 'k:200:100000']");
    lab.replace_in("project/matrix.toml", "new = {", "copy = {}\nnew = {");
    lab.run("run project --offline --gate")
        .exits(0)
        .says("train in new/here: faster;");
}
