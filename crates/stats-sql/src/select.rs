//! Runs a `SELECT`.

use std::cmp::Ordering;

use sqlparser::ast::{Expr, LimitClause, OrderByExpr, OrderByKind, OrderBySort, Query, Select, SelectItem, SetExpr};

use crate::expression::Formula;
use crate::refusal::Refusal;
use crate::server::Source;
use crate::tables::{Columns, Table};
use crate::value::{Rows, Value};

/// With `*` many times over, a short query could ask for a huge result.
const MAX_COLUMNS: usize = 100;

/// Each row keeps its keys until all are sorted. The widest table has fewer columns.
const MAX_SORT_KEYS: usize = 32;

const MAX_RESULT_BYTES: usize = 16 << 20;

enum SortKey {
    Output(usize),
    Formula(Formula),
}

pub(crate) fn run(query: &Query, source: &Source) -> Result<Rows, Refusal> {
    let SetExpr::Select(select) = &*query.body else { return Err(Refusal::unsupported("this kind of query")) };
    let order = match query.order_by.as_ref().map(|order| &order.kind) {
        Some(OrderByKind::Expressions(terms)) => &terms[..],
        _ => &[],
    };
    if supported_parts(query, select, order) != query.to_string() {
        return Err(Refusal::unsupported("joins, table aliases, DISTINCT, GROUP BY or other such clauses"));
    }
    let table = select.from.first().map(|from| Table::named(&from.relation.to_string())).transpose()?;
    let columns = table.map_or(&[][..], |table| table.columns);
    let outputs = outputs(&select.projection, columns)?;
    let filter = select.selection.as_ref().map(|condition| Formula::of(condition, columns)).transpose()?;
    if order.len() > MAX_SORT_KEYS {
        return Err(Refusal::TooLarge(MAX_SORT_KEYS, "terms in ORDER BY"));
    }
    let keys = order.iter().map(|term| sort_key(&term.expr, &outputs, columns)).collect::<Result<Vec<_>, _>>()?;
    let (offset, limit) = limits(query.limit_clause.as_ref())?;

    let mut rows = table.map_or_else(|| vec![Vec::new()], |table| table.rows(&(&source()).into()));
    rows.retain(|row| filter.as_ref().is_none_or(|filter| filter.at(row).truth() == Some(true)));
    let keys_of = |row: &[Value]| {
        let formulas = keys.iter().map(|key| match key {
            SortKey::Output(index) => &outputs[*index].1,
            SortKey::Formula(formula) => formula,
        });
        // A constant changes no order, and may be long to compare.
        formulas.map(|formula| if formula.is_constant { Value::Null } else { formula.at(row) }).collect::<Vec<_>>()
    };
    let mut rows: Vec<_> = rows.into_iter().map(|row| (keys_of(&row), row)).collect();
    rows.sort_by(|(left, _), (right, _)| {
        let orders = left.iter().zip(right).zip(order).map(|((left, right), term)| match term.options.sort {
            Some(OrderBySort::Desc) => right.order(left),
            _ => left.order(right),
        });
        orders.fold(Ordering::Equal, Ordering::then)
    });
    let (mut chosen, mut bytes) = (Vec::new(), 0);
    for (_, row) in rows.iter().skip(offset).take(limit) {
        let row: Vec<_> = outputs.iter().map(|(_, formula)| formula.at(row)).collect();
        bytes += row.iter().map(Value::size_bytes).sum::<usize>();
        if bytes > MAX_RESULT_BYTES {
            return Err(Refusal::TooLarge(MAX_RESULT_BYTES, "bytes in its result: use LIMIT, or fewer columns"));
        }
        chosen.push(row);
    }
    Ok(Rows { rows: chosen, columns: outputs.into_iter().map(|(name, formula)| (name, formula.kind)).collect() })
}

/// The query with only the clauses that are run. If it reads as the whole does, nothing is being ignored.
fn supported_parts(query: &Query, select: &Select, order: &[OrderByExpr]) -> String {
    let item = |item: &SelectItem| if matches!(item, SelectItem::Wildcard(_)) { "*".into() } else { item.to_string() };
    let term = |term: &OrderByExpr| match term.options.sort {
        Some(OrderBySort::Asc) => format!("{} ASC", term.expr),
        Some(OrderBySort::Desc) => format!("{} DESC", term.expr),
        _ => term.expr.to_string(),
    };
    let table = select.from.first().map(|from| from.relation.to_string()).filter(|table| !table.contains(' '));
    let clauses = [
        Some(format!("SELECT {}", select.projection.iter().map(item).collect::<Vec<_>>().join(", "))),
        table.map(|table| format!(" FROM {table}")),
        select.selection.as_ref().map(|condition| format!(" WHERE {condition}")),
        (!order.is_empty()).then(|| format!(" ORDER BY {}", order.iter().map(term).collect::<Vec<_>>().join(", "))),
        query.limit_clause.as_ref().map(ToString::to_string),
    ];
    clauses.into_iter().flatten().collect()
}

fn outputs(items: &[SelectItem], columns: Columns) -> Result<Vec<(String, Formula)>, Refusal> {
    let mut outputs = Vec::new();
    for item in items {
        match item {
            SelectItem::Wildcard(_) if !columns.is_empty() => {
                for (name, _) in columns {
                    outputs.push(((*name).to_owned(), Formula::named(name, columns)?));
                }
            }
            SelectItem::UnnamedExpr(expr @ Expr::Identifier(name))
            | SelectItem::ExprWithAlias { expr, alias: name } => {
                outputs.push((name.value.clone(), Formula::of(expr, columns)?));
            }
            SelectItem::UnnamedExpr(expr) => outputs.push((expr.to_string(), Formula::of(expr, columns)?)),
            _ => return Err(Refusal::unsupported(format_args!("{item} here"))),
        }
    }
    if outputs.len() > MAX_COLUMNS { Err(Refusal::TooLarge(MAX_COLUMNS, "columns")) } else { Ok(outputs) }
}

/// As in MySQL, a number is a position in the result, and the result's names come before the table's.
fn sort_key(expr: &Expr, outputs: &[(String, Formula)], columns: Columns) -> Result<SortKey, Refusal> {
    if let Some(position) = whole_number(expr) {
        let index = position.checked_sub(1).filter(|index| *index < outputs.len());
        return index.map(SortKey::Output).ok_or_else(|| Refusal::UnknownColumn(position.to_string()));
    }
    if let Expr::Identifier(name) = expr
        && let Some(index) = outputs.iter().position(|(output, _)| output.eq_ignore_ascii_case(&name.value))
    {
        return Ok(SortKey::Output(index));
    }
    Formula::of(expr, columns).map(SortKey::Formula)
}

fn limits(clause: Option<&LimitClause>) -> Result<(usize, usize), Refusal> {
    let (offset, limit) = match clause {
        None => (None, None),
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
            (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
        }
        Some(other) => return Err(Refusal::unsupported(other)),
    };
    let count = |expr| whole_number(expr).ok_or_else(|| Refusal::Syntax("LIMIT and OFFSET take whole numbers".into()));
    Ok((offset.map_or(Ok(0), count)?, limit.map_or(Ok(usize::MAX), count)?))
}

fn whole_number(expr: &Expr) -> Option<usize> {
    expr.to_string().parse().ok()
}
