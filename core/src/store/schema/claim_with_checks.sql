CREATE PROCEDURE {prefix}claim_with_checks(IN shop BIGINT UNSIGNED, IN reservation VARCHAR(256) CHARACTER SET utf8mb4)
MODIFIES SQL DATA SQL SECURITY INVOKER COMMENT '{mark}'
BEGIN
    DECLARE v_reference VARBINARY(1024) DEFAULT reservation;
    DECLARE v_state, v_item, v_location VARBINARY(255);
    DECLARE v_deadline, v_now, v_group BIGINT UNSIGNED;
    DECLARE v_delta BIGINT;
    DECLARE v_is_cut, v_in_rollout, v_has_cut, v_is_closed BOOLEAN;
    DECLARE v_lines JSON;
    {declare_lines}
    {all_or_nothing}

    -- For claim_reservation, which calls this for refusals, lapsed holds and cut stock. The locks are in the same order.
    SELECT state, expires_at_us, {now}, {lines} INTO v_state, v_deadline, v_now, v_lines
    FROM {prefix}reservations WHERE shop_id = shop AND id = v_reference FOR UPDATE;
    IF NOT v_state <=> 'held' THEN
        {refuse_in_rollout}
        CASE v_state
            WHEN 'claimed' THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'already_claimed: another order has this reservation';
            WHEN 'released' THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'already_released: the reservation was given up';
            WHEN 'expired' THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'expired: roll back, reserve again with the same id, and retry';
            ELSE SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not_found: no reservation has this id';
        END CASE;
    END IF;

    -- A covered line owns its units even when it has lapsed.
    {each_line}
        SET v_item = {item}, v_location = {location}, v_group = NULL;
        {lock_guard}
        IF v_group IS NULL OR v_in_rollout OR v_is_cut OR v_deadline <= v_now THEN
            {refuse_in_rollout}
            IF v_group IS NULL THEN
                SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'inconsistent: held stock has no guard row, which audit can repair';
            END IF;
            -- A location that has closed serves only live holds.
            IF v_deadline <= v_now THEN
                SELECT MAX(NOT sells) INTO v_is_closed FROM {prefix}inventory_locations
                WHERE shop_id = shop AND location = v_location LOCK IN SHARE MODE;
            END IF;
            SET v_has_cut = v_has_cut OR v_is_cut OR v_is_closed;
        END IF;
    {end_each}

    -- Cut stock is served while it lasts. This is a pass of its own, since all guards come before any ledger row.
    IF v_has_cut THEN BEGIN
        DECLARE v_on_hand, v_others BIGINT;
        DECLARE v_from JSON;
        IF v_deadline <= {now} THEN
            SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'expired: roll back, reserve again with the same id, and retry';
        END IF;
        {each_line}
            SET v_item = {item}, v_location = {location};
            SET v_delta = {delta};
            {lock_guard}
            IF v_is_cut THEN
                SELECT MAX(IF(location = v_location, settled_on_hand - claim_floor, NULL)) INTO v_on_hand
                FROM {prefix}inventory_ledger WHERE shop_id = shop AND item = v_item FOR UPDATE;
            END IF;
            IF v_is_cut AND v_on_hand + v_delta < 0 THEN
                -- Placement is the core's job, so a hold that might move is sent back to it.
                SELECT JSON_EXTRACT({detail}, '$.routing.from') INTO v_from
                FROM {prefix}reservations WHERE shop_id = shop AND id = v_reference FOR UPDATE;
                SELECT COUNT(*) INTO v_others
                FROM {prefix}inventory_ledger AS ledger
                LEFT JOIN {prefix}inventory_pending AS pending USING (shop_id, inventory_group_id)
                WHERE shop_id = shop AND item = v_item AND location <> v_location AND (settled_on_hand > floor OR delta > 0)
                    AND (SELECT sells FROM {prefix}inventory_locations AS place
                        WHERE place.shop_id = shop AND place.location = ledger.location LOCK IN SHARE MODE) IS NOT FALSE
                    AND (v_from IS NULL OR JSON_CONTAINS(v_from, JSON_QUOTE(CONVERT(location USING utf8mb4))))
                FOR UPDATE SKIP LOCKED;
                IF v_others > 0 THEN
                    SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'expired: its stock has moved, so roll back and reserve again with the same id';
                END IF;
                SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'sold_out: the stock was cut below this reservation';
            END IF;
        {end_each}
    END; END IF;

    {mark_claimed}
    {each_line}
        IF v_has_cut THEN
            SET v_item = {item}, v_location = {location};
            {lock_guard}
        END IF;
        IF v_is_cut THEN
            SET v_delta = {delta};
            {delete_line}
            {change_ledger:claim}
        ELSE
            {leave_pending}
        END IF;
    {end_each}
END
