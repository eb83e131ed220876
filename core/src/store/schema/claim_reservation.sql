CREATE PROCEDURE {prefix}claim_reservation(IN shop BIGINT UNSIGNED, IN reservation VARCHAR(256) CHARACTER SET utf8mb4)
MODIFIES SQL DATA SQL SECURITY INVOKER COMMENT '{mark}'
BEGIN
    DECLARE v_reference VARBINARY(1024) DEFAULT reservation;
    DECLARE v_deadline, v_group BIGINT UNSIGNED;
    DECLARE v_lines JSON;
    {declare_lines}
    -- All but a live hold of covered stock. It is a procedure of its own, which a connection loads only when needed.
    DECLARE EXIT HANDLER FOR NOT FOUND CALL {prefix}claim_with_checks(shop, reservation);
    {all_or_nothing}

    -- Only locking reads tell the truth in a transaction that has an old snapshot.
    SELECT expires_at_us, {lines} INTO v_deadline, v_lines FROM {prefix}reservations
    WHERE shop_id = shop AND id = v_reference AND state = 'held' AND expires_at_us > {now} FOR UPDATE;

    -- All waits come before the first write, since MySQL runs no handler for a call that is killed.
    -- A covered line owns its units, so its ledger row has nothing to decide.
    {each_line}
        SELECT inventory_group_id INTO v_group FROM {prefix}inventory_rollout STRAIGHT_JOIN {prefix}inventory_guards
        WHERE id = 1 AND shop_id = shop AND item = {item} AND location = {location}
            AND NOT is_cut AND NOT {rollout_under_way}
        LOCK IN SHARE MODE;
    {end_each}

    {mark_claimed}
    {each_line}
        {leave_pending}
    {end_each}
END
