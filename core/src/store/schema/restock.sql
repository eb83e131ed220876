CREATE PROCEDURE {prefix}restock(
    IN shop BIGINT UNSIGNED,
    IN change_id VARCHAR(256) CHARACTER SET utf8mb4,
    IN item_name VARCHAR(256) CHARACTER SET utf8mb4,
    IN location_name VARCHAR(256) CHARACTER SET utf8mb4,
    IN units DECIMAL(30, 6)
)
MODIFIES SQL DATA SQL SECURITY INVOKER COMMENT '{mark}'
restocking: BEGIN
    DECLARE v_reference VARBINARY(1024) DEFAULT change_id;
    DECLARE v_item VARBINARY(1024) DEFAULT item_name;
    DECLARE v_location VARBINARY(1024) DEFAULT location_name;
    DECLARE v_fingerprint BINARY(32);
    DECLARE v_now, v_group BIGINT UNSIGNED;
    DECLARE v_delta, v_on_hand BIGINT;
    DECLARE v_is_cut, v_in_rollout, v_is_removed, v_is_repeat, v_is_same BOOLEAN;
    {all_or_nothing}

    IF (units BETWEEN 1 AND {quantity_limit} AND units = FLOOR(units)) IS NOT TRUE THEN
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'invalid: the quantity is a whole number from 1 to {quantity_limit}';
    END IF;
    IF (LENGTH(v_reference) BETWEEN 1 AND 255) IS NOT TRUE THEN
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'invalid: a change id has 1 to 255 bytes';
    END IF;
    {lock_guard}
    IF v_group IS NULL OR v_in_rollout THEN
        {refuse_in_rollout}
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not_found: the shop has no count of this item in this location';
    END IF;

    SET v_delta = units, v_now = {now};
    IF v_is_cut THEN
        SELECT settled_on_hand, is_removed INTO v_on_hand, v_is_removed FROM {prefix}inventory_ledger
        WHERE shop_id = shop AND item = v_item AND location = v_location FOR UPDATE;
    ELSE
        -- As this transaction sees it, which is enough for the limit and for the receipt.
        SELECT {on_hand} INTO v_on_hand FROM {prefix}inventory_ledger AS ledger
        WHERE shop_id = shop AND item = v_item AND location = v_location;
    END IF;

    -- The fingerprint is that of the same change by a command or over HTTP.
    SET v_fingerprint = UNHEX(SHA2(CONCAT('[', {json:v_item}, ',', {json:v_location}, ',{"add":', v_delta, '},null]'), 256));
    BEGIN
        DECLARE CONTINUE HANDLER FOR 1062 SET v_is_repeat = TRUE;
        INSERT INTO {prefix}inventory_changes (shop_id, id, fingerprint, result, at_us)
        VALUES (shop, v_reference, v_fingerprint, COALESCE(v_on_hand, 0) + v_delta, v_now);
    END;
    IF v_is_repeat THEN
        SELECT fingerprint = v_fingerprint INTO v_is_same FROM {prefix}inventory_changes
        WHERE shop_id = shop AND id = v_reference LOCK IN SHARE MODE;
        IF v_is_same THEN LEAVE restocking; END IF;
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'conflict: this id was used for another change';
    END IF;
    IF v_is_removed THEN
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not_found: the item was removed from this location';
    END IF;
    IF v_on_hand + v_delta > {on_hand_limit} THEN
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'invalid: on-hand stock is at most {on_hand_limit}';
    END IF;

    IF v_is_cut THEN
        {change_ledger:add}
    ELSE
        INSERT INTO {prefix}inventory_pending (shop_id, inventory_group_id, at_us, reference, cause, delta, freed)
        VALUES (shop, v_group, v_now, v_reference, 'add', v_delta, v_delta);
    END IF;
END
