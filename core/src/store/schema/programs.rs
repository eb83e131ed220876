//! The procedures and the view through which applications use holdup from plain SQL.
//!
//! What the procedures share is written into each, since a call costs the server about as much as a statement.

use sha2::{Digest, Sha256};

use crate::store::db::Flavor;
use crate::store::hooks::ROLLOUT_UNDER_WAY;
use crate::store::read::LevelColumns;
use crate::store::sql::NOW;
use crate::store::tables::{MARK, Table, Tables};
use crate::{Cause, TablePrefix, limits};

/// A procedure's own writes are not undone by an error, so a handler does that. Outside a transaction there are no
/// savepoints, so the rollback fails.
///
/// The handler for a missing row only clears its warning. Nothing may depend on it, since it does not run where
/// `max_error_count` is 0.
const ALL_OR_NOTHING: &str = "DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION
    BEGIN
        BEGIN
            -- A deadlock has taken the savepoint with the transaction.
            DECLARE CONTINUE HANDLER FOR 1305 BEGIN END;
            ROLLBACK TO SAVEPOINT holdup_call;
        END;
        RESIGNAL;
    END;
    BEGIN
        DECLARE EXIT HANDLER FOR 1305
            SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'no_transaction: call this inside the transaction that writes the order or the refund';
        SAVEPOINT holdup_call;
        ROLLBACK TO SAVEPOINT holdup_call;
    END;";

/// A claim's first write, so that a call which is killed after all can never be repeated on top of its own deductions.
const MARK_CLAIMED: &str =
    "UPDATE {prefix}reservations SET state = 'claimed' WHERE shop_id = shop AND id = v_reference;";

const DELETE_LINE: &str = "DELETE /*+ INDEX({prefix}reserved_quantities PRIMARY) */ FROM {prefix}reserved_quantities
            WHERE shop_id = shop AND inventory_group_id = CAST({group} AS UNSIGNED) AND expires_at_us = v_deadline
                AND reservation_id = v_reference;";

/// On MySQL settlement deletes the line, which costs much less for many lines at once. A locking scan on MariaDB also
/// locks the row after its range, so there settlement would wait for readers of other stock.
fn leave_pending(flavor: Flavor) -> String {
    let (delete, line_expires_at) = if flavor == Flavor::Mysql { ("", "v_deadline") } else { (DELETE_LINE, "0") };
    format!(
        "{delete}
            INSERT INTO {{prefix}}inventory_pending
                (shop_id, inventory_group_id, line_expires_at_us, reference, at_us, cause, delta, freed)
            VALUES (shop, {{group}}, {line_expires_at}, v_reference, {{now}}, 'claim', {{delta}}, 0);"
    )
}

/// A reservation's lines in lock order.
const LINES: &str = "COALESCE(JSON_EXTRACT({detail}, '$.by_key'), JSON_EXTRACT({detail}, '$.lines'))";

const LOCK_GUARD: &str = "SELECT inventory_group_id, is_cut, {rollout_under_way} INTO v_group, v_is_cut, v_in_rollout
        FROM {prefix}inventory_rollout STRAIGHT_JOIN {prefix}inventory_guards
        WHERE id = 1 AND shop_id = shop AND item = v_item AND location = v_location LOCK IN SHARE MODE;";

const REFUSE_IN_ROLLOUT: &str = "SELECT MAX({rollout_under_way}) INTO v_in_rollout FROM {prefix}inventory_rollout WHERE id = 1 LOCK IN SHARE MODE;
        IF v_in_rollout IS NULL THEN
            SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'inconsistent: inventory_rollout has lost its row, which holdup migrate restores';
        ELSEIF v_in_rollout THEN
            SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'rollout: holds may be in Redis, so use the HTTP API until the stage is mysql-only';
        END IF;";

/// A loop over the JSON array `v_lines`, and the fields of its current line. On MySQL a cursor would make two temporary
/// tables for each call.
const LINES_BY_INDEX: [(&str, &str); 7] = [
    ("{declare_lines}", "DECLARE v_index INT;"),
    ("{each_line}", "SET v_index = 0;\n    REPEAT"),
    ("{end_each}", "    SET v_index = v_index + 1;\n    UNTIL v_index >= JSON_LENGTH(v_lines) END REPEAT;"),
    ("{item}", "CAST(JSON_UNQUOTE(JSON_EXTRACT(v_lines, CONCAT('$[', v_index, '][0]'))) AS BINARY)"),
    ("{location}", "CAST(JSON_UNQUOTE(JSON_EXTRACT(v_lines, CONCAT('$[', v_index, '][1]'))) AS BINARY)"),
    ("{group}", "JSON_EXTRACT(v_lines, CONCAT('$[', v_index, '][2]'))"),
    ("{delta}", "-CAST(JSON_EXTRACT(v_lines, CONCAT('$[', v_index, '][3]')) AS SIGNED)"),
];

/// The same for MariaDB, whose JSON is text that each look-up would read again.
const LINES_BY_CURSOR: [(&str, &str); 7] = [
    (
        "{declare_lines}",
        "DECLARE v_line_item, v_line_location VARBINARY(255);
    DECLARE v_line_group BIGINT UNSIGNED;
    DECLARE v_line_delta, v_lines_left BIGINT;
    DECLARE held_lines CURSOR FOR
        SELECT CAST(item AS BINARY), CAST(location AS BINARY), group_id, -quantity
        FROM JSON_TABLE(v_lines, '$[*]' COLUMNS (
            item VARCHAR(255) CHARACTER SET utf8mb4 PATH '$[0]',
            location VARCHAR(255) CHARACTER SET utf8mb4 PATH '$[1]',
            group_id BIGINT UNSIGNED PATH '$[2]',
            quantity BIGINT PATH '$[3]'
        )) AS line;",
    ),
    (
        "{each_line}",
        "SET v_lines_left = JSON_LENGTH(v_lines);
    OPEN held_lines;
    REPEAT
        FETCH held_lines INTO v_line_item, v_line_location, v_line_group, v_line_delta;",
    ),
    (
        "{end_each}",
        "    SET v_lines_left = v_lines_left - 1;\n    UNTIL v_lines_left = 0 END REPEAT;\n    CLOSE held_lines;",
    ),
    ("{item}", "v_line_item"),
    ("{location}", "v_line_location"),
    ("{group}", "v_line_group"),
    ("{delta}", "v_line_delta"),
];

/// Writes one change to a ledger row that is locked and has nothing pending.
fn change_ledger(cause: Cause) -> String {
    let stock = "WHERE shop_id = shop AND item = v_item AND location = v_location";
    format!(
        "UPDATE {{prefix}}inventory_ledger SET settled_on_hand = settled_on_hand + v_delta,
                allotted = allotted + LEAST(v_delta, 0), movement_count = movement_count + 1, is_watched = TRUE
            {stock};
            INSERT INTO {{prefix}}inventory_movements (shop_id, inventory_group_id, number, at_us, cause, delta, on_hand, parts)
            SELECT shop, v_group, movement_count, v_now, '{}', v_delta, settled_on_hand,
                CONCAT('[[', {{json:v_reference}}, ',', v_delta, ']]')
            FROM {{prefix}}inventory_ledger {stock};",
        cause.word()
    )
}

fn json_string(variable: &str) -> String {
    format!("JSON_QUOTE(CONVERT({variable} USING utf8mb4))")
}

/// A stored procedure as this release defines it.
pub(super) struct Procedure<'a> {
    pub(super) name: &'a Table,
    /// Has a digest of the text, by which `migrate` knows a procedure that is out of date.
    pub(super) comment: String,
    pub(super) sql: String,
}

pub(super) fn procedures<'a>(tables: &'a Tables, prefix: &TablePrefix, flavor: Flavor) -> [Procedure<'a>; 3] {
    let sources = [
        (&tables.claim_with_checks, include_str!("claim_with_checks.sql")),
        (&tables.claim_reservation, include_str!("claim_reservation.sql")),
        (&tables.restock, include_str!("restock.sql")),
    ];
    let LevelColumns { on_hand, .. } = LevelColumns::new(tables, |table| table.bare.clone());
    // Earlier parts have placeholders of later ones.
    let parts = [
        ("{all_or_nothing}", ALL_OR_NOTHING.to_owned()),
        ("{mark_claimed}", MARK_CLAIMED.to_owned()),
        ("{leave_pending}", leave_pending(flavor)),
        ("{delete_line}", DELETE_LINE.to_owned()),
        ("{lines}", LINES.to_owned()),
        ("{lock_guard}", LOCK_GUARD.to_owned()),
        ("{refuse_in_rollout}", REFUSE_IN_ROLLOUT.to_owned()),
        ("{change_ledger:claim}", change_ledger(Cause::Claim)),
        ("{change_ledger:add}", change_ledger(Cause::Add)),
        ("{json:v_reference}", json_string("v_reference")),
        ("{json:v_item}", json_string("v_item")),
        ("{json:v_location}", json_string("v_location")),
        ("{rollout_under_way}", ROLLOUT_UNDER_WAY.to_owned()),
        ("{on_hand}", on_hand),
        ("{detail}", "CONVERT(detail USING utf8mb4)".to_owned()),
        ("{now}", NOW.to_owned()),
        ("{quantity_limit}", limits::QUANTITY.to_string()),
        ("{on_hand_limit}", limits::ON_HAND.to_string()),
        ("{prefix}", prefix.to_string()),
    ];
    let lines = if flavor == Flavor::Mysql { LINES_BY_INDEX } else { LINES_BY_CURSOR };
    sources.map(|(name, source)| {
        let parts = parts.iter().map(|(placeholder, part)| (*placeholder, part.as_str())).chain(lines);
        let sql = parts.fold(source.trim_end().to_owned(), |sql, (placeholder, part)| sql.replace(placeholder, part));
        let comment = format!("{MARK} {:.16x}", Sha256::digest(&sql));
        Procedure { name, sql: sql.replace("{mark}", &comment), comment }
    })
}

/// What follows `CREATE`. Without `MERGE`, MySQL would compute every row before it applied the reader's condition. During a rollout the holds
/// may be in Redis, so what depends on them is NULL.
pub(super) fn stock_levels(tables: &Tables) -> String {
    let LevelColumns { on_hand, held, sells } = LevelColumns::new(tables, |table| table.bare.clone());
    let held = format!("IF((SELECT {ROLLOUT_UNDER_WAY} FROM {} WHERE id = 1), NULL, {held})", tables.rollout.bare);
    let available = format!("GREATEST({on_hand} - {held} - floor, 0) * {sells}");
    // A reader's `FOR UPDATE` reaches only the outer table. Each figure is a subquery, so its terms are of one snapshot.
    let ledger = &tables.ledger.bare;
    let [on_hand, held, available] = [on_hand, held, available].map(|figure| {
        format!(
            "(SELECT CAST({figure} AS SIGNED) FROM {ledger} AS ledger \
             WHERE ledger.shop_id = stock.shop_id AND ledger.item = stock.item AND ledger.location = stock.location)"
        )
    });
    format!(
        "ALGORITHM = MERGE SQL SECURITY INVOKER VIEW {} AS
SELECT shop_id, item, location,
    {on_hand} AS on_hand,
    {held} AS held,
    {available} AS available
FROM {ledger} AS stock WHERE NOT is_removed",
        tables.stock_levels.bare
    )
}
