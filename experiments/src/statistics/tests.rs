//! The expected values are scipy's: `beta.ppf`, `t.ppf`, `fisher_exact` and `binomtest`.

use super::interval::Method;
use super::*;

fn to_count((events, trials): (u64, u64)) -> EventCount {
    EventCount { events, trials }
}

#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-7 * expected, "{actual:e} is not {expected:e}");
}

#[track_caller]
fn assert_interval(clusters: &[(u64, u64)], method: Method, low: f64, high: f64) {
    let actual = compute_rate(&Vec::from_iter(clusters.iter().copied().map(to_count)));
    assert_eq!(actual.method, method);
    assert_close(actual.low, low);
    assert_close(actual.high, high);
}

#[test]
fn one_document_has_the_exact_interval() {
    for (cluster, low, high) in [
        ((0, 10), 0.0, 3.084971078188e-1),
        ((10, 10), 6.915028921812e-1, 1.0),
        ((1, 10), 2.528578544462e-3, 4.450161170282e-1),
        ((11, 15), 4.48996758963e-1, 9.22128453709e-1),
        ((1, 1), 0.025, 1.0),
        ((500, 1000), 4.685491729718e-1, 5.314508270282e-1),
        ((3, 1_000_000), 6.186725501906e-7, 8.767247788068e-6),
    ] {
        assert_interval(&[cluster, (0, 0)], Method::ClopperPearson, low, high);
    }
}

#[test]
fn several_documents_have_a_clustered_interval() {
    let cases: [(&[_], f64, f64); 5] = [
        (&[(3, 10), (5, 10), (4, 10), (9, 10), (0, 10), (6, 10)], 1.517244714009e-1, 7.78117721754e-1),
        (&[(1, 5), (10, 20), (7, 8), (2, 12)], 8.689860993861e-2, 8.540873848926e-1),
        (&[(5, 10); 8], 3.641964204078e-1, 6.358035795922e-1),
        // These two are the exact intervals of 1 in 2, and of 2 in 5.
        (&[(0, 10), (10, 10)], 1.257911709343e-2, 9.874208829066e-1),
        (&[(1, 1), (0, 1), (0, 1), (1, 1), (0, 1)], 5.274495052632e-2, 8.533672003653e-1),
    ];
    for (clusters, low, high) in cases {
        assert_interval(clusters, Method::KornGraubard, low, high);
    }
}

#[test]
fn bound_without_events_depends_only_on_the_document_count() {
    for trials in [1, 1000] {
        assert_interval(&[(0, trials); 3], Method::ExactOverDocuments, 0.0, 0.7075982261787133);
        assert_interval(&[(trials, trials); 3], Method::ExactOverDocuments, 1.0 - 0.7075982261787133, 1.0);
    }
}

#[test]
fn one_document_is_compared_by_fishers_exact_test() {
    for (first, second, p_value) in [
        ((10, 10), (0, 10), 1.082508822447e-5),
        ((11, 15), (0, 15), 4.997501249375e-5),
        ((3, 10), (7, 10), 1.788954079976e-1),
        ((5, 10), (5, 10), 1.0),
        ((0, 10), (0, 10), 1.0),
        ((1, 7), (9, 23), 3.717064544651e-1),
        ((480, 1000), (520, 1000), 8.111006057913e-2),
        ((300, 400), (20, 500), 9.058624664842e-122),
    ] {
        for pair in [(to_count(first), to_count(second)), (to_count(second), to_count(first))] {
            let actual = compare_counts(&[pair]).unwrap();
            assert_eq!(actual.test, Test::FisherExact);
            assert_close(actual.p_value, p_value);
        }
    }
}

#[test]
fn several_documents_are_compared_by_the_sign_test_without_their_ties() {
    let (high, low, tie) = (to_count((4, 5)), to_count((1, 10)), (to_count((1, 3)), to_count((2, 6))));
    for (higher, lower, p_value) in
        [(6, 0, 0.03125), (2, 0, 0.5), (9, 3, 0.14599609375), (4, 4, 1.0), (0, 0, 1.0), (70, 30, 7.850139645594e-5)]
    {
        let actual =
            compare_counts(&[vec![(high, low); higher], vec![(low, high); lower], vec![tie; 2]].concat()).unwrap();
        assert_eq!((actual.test, actual.documents), (Test::PairedSign, higher + lower + 2));
        assert_close(actual.p_value, p_value);
    }
    assert_eq!(compare_counts(&[(high, to_count((0, 0)))]), None);
}

#[test]
fn formatted_rate_shows_its_denominator_and_never_rounds_to_0_or_100_percent() {
    let format_rate = |cluster| compute_rate(&[to_count(cluster)]).to_string();
    assert_eq!(format_rate((0, 10)), "0/10 (up to 30.8%)");
    assert_eq!(format_rate((11, 15)), "11/15 = 73.3% (44.9% to 92.2%)");
    assert_eq!(format_rate((0, 0)), "0/0 (no observations)");
    assert_eq!([format_percent(0.0002), format_percent(0.9998)], ["0.02%", "99.98%"]);
}
