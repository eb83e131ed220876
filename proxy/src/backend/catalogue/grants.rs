//! Tells from `SHOW GRANTS` whether an account can fire triggers that it may not see.

/// MySQL lists a table's triggers only to an account with the `TRIGGER` privilege on it.
pub(super) fn may_fire_unseen_triggers<'a>(lines: impl Iterator<Item = &'a str> + Clone) -> bool {
    let objects_with = |verb: &'static str, wanted: &'static [&'static str]| {
        lines.clone().filter_map(move |line| {
            let (privileges, rest) = line.strip_prefix(verb)?.split_once(" ON ")?;
            let object = rest.rsplit_once(" TO ").map_or(rest, |(object, _)| object);
            privileges.split(", ").any(|one| wanted.iter().any(|wanted| one.starts_with(wanted))).then_some(object)
        })
    };
    let is_covered = |written: &str| {
        objects_with("GRANT ", &["TRIGGER", "ALL PRIVILEGES"]).any(|seen| {
            seen == "*.*" || seen == written || seen.strip_suffix('*').is_some_and(|schema| written.starts_with(schema))
        })
    };
    objects_with("REVOKE ", &["TRIGGER"]).next().is_some()
        || !objects_with("GRANT ", &["INSERT", "UPDATE", "DELETE"]).all(is_covered)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_that_can_be_written_needs_the_privilege() {
        let is_blind = |grants: &str| may_fire_unseen_triggers(grants.split("; "));
        assert!(!is_blind("GRANT USAGE ON *.* TO a; GRANT SELECT ON `d`.* TO a; GRANT `role`@`%` TO a"));
        assert!(!is_blind("GRANT ALL PRIVILEGES ON `d`.* TO a; GRANT INSERT (`c`) ON `d`.`t` TO a"));
        assert!(!is_blind("GRANT SELECT, TRIGGER ON *.* TO a; GRANT DELETE ON `d`.* TO a"));
        assert!(is_blind("GRANT SELECT, INSERT, UPDATE ON `d`.* TO a"));
        assert!(is_blind("GRANT ALL PRIVILEGES ON `d`.* TO a; GRANT UPDATE ON `e`.`t` TO a"));
        assert!(is_blind("GRANT INSERT, TRIGGER ON *.* TO a; REVOKE TRIGGER ON `d`.* FROM a"));
    }
}
