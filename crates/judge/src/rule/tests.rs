//! Tests the verdicts on rounds whose log ratios are stated outright.

use proptest::prelude::*;

use super::*;

fn paired(log_ratios: &[f64]) -> Evidence {
    Evidence::without_stalls(Rounds::Paired(log_ratios.to_vec()))
}

/// The verdict on made-up rounds at a threshold of 3%, where the baseline timed against itself has
/// this standard deviation between rounds.
fn verdict(evidence: &Evidence, control_deviation: f64) -> Verdict {
    let noise = Noise {
        typical_control_deviation: control_deviation,
        plain_control_deviation: control_deviation,
        ..Noise::default()
    };
    Rule::new(5, 0.1).decide(evidence, &noise, 0.03).verdict
}

/// Six quiet rounds whose mean log ratio is `centre`.
fn around(centre: f64) -> Evidence {
    paired(&[-0.002, 0.001, 0.0, 0.002, -0.001, 0.0].map(|noise| centre + noise))
}

#[test]
fn a_change_must_be_both_large_and_certain() {
    // `around` gives six quiet rounds with this log ratio, and the threshold is 3%.
    assert_eq!(verdict(&around(0.05), 0.0), Verdict::Slower);
    assert_eq!(verdict(&around(-0.05), 0.0), Verdict::Faster);
    assert_eq!(verdict(&around(0.02), 0.0), Verdict::Same);
    assert_eq!(verdict(&around(0.029), 0.0), Verdict::Undecided);

    let large_but_noisy = paired(&[0.2, -0.1, 0.15, 0.0, 0.1, -0.05]);
    assert_eq!(verdict(&large_but_noisy, 0.0), Verdict::Undecided);
}

/// `calibrate` tells the user the smallest change that a run could find. The real test must find
/// one a little larger, and not one a little smaller.
#[test]
fn the_smallest_change_is_where_a_full_run_starts_to_decide() {
    let noise = [0.01, -0.01].repeat(15);
    let smallest = smallest_change(&noise, 1);
    for (share, expected) in [(1.05, Verdict::Slower), (0.95, Verdict::Undecided)] {
        let change = (share * smallest).ln_1p();
        let rounds: Vec<f64> = noise.iter().map(|noise| noise + change).collect();
        // The threshold lies just below the change, so that only the noise can hold the verdict
        // back.
        let threshold = 0.999 * share * smallest;
        let rule = Rule::new(LOOKS.len(), 0.1);
        let decision = rule.decide(&paired(&rounds), &Noise::default(), threshold);
        assert_eq!(decision.verdict, expected);
    }
}

#[test]
fn a_noisy_control_holds_an_alarm_back() {
    assert_eq!(verdict(&around(0.05), 0.03), Verdict::Undecided);
}

/// A stall is a rare, very slow batch, which a round's trimmed mean hides and its plain mean shows.
/// Here the trimmed means agree, and only the plain ones differ.
#[test]
fn stalls_are_a_slowdown_if_they_recur_and_never_the_same_if_they_do_not() {
    let decide = |plain: &[f64]| {
        let evidence = Evidence {
            plain: Rounds::Paired(plain.to_vec()),
            ..around(0.0)
        };
        Rule::new(5, 0.1).decide(&evidence, &Noise::default(), 0.03)
    };
    let once = decide(&[0.0, 0.0, 1.5, 0.0, 0.0, 0.0]);
    assert_eq!(once.verdict, Verdict::Undecided);
    assert_eq!(once.doubt, Some(Doubt::Stalls(0.25f64.exp())));

    let always = decide(&[0.5, 0.6, 0.4, 0.5, 0.6, 0.4]);
    assert_eq!(always.verdict, Verdict::Slower);
    assert_eq!(always.basis, Basis::Stalls);

    let erratic = decide(&[0.1, 2.0, 0.1, 0.1, 0.2, 0.1]);
    assert_eq!(erratic.verdict, Verdict::Undecided);
    assert!(erratic.ratio > 1.5);
}

/// Two rounds cannot tell their own noise, so they borrow that of the control, which is the
/// baseline timed against itself. A slowdown of 10% is believed only if that is low.
#[test]
fn a_quiet_control_decides_a_tenth_after_two_rounds() {
    let verdict_with_control = |control: &[f64]| {
        let noise = Noise::of_control(&paired(control));
        Rule::new(300, 0.1)
            .decide(&paired(&[0.0953, 0.0951]), &noise, 0.02)
            .verdict
    };
    assert_eq!(verdict_with_control(&[0.0002, -0.0001]), Verdict::Slower);
    assert_eq!(verdict_with_control(&[0.05, -0.03]), Verdict::Undecided);
}

#[test]
fn from_one_run_only_a_large_change_is_believed() {
    // One run cannot show its noise, so this rule for 300 tests assumes 10%.
    let rule = Rule::new(300, 0.1);
    let decide = |change: f64| rule.decide(&paired(&[change]), &Noise::default(), 0.03);
    let doubled = decide(2f64.ln());
    assert_eq!(doubled.basis, Basis::AssumedNoise);
    assert_eq!(doubled.verdict, Verdict::Slower);
    assert_eq!(decide(0.1).verdict, Verdict::Undecided);
    assert_eq!(decide(0.0).verdict, Verdict::Undecided);
}

/// The control is the baseline timed against itself. In a single round it can agree by chance,
/// which must not pass for low noise.
#[test]
fn one_round_is_never_the_same_however_well_its_control_happens_to_agree() {
    for step in 1..100 {
        let control = f64::from(step) * 1e-4;
        let mut noise = Noise::of_control(&paired(&[control]));
        // The run's other benchmarks look just as quiet.
        noise.peers = noise.control_spread;
        let decision = Rule::new(10, 0.1).decide(&paired(&[0.0]), &noise, 0.03);
        assert_eq!(decision.verdict, Verdict::Undecided, "{control}");
    }
}

proptest! {
    #![proptest_config(model::testing::seeded())]

    #[test]
    fn swapping_the_cells_mirrors_the_verdict(
        centre in -0.1..0.1f64,
        noise in prop::collection::vec(-0.02..0.02f64, 1..30),
    ) {
        let rounds: Vec<f64> = noise.iter().map(|noise| centre + noise).collect();
        let swapped: Vec<f64> = rounds.iter().map(|log| -log).collect();
        let mirrored = match verdict(&paired(&rounds), 0.0) {
            Verdict::Slower => Verdict::Faster,
            Verdict::Faster => Verdict::Slower,
            other => other,
        };
        prop_assert_eq!(verdict(&paired(&swapped), 0.0), mirrored);
    }

    #[test]
    fn the_interval_holds_the_ratio_and_widens_with_more_tests(
        cell in prop::collection::vec(1.0..1.5f64, 1..8),
        baseline in prop::collection::vec(1.0..1.5f64, 1..8),
    ) {
        let evidence = Evidence::without_stalls(Rounds::Unpaired { cell, baseline });
        // A rule splits the chance of a false alarm over all the tests of a run, here 1 or 100.
        let few = Rule::new(1, 0.1).decide(&evidence, &Noise::default(), 0.03);
        let many = Rule::new(100, 0.1).decide(&evidence, &Noise::default(), 0.03);
        prop_assert!(few.low < few.ratio && few.ratio < few.high);
        prop_assert!(many.low <= few.low && few.high <= many.high);
    }
}
