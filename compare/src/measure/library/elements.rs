//! Compares two buffers: integers exactly, floats within a tolerance.

use cuda_shim::{ElementKind, Output};
use half::{bf16, f16};

/// The first element that differs, with both values and how many others do.
pub fn difference(
    (found, found_bytes): (&Output, &[u8]),
    (expected, bytes): (&Output, &[u8]),
) -> Option<String> {
    let shape = |output: &Output| (output.kind, output.element_bytes, output.elements);
    let name = &expected.name;
    if shape(found) != shape(expected) {
        return Some(format!(
            "`{name}` has another type or size: {} elements, against {}",
            found.elements, expected.elements
        ));
    }
    let size = (expected.element_bytes as usize).clamp(1, 8);
    let floats = matches!(expected.kind, ElementKind::Float | ElementKind::BFloat);
    let (relative, absolute) = expected.tolerance.unwrap_or_else(|| usual_tolerance(expected, bytes, size));
    let agree = |a: &[u8], b: &[u8]| {
        a == b || floats && close(float(expected.kind, a), float(expected.kind, b), relative, absolute)
    };
    let pairs = found_bytes.chunks_exact(size).zip(bytes.chunks_exact(size));
    let mut differing = pairs.enumerate().filter(|(_, (a, b))| !agree(a, b));
    let (index, (a, b)) = differing.next()?;
    let (a, b, count) = (show(expected.kind, a), show(expected.kind, b), differing.count() + 1);
    Some(format!("{name}[{index}] is {a}, against {b} ({count} of {} differ)", expected.elements))
}

/// NaN agrees only with NaN, and an infinity only with itself.
pub fn close(a: f64, b: f64, relative: f64, absolute: f64) -> bool {
    if a.is_finite() && b.is_finite() {
        (a - b).abs() <= absolute + relative * a.abs().max(b.abs())
    } else {
        a == b || a.is_nan() && b.is_nan()
    }
}

/// Room for another order of rounding. A sum that cancels keeps the error of its terms, so small
/// values are allowed a share of a typical one: the median, which a few huge values cannot move.
fn usual_tolerance(output: &Output, bytes: &[u8], size: usize) -> (f64, f64) {
    let relative = match (output.kind, size) {
        (ElementKind::Signed | ElementKind::Unsigned, _) => return (0.0, 0.0),
        (ElementKind::BFloat, _) => 3e-2,
        (_, 2) => 5e-3,
        (_, 4) => 1e-4,
        _ => 1e-9,
    };
    let stride = (bytes.len() / size / 4096) | 1;
    let sampled = bytes.chunks_exact(size).step_by(stride).map(|element| float(output.kind, element).abs());
    let mut sizes: Vec<f64> = sampled.filter(|size| size.is_finite()).collect();
    sizes.sort_by(f64::total_cmp);
    (relative, relative * sizes.get(sizes.len() / 2).unwrap_or(&0.0))
}

fn bits(element: &[u8]) -> u64 {
    element.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}

fn float(kind: ElementKind, element: &[u8]) -> f64 {
    match (kind, element.len()) {
        (ElementKind::BFloat, _) => bf16::from_bits(bits(element) as u16).to_f64(),
        (_, 2) => f16::from_bits(bits(element) as u16).to_f64(),
        (_, 4) => f32::from_bits(bits(element) as u32).into(),
        _ => f64::from_bits(bits(element)),
    }
}

fn show(kind: ElementKind, element: &[u8]) -> String {
    let unused = 64 - 8 * element.len() as u32;
    match kind {
        ElementKind::Unsigned => bits(element).to_string(),
        ElementKind::Signed => ((bits(element) << unused) as i64 >> unused).to_string(),
        _ if element.len() == 8 => format!("{:?}", float(kind, element)),
        _ => format!("{:?}", float(kind, element) as f32),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(
        kind: ElementKind,
        size: u32,
        tolerance: Option<(f64, f64)>,
        a: &[u8],
        b: &[u8],
    ) -> Option<String> {
        let elements = a.len() as u64 / u64::from(size);
        let output = Output { name: "y".into(), kind, element_bytes: size, elements, tolerance };
        difference((&output, a), (&output, b))
    }

    fn floats(tolerance: Option<(f64, f64)>, a: &[f32], b: &[f32]) -> Option<String> {
        let bytes = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
        compare(ElementKind::Float, 4, tolerance, &bytes(a), &bytes(b))
    }

    #[test]
    fn rounding_is_forgiven_even_where_a_sum_cancels() {
        assert_eq!(floats(None, &[1.000001, 2.0, 1e-7], &[1.0, 2.0, -3e-8]), None);
        assert!(floats(Some((0.0, 0.0)), &[1.000001], &[1.0]).is_some());
    }

    #[test]
    fn one_huge_value_does_not_excuse_the_rest() {
        let found = floats(None, &[1e30, 1.0, 2.5, 3.5], &[1e30, 1.0, 2.0, 3.0]);
        assert_eq!(found.unwrap(), "y[2] is 2.5, against 2.0 (2 of 4 differ)");
    }

    #[test]
    fn nan_agrees_only_with_nan_and_infinity_only_with_itself() {
        assert_eq!(floats(None, &[f32::NAN, f32::INFINITY, 0.0], &[-f32::NAN, f32::INFINITY, -0.0]), None);
        for other in [f32::NAN, f32::INFINITY] {
            assert!(floats(Some((1.0, 1e30)), &[other], &[1.0]).is_some(), "{other}");
        }
    }

    #[test]
    fn integers_must_be_equal_whatever_the_tolerance() {
        let found = compare(ElementKind::Signed, 2, Some((1.0, 9.0)), &[0, 0, 0xff, 0xff], &[0, 0, 1, 0]);
        assert_eq!(found.unwrap(), "y[1] is -1, against 1 (1 of 2 differ)");
    }

    #[test]
    fn half_precision_is_read_as_such() {
        let [one, two] = [1.0, 2.0].map(|value| f16::from_f32(value).to_le_bytes());
        assert!(
            compare(ElementKind::Float, 2, None, &one, &two).unwrap().starts_with("y[0] is 1.0, against 2.0")
        );
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn any_two_buffers_of_integers_differ_unless_they_are_equal_and_any_agrees_with_itself(
            buffers: [[u8; 8]; 2],
            size in proptest::sample::select(&[1_u32, 2, 4, 8][..]),
            kind in proptest::sample::select(&[ElementKind::Signed, ElementKind::Unsigned, ElementKind::Float, ElementKind::BFloat][..]),
        ) {
            let output = Output { name: "y".into(), kind, element_bytes: size, elements: (8 / size).into(), tolerance: None };
            let [a, b] = buffers.each_ref().map(|bytes| (&output, &bytes[..]));
            assert_eq!(difference(a, a), None);
            assert!(difference(a, b).is_some() || a == b || matches!(kind, ElementKind::Float | ElementKind::BFloat));
        }
    }
}
