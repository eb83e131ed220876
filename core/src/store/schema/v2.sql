-- The new tables. `steps.rs` has the changes to those of version 1.

-- Empty except among a rollout's shadow tables. It has what the external store last decided for each reservation, as
-- JSON. A later decision has a greater `epoch`, or else a greater `revision`.
CREATE TABLE IF NOT EXISTS {prefix}inventory_rollout_decisions (
    shop_id  BIGINT UNSIGNED NOT NULL,
    id       VARBINARY(255)  NOT NULL,
    epoch    BIGINT UNSIGNED NOT NULL,
    revision BIGINT UNSIGNED NOT NULL,
    record   LONGBLOB        NOT NULL,
    PRIMARY KEY (shop_id, id)
) {options};

-- Claims and restocks that have committed, and are not yet folded into their ledger rows. A row is what one
-- transaction did to one stock: `delta` is its change to on-hand stock, and `freed` the units that became free by it.
-- Where it has several changes, `parts` lists them as in `inventory_movements`. `movements` counts those with a delta.
-- On MySQL a claim by the procedure leaves its line in `reserved_quantities` for settlement to delete.
-- `line_expires_at_us` is that line's deadline, and 0 in every other row.
CREATE TABLE IF NOT EXISTS {prefix}inventory_pending (
    shop_id            BIGINT UNSIGNED NOT NULL,
    inventory_group_id BIGINT UNSIGNED NOT NULL,
    line_expires_at_us BIGINT UNSIGNED NOT NULL DEFAULT 0,
    reference          VARBINARY(255)  NOT NULL,
    at_us              BIGINT UNSIGNED NOT NULL,
    cause              ENUM('add', 'claim') NOT NULL,
    delta              BIGINT          NOT NULL,
    freed              BIGINT          NOT NULL,
    movements          INT UNSIGNED    NOT NULL DEFAULT 1,
    parts              MEDIUMBLOB      NULL,
    PRIMARY KEY (shop_id, inventory_group_id, line_expires_at_us, reference, at_us)
) {options};

-- One row for each ledger row, which claims and restocks lock in share mode. `is_cut` is set while the stock above the
-- floor may not cover every hold. They then lock the ledger row, and leave nothing pending.
CREATE TABLE IF NOT EXISTS {prefix}inventory_guards (
    shop_id            BIGINT UNSIGNED NOT NULL,
    item               VARBINARY(255)  NOT NULL,
    location           VARBINARY(255)  NOT NULL,
    inventory_group_id BIGINT UNSIGNED NOT NULL,
    is_cut             BOOLEAN         NOT NULL,
    PRIMARY KEY (shop_id, item, location)
) {options};

-- Every location of a shop. A lower `priority` ships first, and NULL last.
CREATE TABLE IF NOT EXISTS {prefix}inventory_locations (
    shop_id  BIGINT UNSIGNED NOT NULL,
    location VARBINARY(255)  NOT NULL,
    priority INT             NULL,
    sells    BOOLEAN         NOT NULL DEFAULT TRUE,
    PRIMARY KEY (shop_id, location)
) {options};

-- The first location with each name, regardless of case, spacing and punctuation. `folded` is the SHA-256 of the name
-- without those. Transactions that create similar locations at the same time queue on this row.
CREATE TABLE IF NOT EXISTS {prefix}inventory_location_spellings (
    shop_id  BIGINT UNSIGNED NOT NULL,
    folded   BINARY(32)      NOT NULL,
    location VARBINARY(255)  NOT NULL,
    PRIMARY KEY (shop_id, folded)
) {options};

-- Items that sold out or came back. Each shop's are numbered from 1 with no gaps, and pruned from the oldest on.
CREATE TABLE IF NOT EXISTS {prefix}inventory_events (
    shop_id   BIGINT UNSIGNED NOT NULL,
    number    BIGINT UNSIGNED NOT NULL,
    at_us     BIGINT UNSIGNED NOT NULL,
    kind      ENUM('sold_out', 'back_in_stock') NOT NULL,
    item      VARBINARY(255)  NOT NULL,
    available BIGINT UNSIGNED NOT NULL,
    PRIMARY KEY (shop_id, number),
    KEY age (at_us)
) {options};

-- The number of each shop's last event. Sweepers lock this row, so events commit in the order of their numbers.
CREATE TABLE IF NOT EXISTS {prefix}inventory_event_counts (
    shop_id BIGINT UNSIGNED NOT NULL PRIMARY KEY,
    events  BIGINT UNSIGNED NOT NULL DEFAULT 0
) {options};

-- The items that had nothing available when a sweep last looked.
CREATE TABLE IF NOT EXISTS {prefix}inventory_sold_out (
    shop_id BIGINT UNSIGNED NOT NULL,
    item    VARBINARY(255)  NOT NULL,
    PRIMARY KEY (shop_id, item)
) {options};

-- Shops in which a sweep must look at every item, as after a location has closed. `id` is random.
CREATE TABLE IF NOT EXISTS {prefix}inventory_rescans (
    shop_id BIGINT UNSIGNED NOT NULL,
    id      BIGINT UNSIGNED NOT NULL,
    PRIMARY KEY (shop_id, id)
) {options};
