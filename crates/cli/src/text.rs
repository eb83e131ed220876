//! Makes other people's text safe to show.

use std::borrow::Cow;

/// Escapes what would move a terminal's cursor, start an escape sequence or reorder a line.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    Cow::Owned(shown)
}

/// Escapes the same characters in serialized JSON, which keeps its meaning. JSON itself escapes only ASCII controls.
pub(crate) fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unprintable(character) {
            shown.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            shown.push(character);
        }
    }
    shown
}

fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Hides the password of a URL in a message. A mistyped one may hold any character, so all up to the last `@` goes.
pub(crate) fn without_password(message: &str) -> Cow<'_, str> {
    let password = message.find("://").and_then(|scheme_end| {
        let user = scheme_end + "://".len();
        let at = user + message[user..].rfind('@')?;
        Some(user + message[user..at].find(':')? + 1..at)
    });
    match password {
        Some(password) => Cow::Owned(format!("{}***{}", &message[..password.start], &message[password.end..])),
        None => Cow::Borrowed(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_other_text_is_kept() {
        assert_eq!(printable("Köln 🙂 \"a\""), "Köln 🙂 \"a\"");
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}"), r"a\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let name = "a\x1b\u{7f}\u{9b}\u{202e}é";
        let json = printable_json(&serde_json::to_string(name).unwrap());
        assert_eq!(printable(&json), json);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), name);
    }

    #[test]
    fn passwords_are_hidden_whatever_they_hold() {
        assert_eq!(without_password("bad 'mysql://app:p@s/s #:@db/shop'"), "bad 'mysql://app:***@db/shop'");
        assert_eq!(without_password("mysql://app@db:3306/shop"), "mysql://app@db:3306/shop");
        assert_eq!(without_password("denied for 'app'@'db': no"), "denied for 'app'@'db': no");
    }
}
