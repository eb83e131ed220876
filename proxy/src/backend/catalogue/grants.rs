//! Tells from `SHOW GRANTS` whether an account can fire triggers that neither it nor the monitor may see.

/// The objects on which `lines` give or take away one of the `wanted` privileges.
fn objects<'a>(lines: &'a [String], verb: &'a str, wanted: &'a [&str]) -> impl Iterator<Item = &'a str> {
    lines.iter().filter_map(move |line| {
        let (privileges, rest) = line.strip_prefix(verb)?.split_once(" ON ")?;
        let object = rest.rsplit_once(" TO ").map_or(rest, |(object, _)| object);
        let object = object.trim_start_matches("PROCEDURE ").trim_start_matches("FUNCTION ");
        privileges.split(", ").any(|one| wanted.iter().any(|wanted| one.starts_with(wanted))).then_some(object)
    })
}

fn sees_triggers_of(lines: &[String], written: &str) -> bool {
    let covers = |seen: &str| {
        seen == "*.*" || seen == written || seen.strip_suffix('*').is_some_and(|schema| written.starts_with(schema))
    };
    objects(lines, "REVOKE ", &["TRIGGER"]).next().is_none()
        && objects(lines, "GRANT ", &["TRIGGER", "ALL PRIVILEGES"]).any(covers)
}

/// MySQL lists a table's triggers only to an account with the `TRIGGER` privilege on it.
pub(super) fn may_fire_unseen_triggers(account: &[String], monitor: &[String]) -> bool {
    let mut written = objects(account, "GRANT ", &["INSERT", "UPDATE", "DELETE", "EXECUTE", "ALL PRIVILEGES"]);
    !written.all(|written| sees_triggers_of(account, written) || sees_triggers_of(monitor, written))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_that_can_be_written_needs_the_privilege() {
        let lines = |grants: &str| grants.split("; ").map(String::from).collect::<Vec<_>>();
        let is_blind = |grants: &str| may_fire_unseen_triggers(&lines(grants), &[]);
        let writer = lines("GRANT INSERT ON `d`.* TO a");
        assert!(!may_fire_unseen_triggers(&writer, &lines("GRANT TRIGGER ON `d`.* TO m")));
        assert!(may_fire_unseen_triggers(&writer, &lines("GRANT TRIGGER ON `e`.* TO m")));
        assert!(!is_blind("GRANT USAGE ON *.* TO a; GRANT SELECT ON `d`.* TO a; GRANT `role`@`%` TO a"));
        assert!(!is_blind("GRANT ALL PRIVILEGES ON `d`.* TO a; GRANT INSERT (`c`) ON `d`.`t` TO a"));
        assert!(!is_blind("GRANT SELECT, TRIGGER ON *.* TO a; GRANT DELETE ON `d`.* TO a"));
        assert!(is_blind("GRANT SELECT, EXECUTE ON `d`.* TO a"));
        assert!(!is_blind("GRANT TRIGGER ON `d`.* TO a; GRANT EXECUTE ON PROCEDURE `d`.`p` TO a"));
        assert!(is_blind("GRANT SELECT, INSERT, UPDATE ON `d`.* TO a"));
        assert!(is_blind("GRANT ALL PRIVILEGES ON `d`.* TO a; GRANT UPDATE ON `e`.`t` TO a"));
        assert!(is_blind("GRANT INSERT, TRIGGER ON *.* TO a; REVOKE TRIGGER ON `d`.* FROM a"));
    }
}
