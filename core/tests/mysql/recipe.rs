//! The code of docs/existing-inventory.md. The page must quote it exactly.

use holdup_core::mysql_async::Transaction;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::{Amount, ChangeId, ClaimOutcome, Location, ReservationId, Shop, StockChange};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Locks a product's row, before any of holdup's. Returns its count, and whether the ledger owns it.
async fn lock_product(tx: &mut Transaction<'_>, sku: &str) -> Result<(i64, bool)> {
    let row = tx.exec_first("SELECT quantity, in_ledger FROM products WHERE sku = ? FOR UPDATE", (sku,)).await?;
    row.ok_or_else(|| format!("no product {sku}").into())
}

async fn change_ledger(shop: &Shop, tx: &mut Transaction<'_>, id: &str, sku: &str, amount: Amount) -> Result<()> {
    let (id, item) = (ChangeId::new(id)?, sku.parse()?);
    let change = StockChange { id, item, location: Location::default(), amount, expect: None };
    let outcome = shop.change_stock_in(tx, &change).await?;
    if outcome.is_refusal() { Err(outcome.word().into()) } else { Ok(()) }
}

/// Copies the ledger's count, so that repeating a change cannot move the column twice.
async fn copy_to_product(shop: &Shop, tx: &mut Transaction<'_>, sku: &str) -> Result<()> {
    let sql = "SELECT on_hand FROM inventory_ledger WHERE shop_id = ? AND item = ? AND location = 'default' FOR UPDATE";
    let on_hand: Option<i64> = tx.exec_first(sql, (shop.id().0, sku)).await?;
    Ok(tx.exec_drop("UPDATE products SET quantity = ? WHERE sku = ?", (on_hand, sku)).await?)
}

/// For deliveries, corrections and refunds. `id` names the event, as in `refund:1042:hat`.
pub(crate) async fn adjust(shop: &Shop, tx: &mut Transaction<'_>, id: &str, sku: &str, delta: i64) -> Result<()> {
    let (_, in_ledger) = lock_product(tx, sku).await?;
    if in_ledger {
        change_ledger(shop, tx, id, sku, Amount::Add(delta)).await?;
        copy_to_product(shop, tx, sku).await
    } else {
        Ok(tx.exec_drop("UPDATE products SET quantity = quantity + ? WHERE sku = ?", (delta, sku)).await?)
    }
}

/// For the present checkout. Says whether there was enough.
pub(crate) async fn take(shop: &Shop, tx: &mut Transaction<'_>, sku: &str, units: u32) -> Result<bool> {
    let has_enough = lock_product(tx, sku).await?.0 >= units.into();
    if has_enough {
        adjust(shop, tx, ChangeId::random().as_str(), sku, -i64::from(units)).await?;
    }
    Ok(has_enough)
}

/// Hands one product over to the ledger.
pub(crate) async fn backfill(shop: &Shop, tx: &mut Transaction<'_>, sku: &str) -> Result<()> {
    let (quantity, in_ledger) = lock_product(tx, sku).await?;
    if !in_ledger {
        change_ledger(shop, tx, ChangeId::random().as_str(), sku, Amount::Set(quantity)).await?;
        tx.exec_drop("UPDATE products SET in_ledger = TRUE WHERE sku = ?", (sku,)).await?;
    }
    Ok(())
}

/// Completes a paid order. `skus` are its products, sorted.
pub(crate) async fn sell(shop: &Shop, tx: &mut Transaction<'_>, id: &ReservationId, skus: &[&str]) -> Result<bool> {
    for sku in skus {
        lock_product(tx, sku).await?;
    }
    let ClaimOutcome::Claimed { lines } = shop.claim_in(tx, id).await? else { return Ok(false) };
    for line in lines {
        copy_to_product(shop, tx, line.item.as_str()).await?;
    }
    Ok(true)
}

pub(crate) const DRIFT: &str = "
    SELECT p.sku, p.quantity, l.on_hand
    FROM products AS p
    LEFT JOIN inventory_ledger AS l
        ON l.shop_id = 1 AND l.item = CAST(CONVERT(p.sku USING utf8mb4) AS BINARY) AND l.location = 'default'
    WHERE p.in_ledger AND NOT p.quantity <=> l.on_hand";

pub(crate) const GUARD: &str = "
    CREATE TRIGGER ledger_owns_quantity BEFORE UPDATE ON products FOR EACH ROW
    IF NEW.in_ledger AND NEW.quantity <> OLD.quantity AND NOT NEW.quantity <=> (
        SELECT on_hand FROM inventory_ledger
        WHERE shop_id = 1 AND item = CAST(CONVERT(NEW.sku USING utf8mb4) AS BINARY) AND location = 'default'
        LOCK IN SHARE MODE
    ) THEN
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'quantity is a copy of the ledger: use adjust';
    END IF";
