//! Marks SQL with the `conn_tag` comment that the holdup proxy reads. It works with any driver.
//!
//! ```
//! use holdup_tag::ConnTag;
//!
//! let checkout = ConnTag::new("checkout_completion");
//! assert_eq!(checkout.on("SELECT 1"), "/* conn_tag:checkout_completion */ SELECT 1");
//! assert_eq!(format!("{checkout} COMMIT"), "/* conn_tag:checkout_completion */ COMMIT");
//! ```

use std::fmt;

/// The name of a business process. It displays as a comment.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ConnTag(String);

impl ConnTag {
    /// Anything but ASCII letters, digits and `_.:#/-` becomes `_`, so that no name can end the comment or look like a
    /// placeholder.
    ///
    /// ```
    /// # use holdup_tag::ConnTag;
    /// assert_eq!(ConnTag::new("*/ DROP TABLE t; -- ?").to_string(), "/* conn_tag:_/_DROP_TABLE_t__--__ */");
    /// ```
    pub fn new(name: &str) -> Self {
        let is_plain = |character: char| character.is_ascii_alphanumeric() || "_.:#/-".contains(character);
        Self(name.replace(|character| !is_plain(character), "_"))
    }

    /// The statement with the comment in front.
    pub fn on(&self, sql: impl fmt::Display) -> String {
        format!("{self} {sql}")
    }
}

impl fmt::Display for ConnTag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "/* conn_tag:{} */", self.0)
    }
}
