//! Compares made-up results, with a script in place of a GPU.

use machine_code::Behaviour;
use model::program::Check;
use proptest::prelude::*;

use super::*;

/// Gives fixed results for further runs. Without one, a side repeats itself.
#[derive(Default)]
struct Script {
    second_run_of_baseline: Option<Vec<u8>>,
    rounded: Option<Vec<u8>>,
}

impl Trials for Script {
    fn run(&mut self, side: Side, rounding: Option<Rounding>) -> Result<Option<Vec<u8>>> {
        Ok(match (side, rounding) {
            (Side::Baseline, None) => self.second_run_of_baseline.clone(),
            (Side::Baseline, Some(_)) => self.rounded.clone(),
            (Side::Cell, _) => None,
        })
    }
}

fn rules(declared: Option<ElementType>) -> Rules {
    Rules {
        declared,
        behaviour: Behaviour {
            computes_floats: true,
            computes_doubles: true,
            ..Behaviour::default()
        },
        check: None,
    }
}

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|own| own.to_le_bytes()).collect()
}

fn integers(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|own| own.to_le_bytes()).collect()
}

fn outcome(baseline: &[u8], cell: &[u8], rules: &Rules, mut script: Script) -> Outcome {
    let results = Results {
        input: None,
        baseline,
        cell,
    };
    compare(results, rules, &mut script).unwrap()
}

/// The index and both values of the element that is named, if the outcome is material.
fn named(outcome: &Outcome) -> Option<(usize, &str, &str)> {
    let Outcome::Material(mismatch) = outcome else {
        return None;
    };
    let index = mismatch.offset / mismatch.element_type.bytes;
    Some((index, &mismatch.expected, &mismatch.actual))
}

#[test]
fn a_parameter_tells_its_type_unless_it_may_be_raw_bytes() {
    assert_eq!(declared_type("float const*"), Some(ElementType::FLOAT));
    assert_eq!(
        declared_type("double2* restrict"),
        Some(ElementType::DOUBLE)
    );
    for unknown in ["void*", "unsigned char*", "float**", "Particle*", "float"] {
        assert_eq!(declared_type(unknown), None, "{unknown}");
    }
}

#[test]
fn a_residual_that_other_rounding_moves_as_far_is_rounding() {
    let (baseline, cell) = (floats(&[0.0, 0.0]), floats(&[3e-8, -1e-8]));
    let rules = rules(Some(ElementType::FLOAT));
    assert!(named(&outcome(&baseline, &cell, &rules, Script::default())).is_some());
    let script = Script {
        rounded: Some(floats(&[6e-8, -6e-8])),
        ..Script::default()
    };
    assert!(matches!(
        outcome(&baseline, &cell, &rules, script),
        Outcome::Rounding(_)
    ));
}

#[test]
fn unstable_elements_do_not_excuse_a_gross_error_elsewhere() {
    let baseline = [1.0; 40];
    let mut cell = baseline;
    cell[39] = 2.0;
    let script = Script {
        rounded: Some(floats(&[1.001; 40])),
        ..Script::default()
    };
    let found = outcome(&floats(&baseline), &floats(&cell), &rules(None), script);
    assert_eq!(named(&found), Some((39, "1.0", "2.0")));
}

#[test]
fn rounding_that_moves_a_count_by_one_excuses_only_about_as_much() {
    let rules = rules(Some(ElementType::INT));
    for (count, is_wrong) in [(102, false), (900_000, true)] {
        let script = Script {
            rounded: Some(integers(&[101, 99])),
            ..Script::default()
        };
        let found = outcome(
            &integers(&[100, 100]),
            &integers(&[100, count]),
            &rules,
            script,
        );
        assert_eq!(named(&found).is_some(), is_wrong, "{count}");
    }
}

#[test]
fn a_small_bias_is_not_taken_for_rounding() {
    let found = outcome(
        &floats(&[300.0; 8]),
        &floats(&[300.02; 8]),
        &rules(None),
        Script::default(),
    );
    assert!(named(&found).is_some(), "{found:?}");
}

#[test]
fn the_large_fields_of_a_struct_do_not_excuse_a_small_one() {
    let particles = |charge: f32| floats(&[10.0, 20.0, 30.0, charge].repeat(40));
    let found = outcome(
        &particles(1.6e-19),
        &particles(-1.6e-19),
        &rules(None),
        Script::default(),
    );
    assert_eq!(named(&found).map(|(index, ..)| index), Some(3));
}

#[test]
fn a_baseline_that_does_not_repeat_convicts_nobody() {
    let script = Script {
        second_run_of_baseline: Some(integers(&[1, 2, 3, 9])),
        ..Script::default()
    };
    let found = outcome(
        &integers(&[1, 2, 3, 4]),
        &integers(&[7, 2, 3, 4]),
        &rules(None),
        script,
    );
    assert!(
        matches!(found, Outcome::Unrepeatable(Side::Baseline, _)),
        "{found:?}"
    );
}

#[test]
fn another_order_is_no_fault_only_if_atomics_decide_it() {
    let (baseline, cell) = (integers(&[1, 2, 3, 4]), integers(&[3, 1, 2, 4]));
    let mut rules = rules(None);
    assert!(named(&outcome(&baseline, &cell, &rules, Script::default())).is_some());
    rules.behaviour.reads_atomics = true;
    let found = outcome(&baseline, &cell, &rules, Script::default());
    assert!(matches!(found, Outcome::Reordered(_)), "{found:?}");
}

#[test]
fn the_matrix_sets_the_tolerance() {
    let (baseline, cell) = (floats(&[1.0, 1.0]), floats(&[1.0, 1.000_001]));
    for (check, is_wrong) in [
        (None, false),
        (Some(Check::Exact), true),
        (Some(Check::Within(1e-7)), true),
        (Some(Check::Within(1e-5)), false),
    ] {
        let rules = Rules {
            check,
            ..rules(None)
        };
        let found = outcome(&baseline, &cell, &rules, Script::default());
        assert_eq!(named(&found).is_some(), is_wrong, "{check:?}");
    }
}

fn ordinary_values() -> impl Strategy<Value = Vec<f64>> {
    prop::collection::vec(prop_oneof![0.5..50.0_f64, -50.0..-0.5_f64], 64..200)
}

/// Encodes values as elements of a type of float.
fn encoded(values: &[f64], element_type: ElementType) -> Vec<u8> {
    let encode = |value: f64| match element_type {
        ElementType::DOUBLE => value.to_le_bytes().to_vec(),
        ElementType::FLOAT => (value as f32).to_le_bytes().to_vec(),
        ElementType::HALF => half::f16::from_f64(value).to_le_bytes().to_vec(),
        _ => half::bf16::from_f64(value).to_le_bytes().to_vec(),
    };
    values.iter().copied().flat_map(encode).collect()
}

/// A type of float, and the rules for a kernel that computes in it, which may not declare it.
fn typed_rules() -> impl Strategy<Value = (ElementType, Rules)> {
    let types = vec![
        ElementType::DOUBLE,
        ElementType::FLOAT,
        ElementType::HALF,
        ElementType::BFLOAT,
    ];
    (prop::sample::select(types), any::<bool>()).prop_map(|(element_type, is_declared)| {
        let mut rules = rules(is_declared.then_some(element_type));
        rules.behaviour.computes_halves = element_type.bytes == 2;
        (element_type, rules)
    })
}

proptest! {
    #![proptest_config(model::testing::seeded())]

    #[test]
    fn a_change_in_each_last_place_is_rounding(
        values in ordinary_values(),
        (element_type, rules) in typed_rules(),
    ) {
        let baseline = encoded(&values, element_type);
        let mut cell = baseline.clone();
        for element in cell.chunks_mut(element_type.bytes) {
            element[0] ^= 1;
        }
        let found = outcome(&baseline, &cell, &rules, Script::default());
        prop_assert!(matches!(found, Outcome::Rounding(_)), "{found:?}");
    }

    #[test]
    fn one_wrong_float_is_found_and_named(
        mut values in ordinary_values(),
        (element_type, rules) in typed_rules(),
        place: prop::sample::Index,
    ) {
        let baseline = encoded(&values, element_type);
        let index = place.index(values.len());
        values[index] += 200.0;
        let found = outcome(&baseline, &encoded(&values, element_type), &rules, Script::default());
        let Outcome::Material(mismatch) = found else {
            return Err(TestCaseError::fail(format!("{found:?}")));
        };
        prop_assert_eq!(mismatch.offset / element_type.bytes, index);
    }

    #[test]
    fn one_integer_that_is_off_by_one_is_found_whether_or_not_its_type_is_declared(
        mut values in prop::collection::vec(-100_000..100_000_i32, 1..100),
        is_declared: bool,
        place: prop::sample::Index,
    ) {
        let baseline = integers(&values);
        let index = place.index(values.len());
        values[index] += 1;
        let rules = rules(is_declared.then_some(ElementType::INT));
        let found = outcome(&baseline, &integers(&values), &rules, Script::default());
        prop_assert_eq!(named(&found).map(|(index, ..)| index), Some(index));
    }

    #[test]
    fn any_bytes_of_any_length_agree_with_themselves_and_can_be_compared(
        both in prop::collection::vec(any::<(u8, u8)>(), 1..40),
        (_, rules) in typed_rules(),
    ) {
        let (one, other): (Vec<u8>, Vec<u8>) = both.into_iter().unzip();
        prop_assert_eq!(outcome(&one, &one, &rules, Script::default()), Outcome::Identical);
        let found = outcome(&one, &other, &rules, Script::default());
        prop_assert_eq!(found == Outcome::Identical, one == other);
    }
}

/// A tiny member beside large ones is within the tolerance of either result, whatever its sign.
#[test]
fn a_third_result_goes_to_a_side_only_if_it_cannot_be_the_others() {
    let particle = |position: f32, charge: f32| floats(&[position, 80.0, 90.0, charge]);
    let (baseline, cell) = (particle(70.0, 3.2e-19), particle(70.0, -3.2e-19));
    let side_of = |third: &[u8], cell: &[u8]| {
        let results = Results {
            input: None,
            baseline: &baseline,
            cell,
        };
        side_that_gave(third, results, &rules(None))
    };
    assert!(side_of(&cell, &cell) == Some(Side::Cell));
    assert!(side_of(&baseline, &cell) == Some(Side::Baseline));
    let rounded = particle(70.000_01, -3.2e-19);
    assert!(side_of(&rounded, &cell).is_none());
    assert!(side_of(&rounded, &particle(5.0, -3.2e-19)) == Some(Side::Baseline));
}
