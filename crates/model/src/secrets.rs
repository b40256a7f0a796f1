//! Takes passwords and tokens out of URLs, before text is stored or shown.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::text::pattern;

/// What stands in the place of a secret.
pub const MASK: &str = "****";

/// The shortest part of an index's path that is taken for a token.
const SHORTEST_TOKEN: usize = 16;

/// A URL after its scheme. It ends before quotes and backslashes, so that JSON stays valid.
static URL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"://[^\s"'`<>\\]+"#));
/// The user name and password at the start of a URL, after its scheme.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^://([^/]+)@"));
/// A variable or a format field, which a program fills in later.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:\$?\{.*\}|\$\(.*\)|\$[A-Z_][A-Z0-9_]*|%s|%\(\w+\)s)$"));
/// Anaconda's `/t/TOKEN/`. What follows the token tells it from a forum's `/t/TITLE/NUMBER`.
static PATH_TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"/t/([^/]+)/([^/]*)"));
/// A query parameter whose name suggests a secret. The second group is its value.
static QUERY_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)([?&;][\w-]*(?:token|key|secret|password|passwd|pwd|sig|signature|auth|credential)=)([^&#;,)]+)",
    )
});
/// A URL that is given as a package index, or ends as one does.
static INDEX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i)(?:index[-_]url|index|find[-_]links|registry|\s-[if])[\s="',\\]+\w+://([^\s"'`<>\\]+)|://([^\s"'`<>\\]+)/simple\b"#,
    )
});

/// The same text, with [`MASK`] in the place of every password and token that a URL holds.
pub fn mask(text: &str) -> Cow<'_, str> {
    if !text.contains("://") {
        return text.into();
    }
    let tokens = tokens_of_indexes(text);
    let masked = URL.replace_all(text, |found: &Captures| mask_url(&found[0], &tokens));
    if masked == text { text.into() } else { masked }
}

/// The tokens in the paths of the package indexes that `text` names. Some services put the token
/// anywhere in an index's path, and repeat it in the URL of each package.
fn tokens_of_indexes(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    for found in INDEX.captures_iter(text) {
        let Some(host_and_path) = found.get(1).or(found.get(2)) else {
            continue;
        };
        let path_parts = host_and_path.as_str().split('/').skip(1);
        tokens.extend(path_parts.filter(|part| looks_like_token(part)));
    }
    tokens.sort_unstable();
    tokens.dedup();
    tokens
}

/// Whether a part of a URL's path is long enough for a token, and has a word that looks random.
fn looks_like_token(part: &str) -> bool {
    part.len() >= SHORTEST_TOKEN && part.split(['-', '_']).any(looks_random)
}

/// Whether `word` is a long run of small letters that are mixed with digits or capitals. Such a
/// word in the URL of a package index is taken for an access token, and is masked.
fn looks_random(word: &str) -> bool {
    word.len() >= SHORTEST_TOKEN / 2
        && word.chars().all(|letter| letter.is_ascii_alphanumeric())
        && word.contains(|letter: char| letter.is_ascii_lowercase())
        && word.contains(|letter: char| letter.is_ascii_digit() || letter.is_ascii_uppercase())
}

/// Masks every kind of secret in a URL that starts at its `://`, and any of `tokens` in it.
fn mask_url(url: &str, tokens: &[&str]) -> String {
    let url = LOGIN.replace(url, mask_login);
    let url = PATH_TOKEN.replace_all(&url, mask_path_token);
    let mut url = QUERY_SECRET
        .replace_all(&url, mask_query_value)
        .into_owned();
    for token in tokens {
        url = url.replace(token, MASK);
    }
    url
}

/// Masks the `user:password@` that the `LOGIN` pattern found in a URL, so that it is not stored or
/// shown. The user `git` and placeholders such as `${TOKEN}` are no secrets.
fn mask_login(found: &Captures) -> String {
    let login = &found[1];
    let secret = match login.split_once(':') {
        Some((_, password)) => password,
        // A login with no password may itself be a token.
        None => login,
    };
    if login == "git" || PLACEHOLDER.is_match(secret) {
        return found[0].to_owned();
    }
    format!("://{MASK}@")
}

/// Masks the access token in a conda channel's `/t/TOKEN/`, as the `PATH_TOKEN` pattern found it in
/// a URL. A forum's `/t/TITLE/NUMBER` and placeholders such as `${TOKEN}` are no secrets.
fn mask_path_token(found: &Captures) -> String {
    let (whole, [token, next_part]) = found.extract();
    let is_forum_topic = next_part.starts_with(|letter: char| letter.is_ascii_digit());
    if is_forum_topic || PLACEHOLDER.is_match(token) {
        return whole.to_owned();
    }
    format!("/t/{MASK}/{next_part}")
}

/// Masks the value of a URL's parameter such as `access_token=`, as the `QUERY_SECRET` pattern
/// found it. A placeholder such as `${TOKEN}` is no secret.
fn mask_query_value(found: &Captures) -> String {
    let (whole, [key, value]) = found.extract();
    if PLACEHOLDER.is_match(value) {
        return whole.to_owned();
    }
    format!("{key}{MASK}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn passwords_and_tokens_are_masked() {
        for (text, expected) in [
            (
                "-i https://me:p@$$word@example.org/a",
                "-i https://****@example.org/a",
            ),
            (
                "git+https://ghp_abc@example.org/a.git@v1",
                "git+https://****@example.org/a.git@v1",
            ),
            (
                "(https://example.org/t/ab-12/simple)",
                "(https://example.org/t/****/simple)",
            ),
            (
                "https://example.org/a?x=1&access_token=abc&y=2",
                "https://example.org/a?x=1&access_token=****&y=2",
            ),
            (
                "--extra-index-url https://example.org/Zq81xKp02LmA7bcd/team/\nhttps://example.org/Zq81xKp02LmA7bcd/a.whl",
                "--extra-index-url https://example.org/****/team/\nhttps://example.org/****/a.whl",
            ),
        ] {
            assert_eq!(mask(text), expected);
        }
    }

    #[test]
    fn urls_without_secrets_stay_as_they_are() {
        for text in [
            "git+ssh://git@example.org/a.git@0123456789abcdef0123456789abcdef01234567",
            "https://forums.example.org/t/slow-launches/12345",
            "f\"https://{user}:{password}@example.org/?key={key}\"",
            "--index-url https://me:${TOKEN}@example.org/simple",
            "--index-url https://example.org/whl/nightly-cuda-12-builds/cu128",
            "file:///home/me@work/a.whl",
        ] {
            assert_eq!(mask(text), text);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_password_is_gone_and_json_stays_valid(
            before in ".{0,20}",
            password in "Q[!#&*+.:=@^_a-z0-9-]{8,20}",
            after in ".{0,20}",
        ) {
            let text = format!("{before} https://me:{password}@example.org/ {after}");
            let json = serde_json::to_string(&text).unwrap();
            let masked: String = serde_json::from_str(&mask(&json)).unwrap();
            prop_assert!(!masked.contains(&password), "{}", masked);
            prop_assert_eq!(mask(&masked), masked.as_str());
        }
    }
}
