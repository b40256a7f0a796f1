//! Takes passwords and tokens out of URLs, before text is stored or shown.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// What stands in the place of a secret.
pub const MASK: &str = "****";

/// The shortest part of an index's path that is taken for a token.
const SHORTEST_TOKEN: usize = 16;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A URL after its scheme. It ends before quotes and backslashes, so that JSON stays valid.
static URL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"://[^\s"'`<>\\]+"#));
static LOGIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^://([^/]+)@"));
/// A variable or a format field, which a program fills in later.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:\$?\{.*\}|\$\(.*\)|\$[A-Z_][A-Z0-9_]*|%s|%\(\w+\)s)$"));
/// Anaconda's form. What follows the token tells it from a forum's `/t/TITLE/NUMBER`.
static PATH_TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"/t/([^/]+)/([^/]*)"));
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

/// Some services put the token anywhere in an index's path, and repeat it in the URL of each package.
fn tokens_of_indexes(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    for found in INDEX.captures_iter(text) {
        let Some(url) = found.get(1).or(found.get(2)) else { continue };
        tokens.extend(url.as_str().split('/').skip(1).filter(|part| looks_random(part)));
    }
    tokens.sort_unstable();
    tokens.dedup();
    tokens
}

fn looks_random(part: &str) -> bool {
    let mut words = part.split(['-', '_']);
    let is_mixed = |word: &str| {
        let has = |test: fn(&char) -> bool| word.chars().any(|letter| test(&letter));
        word.len() >= SHORTEST_TOKEN / 2
            && word.chars().all(|letter| letter.is_ascii_alphanumeric())
            && has(char::is_ascii_lowercase)
            && (has(char::is_ascii_digit) || has(char::is_ascii_uppercase))
    };
    part.len() >= SHORTEST_TOKEN && words.any(is_mixed)
}

fn mask_url(url: &str, tokens: &[&str]) -> String {
    let url = LOGIN.replace(url, |found: &Captures| {
        let login = &found[1];
        // A login with no password may itself be a token.
        let secret = login.split_once(':').map_or(login, |(_, password)| password);
        if login == "git" || PLACEHOLDER.is_match(secret) {
            found[0].to_owned()
        } else {
            format!("://{MASK}@")
        }
    });
    let url = PATH_TOKEN.replace_all(&url, |found: &Captures| {
        let is_forum_topic = found[2].starts_with(|letter: char| letter.is_ascii_digit());
        if is_forum_topic || PLACEHOLDER.is_match(&found[1]) {
            found[0].to_owned()
        } else {
            format!("/t/{MASK}/{}", &found[2])
        }
    });
    let url = QUERY_SECRET.replace_all(&url, |found: &Captures| {
        if PLACEHOLDER.is_match(&found[2]) { found[0].to_owned() } else { format!("{}{MASK}", &found[1]) }
    });
    let mut url = url.into_owned();
    for token in tokens {
        url = url.replace(token, MASK);
    }
    url
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn passwords_and_tokens_are_masked() {
        for (text, expected) in [
            ("-i https://me:p@$$word@example.org/a", "-i https://****@example.org/a"),
            ("git+https://ghp_abc@example.org/a.git@v1", "git+https://****@example.org/a.git@v1"),
            ("(https://example.org/t/ab-12/simple)", "(https://example.org/t/****/simple)"),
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
        fn a_password_is_gone_and_json_stays_valid(before in ".{0,20}", password in "Q[!#&*+.:=@^_a-z0-9-]{8,20}", after in ".{0,20}") {
            let json = serde_json::to_string(&format!("{before} https://me:{password}@example.org/ {after}")).unwrap();
            let masked: String = serde_json::from_str(&mask(&json)).unwrap();
            prop_assert!(!masked.contains(&password), "{}", masked);
            prop_assert_eq!(mask(&masked), masked.as_str());
        }
    }
}
