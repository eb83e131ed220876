CREATE PROCEDURE {prefix}claim_reservation(IN shop BIGINT UNSIGNED, IN reservation VARCHAR(256) CHARACTER SET utf8mb4)
MODIFIES SQL DATA SQL SECURITY INVOKER COMMENT '{mark}'
BEGIN
    DECLARE v_reference VARBINARY(1024) DEFAULT reservation;
    DECLARE v_state VARBINARY(16);
    DECLARE v_detail LONGTEXT CHARACTER SET utf8mb4;
    DECLARE v_item, v_location VARBINARY(255);
    DECLARE v_deadline, v_now, v_group, v_others BIGINT UNSIGNED;
    DECLARE v_quantity, v_delta, v_on_hand BIGINT;
    DECLARE v_is_cut, v_in_rollout, v_has_cut, v_is_last BOOLEAN;
    DECLARE held_lines CURSOR FOR
        SELECT CAST(item AS BINARY), CAST(location AS BINARY), quantity
        FROM JSON_TABLE(v_detail, '$.lines[*]' COLUMNS (
            item VARCHAR(255) CHARACTER SET utf8mb4 PATH '$[0]',
            location VARCHAR(255) CHARACTER SET utf8mb4 PATH '$[1]',
            quantity BIGINT PATH '$[3]'
        )) AS line
        ORDER BY 1, 2;
    DECLARE CONTINUE HANDLER FOR NOT FOUND SET v_is_last = TRUE;
    {all_or_nothing}

    -- Only locking reads tell the truth in a transaction that has an old snapshot.
    SELECT state, expires_at_us, detail, {now} INTO v_state, v_deadline, v_detail, v_now
    FROM {prefix}reservations WHERE shop_id = shop AND id = v_reference FOR UPDATE;
    IF NOT v_state <=> 'held' THEN
        {refuse_in_rollout}
        CASE v_state
            WHEN 'claimed' THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'already_claimed: another order has this reservation';
            WHEN 'released' THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'already_released: the reservation was given up';
            WHEN 'expired' THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'expired: reserve again with the same id, and retry';
            ELSE SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not_found: no reservation has this id';
        END CASE;
    END IF;

    -- A covered line owns its units, lapsed or not, so its ledger row has nothing to decide.
    OPEN held_lines;
    covered: LOOP
        FETCH held_lines INTO v_item, v_location, v_quantity;
        IF v_is_last THEN LEAVE covered; END IF;
        {lock_guard}
        IF v_is_last OR v_in_rollout THEN
            {refuse_in_rollout}
            SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'inconsistent: held stock has no guard row, which audit can repair';
        END IF;
        DELETE FROM {prefix}reserved_quantities
        WHERE shop_id = shop AND inventory_group_id = v_group AND expires_at_us = v_deadline AND reservation_id = v_reference;
        IF v_is_cut THEN
            SET v_has_cut = TRUE;
        ELSE
            INSERT INTO {prefix}inventory_pending (shop_id, inventory_group_id, at_us, reference, cause, delta, freed)
            VALUES (shop, v_group, v_now, v_reference, 'claim', -v_quantity, 0);
        END IF;
    END LOOP;

    -- Cut stock is served while it lasts. This is a second pass, since all guards come before any ledger row.
    IF v_has_cut THEN
        IF v_deadline <= {now} THEN
            SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'expired: reserve again with the same id, and retry';
        END IF;
        CLOSE held_lines;
        SET v_is_last = FALSE;
        OPEN held_lines;
        cut: LOOP
            FETCH held_lines INTO v_item, v_location, v_quantity;
            IF v_is_last THEN LEAVE cut; END IF;
            {lock_guard}
            IF NOT v_is_cut THEN ITERATE cut; END IF;
            SELECT MAX(IF(location = v_location, settled_on_hand, NULL)) INTO v_on_hand
            FROM {prefix}inventory_ledger WHERE shop_id = shop AND item = v_item FOR UPDATE;
            IF v_on_hand < v_quantity THEN
                -- Placement is the core's job, so a hold that might move is sent back to it.
                SELECT COUNT(*) INTO v_others
                FROM {prefix}inventory_ledger AS ledger
                LEFT JOIN {prefix}inventory_pending AS pending USING (shop_id, inventory_group_id)
                WHERE shop_id = shop AND item = v_item AND location <> v_location AND (settled_on_hand > 0 OR delta > 0)
                    AND COALESCE(JSON_CONTAINS(v_detail, JSON_QUOTE(CONVERT(location USING utf8mb4)), '$.routing.from'), TRUE)
                LOCK IN SHARE MODE;
                IF v_others > 0 THEN
                    SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'expired: its stock has moved, so reserve again with the same id';
                END IF;
                SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'sold_out: the stock was cut below this reservation';
            END IF;
            SET v_delta = -v_quantity;
            {change_ledger:claim}
        END LOOP;
    END IF;

    UPDATE {prefix}reservations SET state = 'claimed' WHERE shop_id = shop AND id = v_reference;
END
