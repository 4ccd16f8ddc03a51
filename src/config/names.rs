//! Spring's relaxed spelling of names.

/// Names ignore case, `-` and `_`.
pub fn same_name(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

/// Equal for names that are the same.
pub(super) fn canonical_name(name: &str) -> String {
    letters(name).collect()
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|sign| !matches!(sign, '-' | '_'))
        .map(|sign| sign.to_ascii_lowercase())
}

/// `a.b-c` is `A_BC` in the environment.
pub(super) fn variable_name(key: &str) -> String {
    key.replace('.', "_").replace('-', "").to_uppercase()
}
