//! Formatting helpers.

/// Displays each variant as its serialized name.
macro_rules! impl_display_via_serde {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, formatter)
            }
        }
    )*};
}

pub(crate) use impl_display_via_serde;

/// Joins `items` with commas. Returns "none" if there are no items.
pub fn format_list(items: impl IntoIterator<Item: ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}
