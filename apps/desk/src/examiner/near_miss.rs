//! Describes minor differences between two identifiers.

type Normalizer = fn(&str) -> String;

/// Each difference, with the normalization that removes it.
const DIFFERENCES: [(&str, Normalizer); 7] = [
    ("white space", |text| text.split_whitespace().collect()),
    ("upper and lower case", str::to_lowercase),
    ("the query", |text| text.split(['?', '#']).next().unwrap_or_default().into()),
    ("the default port", |text| text.replacen(":443", "", 1)),
    ("the scheme", |text| text.split_once("://").map_or(text, |(_, rest)| rest).into()),
    ("a trailing slash", |text| text.trim_end_matches('/').into()),
    ("a doubled slash", |text| text.replace("//", "/")),
];

/// Returns `None` if the values are equal, or differ in a way that `DIFFERENCES` does not list.
pub fn describe_near_miss(expected: &str, observed: &str) -> Option<String> {
    let is_equal_under = |differences: &[(&str, Normalizer)]| {
        let apply_all = |text: &str| differences.iter().fold(text.to_owned(), |text, (_, normalize)| normalize(&text));
        apply_all(expected) == apply_all(observed)
    };
    // Remove normalizations one at a time, because they can overlap: `HTTPS` differs in both case and scheme.
    let mut required = DIFFERENCES.to_vec();
    for index in (0..required.len()).rev() {
        let removed = required.remove(index);
        if !is_equal_under(&required) {
            required.insert(index, removed);
        }
    }
    let names: Vec<_> = required.iter().map(|(name, _)| *name).collect();
    (is_equal_under(&required) && !names.is_empty())
        .then(|| format!("a near miss: they differ only in {}", names.join(" and ")))
}

#[test]
fn minor_differences_are_described_and_other_urls_are_not() {
    let describe_difference = |observed| describe_near_miss("https://sp.example/saml/acs", observed);
    for (observed, difference) in [
        ("https://sp.example/saml/acs/", "a trailing slash"),
        ("https://sp.example//saml/acs", "a doubled slash"),
        ("https://SP.example/saml/acs", "upper and lower case"),
        ("HTTPS://sp.example/saml/acs", "upper and lower case"),
        ("https://sp.example/saml/acs?x=1", "the query"),
        ("https://sp.example:443/saml/acs", "the default port"),
        ("http://sp.example/saml/acs/", "the scheme and a trailing slash"),
    ] {
        assert_eq!(describe_difference(observed), Some(format!("a near miss: they differ only in {difference}")));
    }
    assert_eq!(
        [describe_difference("https://sp.example/saml/acs"), describe_difference("https://other.example/saml/acs")],
        [None, None]
    );
}
