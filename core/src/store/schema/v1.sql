-- Times are microseconds since 1970 on the database's clock, in UTC. Names are UTF-8, compared as bytes.

-- The source of truth. `allotted` is the unit rows plus the reserved quantities of this item and location.
-- Its unit rows have ids from `first_unit_id` up to but not including `next_unit_id`.
CREATE TABLE IF NOT EXISTS {prefix}inventory_ledger (
    shop_id            BIGINT UNSIGNED NOT NULL,
    item               VARBINARY(255)  NOT NULL,
    location           VARBINARY(255)  NOT NULL,
    inventory_group_id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT,
    on_hand            BIGINT          NOT NULL DEFAULT 0,
    allotted           BIGINT          NOT NULL DEFAULT 0,
    first_unit_id      BIGINT UNSIGNED NOT NULL DEFAULT 0,
    next_unit_id       BIGINT UNSIGNED NOT NULL DEFAULT 0,
    movement_count     BIGINT UNSIGNED NOT NULL DEFAULT 0,
    PRIMARY KEY (shop_id, item, location),
    KEY inventory_group_id (inventory_group_id)
) {options};

-- Free units that buyers take without the ledger's lock. With no other index, a unit costs one lock.
-- `inventory_item_id` is CRC32(item), and `inventory_group_id` names the ledger row.
CREATE TABLE IF NOT EXISTS {prefix}reservation_units (
    shop_id            BIGINT UNSIGNED NOT NULL,
    inventory_item_id  INT UNSIGNED    NOT NULL,
    inventory_group_id BIGINT UNSIGNED NOT NULL,
    id                 BIGINT UNSIGNED NOT NULL,
    PRIMARY KEY (shop_id, inventory_item_id, inventory_group_id, id)
) {options};

-- `detail` is JSON: the lines, where they may ship from, and what a claim took if that differs.
CREATE TABLE IF NOT EXISTS {prefix}reservations (
    shop_id       BIGINT UNSIGNED NOT NULL,
    id            VARBINARY(255)  NOT NULL,
    state         ENUM('held', 'claimed', 'released', 'expired') NOT NULL,
    expires_at_us BIGINT UNSIGNED NOT NULL,
    ended_at_us   BIGINT UNSIGNED NULL,
    detail        LONGBLOB        NOT NULL,
    PRIMARY KEY (shop_id, id)
) {options};

-- The lines of reservations in the state 'held', by stock and deadline.
CREATE TABLE IF NOT EXISTS {prefix}reserved_quantities (
    shop_id            BIGINT UNSIGNED NOT NULL,
    inventory_group_id BIGINT UNSIGNED NOT NULL,
    expires_at_us      BIGINT UNSIGNED NOT NULL,
    reservation_id     VARBINARY(255)  NOT NULL,
    quantity           INT UNSIGNED    NOT NULL,
    PRIMARY KEY (shop_id, inventory_group_id, expires_at_us, reservation_id)
) {options};

-- Releases and expiries, oldest first, for pruning. An index on `reservations` would tax every checkout.
CREATE TABLE IF NOT EXISTS {prefix}reservation_endings (
    shop_id        BIGINT UNSIGNED NOT NULL,
    ended_at_us    BIGINT UNSIGNED NOT NULL,
    reservation_id VARBINARY(255)  NOT NULL,
    PRIMARY KEY (shop_id, ended_at_us, reservation_id)
) {options};

-- One row for each transaction that changed a ledger row's stock. `parts` is JSON: [reference, delta] for each
-- change in it. Changes are numbered from 1, and `number` and `on_hand` are as of the last.
CREATE TABLE IF NOT EXISTS {prefix}inventory_movements (
    shop_id            BIGINT UNSIGNED NOT NULL,
    inventory_group_id BIGINT UNSIGNED NOT NULL,
    number             BIGINT UNSIGNED NOT NULL,
    at_us              BIGINT UNSIGNED NOT NULL,
    cause              ENUM('set', 'add', 'import', 'claim', 'repair') NOT NULL,
    delta              BIGINT          NOT NULL,
    on_hand            BIGINT          NOT NULL,
    parts              MEDIUMBLOB      NOT NULL,
    PRIMARY KEY (shop_id, inventory_group_id, number)
) {options};

-- Idempotency keys of stock changes: the SHA-256 of what was asked, and the answer as JSON.
CREATE TABLE IF NOT EXISTS {prefix}inventory_changes (
    shop_id     BIGINT UNSIGNED NOT NULL,
    id          VARBINARY(255)  NOT NULL,
    fingerprint BINARY(32)      NOT NULL,
    result      VARBINARY(255)  NOT NULL,
    at_us       BIGINT UNSIGNED NOT NULL,
    PRIMARY KEY (shop_id, id)
) {options};

-- The last three are empty outside a rollout. This one has every claim made while Redis might decide.
-- `is_filed` says that `reservations` shows the claim too.
CREATE TABLE IF NOT EXISTS {prefix}inventory_claims (
    shop_id       BIGINT UNSIGNED NOT NULL,
    id            VARBINARY(255)  NOT NULL,
    expires_at_us BIGINT UNSIGNED NOT NULL,
    detail        LONGBLOB        NOT NULL,
    is_filed      BOOLEAN         NOT NULL,
    PRIMARY KEY (shop_id, id),
    KEY unfiled (shop_id, is_filed, id)
) {options};

-- At most one row: who decides on holds, as JSON.
CREATE TABLE IF NOT EXISTS {prefix}inventory_rollout (
    id          TINYINT UNSIGNED NOT NULL PRIMARY KEY,
    epoch       BIGINT UNSIGNED  NOT NULL,
    fences_core BOOLEAN          NOT NULL,
    state       VARBINARY(1024)  NOT NULL
) {options};

-- What all processes have counted in an epoch.
CREATE TABLE IF NOT EXISTS {prefix}inventory_rollout_figures (
    epoch BIGINT UNSIGNED NOT NULL,
    name  VARBINARY(255)  NOT NULL,
    count BIGINT UNSIGNED NOT NULL,
    note  BLOB            NOT NULL,
    PRIMARY KEY (epoch, name)
) {options};
