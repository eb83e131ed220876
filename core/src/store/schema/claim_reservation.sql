CREATE PROCEDURE {prefix}claim_reservation(IN shop BIGINT UNSIGNED, IN reservation VARCHAR(256) CHARACTER SET utf8mb4)
MODIFIES SQL DATA SQL SECURITY INVOKER COMMENT '{mark}'
BEGIN
    DECLARE v_reference VARBINARY(1024) DEFAULT reservation;
    DECLARE v_deadline BIGINT UNSIGNED;
    DECLARE v_lines JSON;
    DECLARE v_covered INT DEFAULT 0;
    {declare_lines}
    {all_or_nothing}

    -- Only locking reads tell the truth in a transaction that has an old snapshot.
    SELECT expires_at_us, {lines} INTO v_deadline, v_lines FROM {prefix}reservations
    WHERE shop_id = shop AND id = v_reference AND state = 'held' AND expires_at_us > {now} FOR UPDATE;

    -- The rows that others may hold are locked before the first write, since MySQL runs no handler for a call that is
    -- killed. A covered line owns its units, so its ledger row has nothing to decide.
    IF v_deadline THEN
        {each_line}
            SELECT v_covered + (NOT is_cut AND NOT {rollout_under_way}) INTO v_covered
            FROM {prefix}inventory_rollout STRAIGHT_JOIN {prefix}inventory_guards
            WHERE id = 1 AND shop_id = shop AND item = {item} AND location = {location} LOCK IN SHARE MODE;
        {end_each}
    END IF;

    IF v_covered = JSON_LENGTH(v_lines) THEN
        {mark_claimed}
        {each_line}
            {leave_pending}
        {end_each}
    ELSE
        -- A procedure of its own, which a connection loads only when it is needed.
        CALL {prefix}claim_with_checks(shop, reservation);
    END IF;
END
